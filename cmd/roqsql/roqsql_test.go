//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/cmd/roqsql/internal/table"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/test/surface"
)

func TestSurfaceOfCommands(t *testing.T) {
	t.Parallel()
	surface.Check(t, "roqsql", surface.Commands(rootCommand()))
}

func TestOtherCommandsLinkNoDriver(t *testing.T) {
	t.Parallel()
	packages, err := exec.Command("go", "list", "-deps", "../roqd", "../roqctl").Output()
	must(t, err)
	for _, driver := range []string{"jackc", "modernc.org"} {
		if strings.Contains(string(packages), driver) {
			t.Errorf("roqd or roqctl links %s", driver)
		}
	}
}

func TestBadCommandLinesShowNoPassword(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"postgres://u:hunter2@127.0.0.1/db":         "only flags",
		"-db=postgres://u:hunter2@127.0.0.1/db":     "unknown shorthand",
		"--db postgres://u:hunter2@127.0.0.1:x/db":  "not a valid",
		"--db postgres://u:1/hunter2@127.0.0.1/db":  "not a valid",
		"--db mysql://u:hunter2@127.0.0.1/db":       "must be postgres://",
		"--db sqlite:missing.db":                    "no such file",
		"--db sqlite:missing.db --result-column id": "a column of their own",
		"--db sqlite:missing.db --outbox --group g": "takes neither",
	} {
		var out strings.Builder
		code := run(t.Context(), strings.Fields(line+" --table t --queue q"), &out, &out)
		if code == exitDone || !strings.Contains(out.String(), want) || strings.Contains(out.String(), password) {
			t.Errorf("%s: exit code %d, and %q; want a failure with %q", line, code, out.String(), want)
		}
	}
}

func smallMessages(_ int, o *settings.Options) { o.MaxMessage = 256 << 10 }

func TestSQLite(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Configure: smallMessages})
	commonTests(t, cluster, newSQLite)
	t.Run("values", func(t *testing.T) {
		db := newSQLite(t)
		db.exec(`CREATE TABLE v (id text PRIMARY KEY, n integer, f real, d text, at datetime, j json, b blob, e blob, z text, status text);
			INSERT INTO v VALUES ('a', 9223372036854775807, 0.30000000000000004, '1.10', '2024-02-29 10:00:00.123456', '{"n":1.000}', x'00ff', x'', NULL, NULL);
			INSERT INTO v (id, z) VALUES ('bad', CAST(x'ff' AS text)), (NULL, '')`)
		startReady(t, cluster, db, "--table", "v", "--queue", "values", "--outbox")
		db.await("SELECT group_concat(status) FROM v", "sent,failed,failed")
		wantPayload(t, cluster, `{"id":"a","n":9223372036854775807,"f":0.30000000000000004,"d":"1.10","at":"2024-02-29 10:00:00.123456",`+
			`"j":{"n":1.000},"b":"AP8=","e":"","z":null,"status":"queued"}`)
	})
	t.Run("an outage longer than the dedupe window", func(t *testing.T) { testLongOutage(t, cluster) })
	t.Run("a status of another type", func(t *testing.T) { testStatusTypes(t, cluster, newSQLite(t), "int) STRICT") })
	t.Run("a replaced file", func(t *testing.T) { testReplacedFile(t, cluster) })
	t.Run("results outlast retention", func(t *testing.T) { testRetention(t, cluster) })
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	server := startPostgres(t)
	cluster := testkit.Start(t, testkit.Options{Configure: smallMessages})
	open := func(t *testing.T) *database { return &database{server.DB, t, server.url} }
	commonTests(t, cluster, open)
	t.Run("values", func(t *testing.T) {
		db := open(t)
		db.exec(`CREATE SCHEMA app; CREATE TYPE state AS ENUM ('queued', 'sent', 'failed');
			CREATE TABLE app.v (id uuid PRIMARY KEY, n bigint, f float8, d numeric, at timestamptz, j json, b bytea, v text, status state);
			INSERT INTO app.v VALUES ('00000000-0000-0000-0000-000000000001', 9223372036854775807, 0.30000000000000004, 12345678901234567890.10,
				'2024-02-29 10:00:00.123456+02', '{"n":1.000}', '\x00ff')`)
		startReady(t, cluster, db, "--table", "app.v", "--queue", "values", "--outbox")
		db.await("SELECT status FROM app.v", "sent")
		wantPayload(t, cluster, `{"id":"00000000-0000-0000-0000-000000000001","n":9223372036854775807,"f":0.30000000000000004,"d":12345678901234567890.10,`+
			`"at":"2024-02-29T08:00:00.123456+00:00","j":{"n":1.000},"b":"AP8=","v":null,"status":"queued"}`)
	})
	t.Run("a status of another type", func(t *testing.T) { testStatusTypes(t, cluster, open(t), "int)", "varchar(4))") })
	t.Run("types of results", func(t *testing.T) {
		for i, c := range []struct{ kind, want string }{
			{"jsonb", `done 17,done "long text",failed`},
			{"varchar(4)", "done 17,failed,failed"},
			{"integer", "done 17,failed,failed"},
			{"bytea", `done \x3137,done \x6c6f6e672074657874,done \xff00`},
		} {
			db, name := open(t), fmt.Sprint("typed", i)
			db.exec("CREATE TABLE " + name + " (id int PRIMARY KEY, status text, result " + c.kind + "); INSERT INTO " + name + " VALUES (1), (2), (3)")
			p := startReady(t, cluster, db, "--table", name, "--queue", name)
			work(t, cluster, name, 3, func(job *client.Job) ([]byte, error) {
				return []byte(map[string]string{"1": "17", "2": "long text", "3": "\xff\x00"}[string(job.Key)]), nil
			})
			db.await("SELECT string_agg(CASE status WHEN 'done' THEN 'done ' || result::text ELSE status END, ',' ORDER BY id) FROM "+name, c.want)
			if c.kind != "bytea" {
				awaitLog(t, p, `so it has failed" id=3 status=done error=`)
			}
		}
	})
	t.Run("the manual's trigger is heard", func(t *testing.T) {
		db := open(t)
		db.exec("CREATE TABLE mails (id serial PRIMARY KEY, status text);" + manualTrigger(t))
		rows, err := table.Open(t.Context(), table.Config{URL: db.url, Name: "mails", ID: "id", Status: "status"})
		must(t, err)
		defer rows.Close()
		listening, stop := context.WithCancel(t.Context())
		var heard atomic.Bool
		var listener sync.WaitGroup
		defer listener.Wait()
		defer stop()
		listener.Go(func() { _ = rows.Listen(listening, func() { heard.Store(true) }) })
		testkit.Eventually(t, "an insert is announced", func() bool {
			db.exec("INSERT INTO mails DEFAULT VALUES")
			return heard.Load()
		})
	})
	t.Run("a commit out of order", func(t *testing.T) {
		db := open(t)
		db.exec("CREATE TABLE events (id int PRIMARY KEY, status text)")
		startReady(t, cluster, db, "--table", "events", "--queue", "events", "--outbox")
		slow, err := db.Begin()
		must(t, err)
		_, err = slow.Exec("INSERT INTO events VALUES (1)")
		must(t, err)
		db.exec("INSERT INTO events VALUES (2)")
		db.await("SELECT status FROM events WHERE id = 2", "sent")
		must(t, slow.Commit())
		db.await("SELECT status FROM events WHERE id = 1", "sent")
	})
}

func TestRightsOfTheManual(t *testing.T) {
	t.Parallel()
	db, cluster := newSQLite(t), testkit.Start(t, testkit.Options{Secure: true})
	db.exec(`CREATE TABLE t (id integer PRIMARY KEY, body text, status text, result text); CREATE TABLE forms (name text, body text)`)
	as := func(name string, rights client.Rights) []string {
		return []string{"--table", "t", "--queue", "q", "--templates", "forms", "--credentials", cluster.AddUser(name, rights).Path}
	}
	if code := spawn(t, cluster, db, as("stranger", client.Rights{Publish: []string{"other"}})...).Wait(); code != exitFailed {
		t.Errorf("exit code %d without rights", code)
	}
	startReady(t, cluster, db, as("owner", client.Rights{Admin: []string{"q", "q.sql.results"}})...).Kill()
	db.exec("INSERT INTO t (id, body) VALUES (1, 'hello'); INSERT INTO forms VALUES ('a', 'b')")
	startReady(t, cluster, db, as("shop", client.Rights{Publish: []string{"q"}, Subscribe: []string{"q", "q.sql.results"}})...)
	work(t, cluster, "q", 1, answer)
	db.await("SELECT result FROM t", "re: hello")
}

// manualTrigger returns the trigger that the manual gives.
func manualTrigger(t *testing.T) string {
	page, err := os.ReadFile("../../docs/sql.md")
	must(t, err)
	_, rest, _ := strings.Cut(string(page), "CREATE FUNCTION")
	statements, _, _ := strings.Cut(rest, "```")
	return "CREATE FUNCTION" + statements
}

func wantPayload(t *testing.T, cluster *testkit.Cluster, want string) {
	t.Helper()
	messages := stored(t, cluster, "values")
	if len(messages) != 1 {
		t.Fatalf("%d messages, want 1", len(messages))
	}
	if got := string(messages[0].Payload); got != want {
		t.Errorf("the payload is\n%s\nwant\n%s", got, want)
	}
}

func bodyOf(job *client.Job) string {
	var row struct{ Body string }
	if err := json.Unmarshal(job.Payload, &row); err != nil {
		return err.Error()
	}
	return row.Body
}

func commonTests(t *testing.T, cluster *testkit.Cluster, open func(*testing.T) *database) {
	t.Run("outcomes, with odd names", func(t *testing.T) {
		db := open(t)
		const name = `"or""der; {id} $1"`
		db.exec(`CREATE TABLE ` + name + ` ("select" integer PRIMARY KEY, body text, "My State" text, "{rows}" text)`)
		for i, body := range []string{strings.Repeat("x", 300<<10), strings.Repeat(`"`, 200<<10), "'); --", "fail", ""} {
			db.exec("INSERT INTO "+name+" VALUES ($1, $2, NULL, 'old')", i, body)
		}
		p := startReady(t, cluster, db, "--table", `or"der; {id} $1`, "--queue", "odd", "--id-column", "select", "--status-column", "My State", "--result-column", "{rows}")
		work(t, cluster, "odd", 1, func(job *client.Job) ([]byte, error) {
			if bodyOf(job) == "fail" {
				return nil, client.Permanent(errors.New("no luck"))
			}
			return []byte(bodyOf(job)), nil
		})
		outcome := `SELECT "My State" || ' ' || coalesce("{rows}", 'NULL') FROM ` + name + ` WHERE "select" = `
		db.await(outcome+"2", "done '); --")
		db.await(outcome+"3", "failed no luck")
		db.await(outcome+"4", "done NULL")
		db.await(`SELECT count(*) FROM `+name+` WHERE "My State" = 'failed' AND "{rows}" LIKE '%too large%'`, "2")
		db.await("SELECT count(*) FROM roqsql_runs", "0")
		p.Signal(syscall.SIGTERM)
		if code := p.Wait(); code != exitDone {
			t.Errorf("exit code %d after SIGTERM", code)
		}
	})
	t.Run("a late result of an earlier run", func(t *testing.T) {
		db := open(t)
		db.exec("CREATE TABLE again (id integer PRIMARY KEY, body text, status text, result text); INSERT INTO again (id, body) VALUES (1, 'first')")
		startReady(t, cluster, db, "--table", "again", "--queue", "again")
		testkit.Eventually(t, "the row is a job", func() bool { return len(stored(t, cluster, "again")) == 1 })
		db.exec("INSERT INTO again (id, body) VALUES (2, 'marker')")
		db.await("SELECT status FROM again WHERE id = 2", "queued")
		db.exec("UPDATE again SET status = NULL, body = 'second' WHERE id = 1")
		testkit.Eventually(t, "the row is a job again", func() bool { return len(stored(t, cluster, "again")) == 3 })
		release := make(chan struct{})
		work(t, cluster, "again", 1, func(job *client.Job) ([]byte, error) {
			if bodyOf(job) == "second" {
				select {
				case <-release:
				case <-t.Context().Done():
				}
			}
			return []byte(bodyOf(job)), nil
		})
		db.await("SELECT status FROM again WHERE id = 2", "done")
		db.await("SELECT status FROM again WHERE id = 1", "queued")
		close(release)
		db.await("SELECT result FROM again WHERE id = 1", "second")
	})
	t.Run("constraints", func(t *testing.T) { testConstraints(t, cluster, open(t)) })
	t.Run("another queue or group", func(t *testing.T) { testOtherTarget(t, cluster, open(t)) })
	t.Run("views and defaults", func(t *testing.T) { testViewAndDefault(t, cluster, open(t)) })
	t.Run("templates", func(t *testing.T) {
		db := open(t)
		db.exec("CREATE TABLE letters (id integer PRIMARY KEY, status text); CREATE TABLE forms (name text, body text)")
		db.exec("INSERT INTO forms VALUES ('a', 'one'), ('b', 'two'), ('huge', $1), ('', 'no name')", strings.Repeat("x", client.MaxValueSize+1))
		startReady(t, cluster, db, "--table", "letters", "--queue", "letters", "--templates", "forms", "--outbox")
		await := func(want string) {
			testkit.Eventually(t, "the values are "+want, func() bool {
				values, err := cluster.Client().Values(t.Context(), "letters")
				return err == nil && fmt.Sprintf("%s", values) == want
			})
		}
		await("map[a:one b:two]")
		db.exec("DELETE FROM forms WHERE name = 'a'; UPDATE forms SET body = 'new' WHERE name = 'b'")
		await("map[b:new]")
	})
	t.Run("the SQL in an error cures it", func(t *testing.T) {
		db := open(t)
		db.exec("CREATE TABLE partial (id integer)")
		for name, steps := range map[string]int{"absent": 2, "partial": 3} {
			args := []string{"--table", name, "--queue", name, "--templates", name + "_forms"}
			for range steps {
				p := spawn(t, cluster, db, args...)
				code := p.Wait()
				_, fix, found := strings.Cut(p.Stderr(), "with:\n")
				if code != exitFailed || !found {
					t.Fatalf("exit code %d, and no SQL in %q", code, p.Stderr())
				}
				db.exec(fix)
			}
			startReady(t, cluster, db, args...)
		}
	})
}

// testLongOutage stops roqsql between a batch's confirm and its record of that.
func testLongOutage(t *testing.T, cluster *testkit.Cluster) {
	db, c := newSQLite(t), cluster.Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "outage", Keyed: &client.Keyed{DedupeWindowMillis: 1000}}))
	db.exec(`CREATE TABLE t (id integer PRIMARY KEY, status text); INSERT INTO t (id) VALUES (1), (2);
		CREATE TRIGGER stuck BEFORE UPDATE ON t WHEN NEW.status IN ('sent', 'failed') BEGIN SELECT abs(-9223372036854775807 - 1); END`)
	args := []string{"--table", "t", "--queue", "outage", "--outbox"}
	awaitLog(t, spawn(t, cluster, db, args...), "integer overflow").Kill()

	publisher, err := c.Publisher(t.Context(), "outage")
	must(t, err)
	probes := 0
	testkit.Eventually(t, "the window has passed", func() bool {
		place, err := publisher.PublishAndWait(t.Context(), client.Outgoing{Key: []byte("probe"), ID: "probe"})
		must(t, err)
		if !place.Duplicate {
			probes++
		}
		return probes == 2
	})
	db.exec("DROP TRIGGER stuck; INSERT INTO t (id) VALUES (3)")
	spawn(t, cluster, db, args...)
	db.await("SELECT group_concat(status) FROM t", "sent,sent,sent")
	var keys []string
	for _, message := range stored(t, cluster, "outage") {
		keys = append(keys, string(message.Key))
	}
	if got, want := strings.Join(keys, " "), "1 2 probe probe 3"; got != want {
		t.Errorf("the queue has %s, want %s", got, want)
	}
}

// testRetention checks that a result waits as a job, which retention never deletes, while roqsql is down.
func testRetention(t *testing.T, cluster *testkit.Cluster) {
	db := newSQLite(t)
	db.exec("CREATE TABLE t (id integer PRIMARY KEY, status text, result text); INSERT INTO t (id) VALUES (1)")
	args := []string{"--table", "t", "--queue", "kept"}
	p := startReady(t, cluster, db, args...)
	testkit.Eventually(t, "the row is a job", func() bool { return len(stored(t, cluster, "kept")) == 1 })
	p.Kill()
	work(t, cluster, "kept", 1, func(*client.Job) ([]byte, error) { return []byte("late"), nil })
	testkit.Eventually(t, "the result waits for a group", func() bool {
		stats, err := cluster.Client().Stats(t.Context(), "kept.sql.results")
		return err == nil && len(stats.Groups) == 1 && stats.Groups[0].Waiting == 1
	})
	spawn(t, cluster, db, args...)
	db.await("SELECT result FROM t", "late")
}
