//go:build unix

package main

import (
	"errors"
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
