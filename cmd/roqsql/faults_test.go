//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const ordersTable = `CREATE TABLE orders (id bigint PRIMARY KEY, customer text, body text, status text, result text);
	CREATE INDEX orders_new ON orders (id) WHERE status IS NULL`

// insertOrders adds the IDs from $1 to $2, for 500 customers whose names start with $3.
const insertOrders = `WITH RECURSIVE n (i) AS (SELECT CAST($1 AS bigint) UNION ALL SELECT i + 1 FROM n WHERE i < $2)
	INSERT INTO orders (id, customer, body) SELECT i, CAST($3 AS text) || (i % 500), 'order ' || i FROM n`

func isLong() bool { return os.Getenv("ROQ_TEST_LONG") == "1" }

func answer(job *client.Job) ([]byte, error) { return []byte("re: " + bodyOf(job)), nil }

func awaitDone(t *testing.T, db *database, rows int) {
	t.Helper()
	must(t, testkit.Poll(t.Context(), 100*time.Millisecond, 2*time.Minute, "the rows are done", func(context.Context) error {
		var done int
		err := db.QueryRow("SELECT count(*) FROM orders WHERE status = 'done' AND result = 're: ' || body").Scan(&done)
		if err == nil && done < rows {
			err = fmt.Errorf("%d of %d are", done, rows)
		}
		return err
	}))
}

// checkJobs checks that each row was one job, and that each key's rows are in order.
func checkJobs(t *testing.T, cluster *testkit.Cluster, rows int) {
	t.Helper()
	messages, last := stored(t, cluster, "orders"), map[string]int{}
	for _, message := range messages {
		var row struct{ ID int }
		must(t, json.Unmarshal(message.Payload, &row))
		if row.ID <= last[string(message.Key)] {
			t.Fatalf("key %s has row %d after row %d", message.Key, row.ID, last[string(message.Key)])
		}
		last[string(message.Key)] = row.ID
	}
	if len(messages) != rows {
		t.Errorf("%d jobs for %d rows", len(messages), rows)
	}
}

// TestFaults runs two roqsql at once, and kills them, a host and the database while rows are on their way.
func TestFaults(t *testing.T) {
	rows, hosts := 3000, 1
	if isLong() {
		rows, hosts = 100_000, 3
	} else {
		t.Parallel()
	}
	server := startPostgres(t)
	cluster := testkit.Start(t, testkit.Options{Hosts: hosts, GCMs: hosts, Processes: true, KillAtEnd: true})
	server.exec(ordersTable)
	args := []string{"--table", "orders", "--queue", "orders", "--key-column", "customer"}
	active := startReady(t, cluster, server.database, args...)
	standby := awaitLog(t, spawn(t, cluster, server.database, args...), "standing by")
	work(t, cluster, "orders", 500, answer)

	killRoqsql := func() {
		active.Kill()
		active, standby = standby, spawn(t, cluster, server.database, args...)
	}
	killHost := func() {
		queue, err := cluster.Client().Queue(t.Context(), "orders")
		must(t, err)
		for _, node := range cluster.Hosts() {
			if node.Name() == queue.Exchanges[0].Host {
				node.Kill()
				node.Start()
			}
		}
	}
	killDatabase := func() {
		server.crash()
		server.start()
	}
	faults := []func(){killRoqsql, killHost, killDatabase, killRoqsql, killRoqsql}
	half := rows / len(faults) / 2
	for i, fault := range faults {
		first := 2*half*i + 1
		slow, err := server.Begin()
		must(t, err)
		_, err = slow.Exec(insertOrders, first, first+half-1, "slow")
		must(t, err)
		server.exec(insertOrders, first+half, first+2*half-1, "quick")
		server.await("SELECT status IS NOT NULL FROM orders WHERE id = "+strconv.Itoa(first+half), "true")
		must(t, slow.Commit())
		fault()
	}
	awaitDone(t, server.database, rows)
	checkJobs(t, cluster, rows)
	server.await("SELECT count(*) FROM roqsql_runs", "0")
}

func TestSQLiteStandbyTakesOver(t *testing.T) {
	t.Parallel()
	const rows = 1500
	db, cluster := newSQLite(t), testkit.Start(t, testkit.Options{})
	db.exec(ordersTable)
	args := []string{"--table", "orders", "--queue", "orders", "--key-column", "customer"}
	active := startReady(t, cluster, db, args...)
	awaitLog(t, spawn(t, cluster, db, args...), "standing by")
	work(t, cluster, "orders", 500, answer)
	db.exec(insertOrders, 1, rows, "c")
	db.await("SELECT status IS NOT NULL FROM orders WHERE id = 1", "1")
	active.Kill()
	awaitDone(t, db, rows)
	checkJobs(t, cluster, rows)
}

// TestRate logs how fast rows go from NULL to done.
func TestRate(t *testing.T) {
	if !isLong() {
		t.Skip("it needs ROQ_TEST_LONG=1")
	}
	const rows = 100_000
	server := startPostgres(t)
	cluster := testkit.Start(t, testkit.Options{Processes: true, KillAtEnd: true})
	server.exec(ordersTable)
	server.exec(insertOrders, 1, rows, "c")
	began := time.Now()
	p := startReady(t, cluster, server.database, "--table", "orders", "--queue", "orders")
	work(t, cluster, "orders", 500, answer)
	must(t, testkit.Poll(t.Context(), 50*time.Millisecond, 2*time.Minute, "the last row is done", func(context.Context) error {
		return server.QueryRow("SELECT 1 FROM orders WHERE id = $1 AND status = 'done'", rows).Scan(new(int))
	}))
	awaitDone(t, server.database, rows)
	elapsed, postgres := time.Since(began), server.process
	checkJobs(t, cluster, rows)
	own, broker := p.CPUTime(), cluster.Node(0).Process().CPUTime()
	server.crash()
	t.Logf("%.0f rows a second; CPU for each row: roqsql %v, roqd %v, PostgreSQL %v with the inserts", rows/elapsed.Seconds(),
		own/rows, broker/rows, (postgres.ProcessState.UserTime()+postgres.ProcessState.SystemTime())/rows)
}
