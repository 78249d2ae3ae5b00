//go:build unix

package main

import (
	"context"
	"database/sql"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// TestMain lets the test binary stand in for roqsql, which spares a second link of both drivers.
func TestMain(m *testing.M) {
	if os.Getenv("ROQ_TEST_BE_ROQSQL") == "1" {
		main()
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// postgresServer is a PostgreSQL on a free loopback port, whose files last until the test ends.
type postgresServer struct {
	t              *testing.T
	bin, dir, addr string
	owner          *syscall.Credential
	process        *exec.Cmd
	*database
}

func startPostgres(t *testing.T) *postgresServer {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		testkit.Missing(t, "Debian's postgresql")
	}
	dir, err := os.MkdirTemp("", "roqsql") // Another user cannot enter t.TempDir.
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	s := &postgresServer{t: t, bin: filepath.Dir(found[len(found)-1]), dir: dir, addr: testkit.FreeAddrs(t, 1)[0]}
	if os.Getuid() == 0 {
		nobody, err := user.Lookup("nobody")
		must(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		must(t, os.Chown(dir, uid, gid))
	}
	if out, err := s.command("initdb", "--no-sync", "--auth=trust", "--username=shop", "--encoding=UTF8", "--no-locale").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	url := "postgres://shop:" + password + "@" + s.addr + "/postgres?sslmode=disable"
	s.database = openDatabase(t, "pgx", url, url)
	t.Cleanup(s.crash)
	s.start()
	return s
}

func (s *postgresServer) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, name), append(args, "-D", s.dir)...)
	cmd.Dir, cmd.SysProcAttr = s.dir, &syscall.SysProcAttr{Credential: s.owner}
	return cmd
}

func (s *postgresServer) start() {
	host, port, _ := net.SplitHostPort(s.addr)
	s.process = s.command("postgres", "-h", host, "-p", port, "-k", "", "-c", "timezone=UTC")
	must(s.t, s.process.Start())
	testkit.Eventually(s.t, "PostgreSQL answers", func() bool { return s.Ping() == nil })
}

// crash ends all the server's processes without a checkpoint, so that the next start has to replay its log.
func (s *postgresServer) crash() {
	if s.process != nil && s.process.Process != nil {
		_ = s.process.Process.Signal(syscall.SIGQUIT)
		_ = s.process.Wait()
	}
	s.process = nil
}

const password = "hunter2"

type database struct {
	*sql.DB
	t   *testing.T
	url string
}

func openDatabase(t *testing.T, driver, source, url string) *database {
	db, err := sql.Open(driver, source)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return &database{db, t, url}
}

func newSQLite(t *testing.T) *database {
	path := filepath.Join(t.TempDir(), "my shop.db")
	db := openDatabase(t, "sqlite", path+"?_pragma=busy_timeout(20000)", "sqlite:"+path)
	db.exec("PRAGMA user_version = 1")
	return db
}

func (d *database) exec(statement string, args ...any) {
	d.t.Helper()
	_, err := d.Exec(statement, args...)
	must(d.t, err)
}

// await waits until a query's one value is want.
func (d *database) await(query, want string) {
	d.t.Helper()
	var got sql.NullString
	var err error
	defer func() {
		if got.String != want {
			d.t.Logf("it last gave %q and the error %v", got.String, err)
		}
	}()
	testkit.Eventually(d.t, query+" gives "+want, func() bool {
		err = d.QueryRow(query).Scan(&got)
		return err == nil && got.String == want
	})
}

func spawn(t *testing.T, cluster *testkit.Cluster, db *database, args ...string) *testkit.Process {
	cmd := exec.Command(os.Args[0], append([]string{"--db", db.url}, args...)...)
	cmd.Env = append(os.Environ(), "ROQ_TEST_BE_ROQSQL=1", "ROQ_GCM="+cluster.GCM())
	p := testkit.Spawn(t, cmd)
	t.Cleanup(func() {
		if strings.Contains(p.Stderr(), password) {
			t.Error("the password is in the log")
		}
		if t.Failed() {
			t.Logf("roqsql's log:\n%s", p.Stderr())
		}
	})
	return p
}

func awaitLog(t *testing.T, p *testkit.Process, text string) *testkit.Process {
	t.Helper()
	testkit.Eventually(t, "roqsql logs "+text, func() bool { return strings.Contains(p.Stderr(), text) })
	return p
}

func startReady(t *testing.T, cluster *testkit.Cluster, db *database, args ...string) *testkit.Process {
	t.Helper()
	return awaitLog(t, spawn(t, cluster, db, args...), "msg=ready")
}

// work runs a worker of the group "sql" until the test ends.
func work(t *testing.T, cluster *testkit.Cluster, queue string, concurrency int, handler func(*client.Job) ([]byte, error)) {
	c, ended := cluster.Client(), make(chan struct{})
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queue, Name: "sql"}, Concurrency: concurrency, NoCreate: true}
	go func() {
		defer close(ended)
		err := c.Work(t.Context(), config, func(_ context.Context, job *client.Job) ([]byte, error) { return handler(job) })
		if t.Context().Err() == nil {
			t.Errorf("the worker has ended: %v", err)
		}
	}()
	t.Cleanup(func() { <-ended })
}

func stored(t *testing.T, cluster *testkit.Cluster, queue string) (messages []client.Message) {
	t.Helper()
	subscriber, err := cluster.Client().SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, From: client.FromStart, UntilEnd: true})
	must(t, err)
	defer subscriber.Close()
	for message, err := range subscriber.Messages(t.Context()) {
		must(t, err)
		messages = append(messages, message)
	}
	return messages
}
