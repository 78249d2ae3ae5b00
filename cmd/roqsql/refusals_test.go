//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func testConstraints(t *testing.T, cluster *testkit.Cluster, db *database) {
	db.exec(`CREATE TABLE uq (id int UNIQUE, x text, k text, body text, status text, result text);
		CREATE UNIQUE INDEX uq_x ON uq (x) WHERE status = 'queued';
		CREATE UNIQUE INDEX uq_failed ON uq (body) WHERE status = 'failed';
		INSERT INTO uq (id, x, k, body) VALUES (1, 'a', 'p', 'fail'), (2, 'a', 'q', ''), (3, 'b', 'r', ''), (4, 'c', 'q', ''), (NULL, 'd', 's', 'fail')`)
	const statuses = "SELECT string_agg(coalesce(status, 'new'), ',' ORDER BY id) FROM uq WHERE id > 0"
	p := startReady(t, cluster, db, "--table", "uq", "--queue", "uq", "--key-column", "k")
	awaitLog(t, p, `its key wait" id=2 `)
	db.await(statuses, "queued,new,queued,new")
	db.await("SELECT status FROM uq WHERE result LIKE '%ID is NULL%'", "failed")

	work(t, cluster, "uq", 1, func(job *client.Job) ([]byte, error) {
		if bodyOf(job) == "fail" {
			return nil, client.Permanent(errors.New("no luck"))
		}
		return nil, nil
	})
	awaitLog(t, p, `stays queued" id=1 `)
	db.await(statuses, "queued,new,done,new")
	db.exec("DELETE FROM uq WHERE id IS NULL")
	db.await(statuses, "failed,done,done,done")
	db.await("SELECT result FROM uq WHERE id = 1", "no luck")
}

// wantExit checks that roqsql fails for a cause, and returns the SQL that it suggests.
func wantExit(t *testing.T, p *testkit.Process, cause string) string {
	t.Helper()
	if code := p.Wait(); code != exitFailed || !strings.Contains(p.Stderr(), cause) {
		t.Fatalf("exit code %d, and %q; want a failure with %q", code, p.Stderr(), cause)
	}
	_, fix, _ := strings.Cut(p.Stderr(), "with:\n")
	return fix
}

func testStatusTypes(t *testing.T, cluster *testkit.Cluster, db *database, endings ...string) {
	for i, ending := range endings {
		name := fmt.Sprint("narrow", i)
		db.exec("CREATE TABLE " + name + " (id int PRIMARY KEY, status " + ending + "; INSERT INTO " + name + " VALUES (1, NULL), (2, '7')")
		args := []string{"--table", name, "--queue", name, "--outbox"}
		db.exec(wantExit(t, spawn(t, cluster, db, args...), "cannot hold"))
		spawn(t, cluster, db, args...)
		db.await("SELECT string_agg(status, ',' ORDER BY id) FROM "+name, "sent,7")
	}
}

func testOtherTarget(t *testing.T, cluster *testkit.Cluster, db *database) {
	db.exec("CREATE TABLE moved (id int PRIMARY KEY, status text, result text); INSERT INTO moved (id) VALUES (1)")
	p := startReady(t, cluster, db, "--table", "moved", "--queue", "before")
	db.await("SELECT status FROM moved", "queued")
	p.Kill()
	const earlier = "from --queue before --group sql"
	wantExit(t, spawn(t, cluster, db, "--table", "moved", "--queue", "before", "--group", "other"), earlier)
	db.exec(wantExit(t, spawn(t, cluster, db, "--table", "moved", "--queue", "after"), earlier))
	startReady(t, cluster, db, "--table", "moved", "--queue", "after")
	work(t, cluster, "after", 1, answer)
	db.await("SELECT status FROM moved", "done")
}

func testViewAndDefault(t *testing.T, cluster *testkit.Cluster, db *database) {
	db.exec("CREATE TABLE preset (id int PRIMARY KEY, status text DEFAULT 'new'); CREATE VIEW seen AS SELECT * FROM preset")
	wantExit(t, spawn(t, cluster, db, "--table", "seen", "--queue", "preset", "--outbox"), "is a view")
	awaitLog(t, spawn(t, cluster, db, "--table", "preset", "--queue", "preset", "--outbox"), "has a default")
}

func testReplacedFile(t *testing.T, cluster *testkit.Cluster) {
	db, other := newSQLite(t), newSQLite(t)
	db.exec("CREATE TABLE t (id integer PRIMARY KEY, status text)")
	p := startReady(t, cluster, db, "--table", "t", "--queue", "replaced", "--outbox")
	must(t, os.Rename(strings.TrimPrefix(other.url, "sqlite:"), strings.TrimPrefix(db.url, "sqlite:")))
	wantExit(t, p, "was replaced")
}

func TestBadNamesAreMisuse(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--queue", "--group"} {
		var out strings.Builder
		code := run(t.Context(), []string{"--db", "sqlite:missing.db", "--table", "t", "--queue", "q", flag, "a b"}, &out, &out)
		if code != exitMisused || !strings.Contains(out.String(), `"a b"`) {
			t.Errorf("%s: exit code %d, and %q", flag, code, out.String())
		}
	}
}
