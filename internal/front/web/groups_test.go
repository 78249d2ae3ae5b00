package web_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const mail = "/api/queues/q/groups/mail"

// simulate runs a test against the last host of a simulated cluster, which has the durable queue q.
func simulate(t *testing.T, hosts int, test func(*testing.T, port)) {
	t.Helper()
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: hosts}, func(t *testing.T, cluster *testkit.Cluster) {
		p := port{cluster, t, cluster.Node(hosts - 1).URL()}
		p.expect(nobody, "POST /api/queues", `{"name":"q","storage":{}}`, 201, "")
		test(t, p)
	})
}

// publish stores the payloads in q, through a publisher of its own.
func (p port) publish(key string, payloads ...string) {
	p.t.Helper()
	pub, err := p.Client().Publisher(p.t.Context(), "q")
	must(p.t, err)
	for _, payload := range payloads {
		must(p.t, pub.Publish(p.t.Context(), []byte(key), []byte(payload)))
	}
	must(p.t, errors.Join(pub.Flush(p.t.Context()), pub.Close()))
}

// awaitJobs waits until the group mail has so many waiting and dead jobs, and none in flight.
func (p port) awaitJobs(waiting, dead int) {
	p.t.Helper()
	want := fmt.Sprintf(`"waiting":%d,"in_flight":0,"dead":%d,`, waiting, dead)
	testkit.Eventually(p.t, want, func() bool { return strings.Contains(p.expect(nobody, "GET "+mail, "", 200, ""), want) })
}

// failAll runs a worker of the group mail that fails every job, until so many are dead.
func (p port) failAll(dead int) {
	p.t.Helper()
	ctx, stop := context.WithCancel(p.t.Context())
	var worker sync.WaitGroup
	defer worker.Wait()
	defer stop()
	worker.Go(func() {
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: "q", Name: "mail"}}
		if err := p.Client().Work(ctx, config, func(context.Context, *client.Job) ([]byte, error) { return nil, errors.New("it is down") }); err != nil {
			p.t.Errorf("work: %v", err)
		}
	})
	p.awaitJobs(0, dead)
}

func TestAGroupFromCreationToRemoval(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, p port) {
		const other = "/api/queues/q/groups/other"
		p.expect(nobody, "POST /api/queues", `{"name":"out","storage":{}}`, 201, "")
		p.expect(nobody, "POST /api/queues", `{"name":"transient"}`, 201, "")
		for _, step := range []struct {
			request, body string
			status        int
			part          string
		}{
			{"GET /api/queues/q/groups", "", 200, "[]"},
			{"GET " + mail, "", 404, "the group does not exist"},
			{"PATCH " + mail, `{"max_attempts":2}`, 404, "the group does not exist"},
			{"POST " + mail + "/pause", "", 404, "the group does not exist"},
			{"POST " + mail + "/purge", "", 404, "the group does not exist"},
			{"GET " + mail + "/dead", "", 404, "the group does not exist"},
			{"PUT /api/queues/absent/groups/mail", "", 404, "the queue does not exist"},
			{"PUT /api/queues/transient/groups/mail", "", 400, "transient"},
			{"GET /api/queues/transient/groups/mail/dead", "", 400, "transient"},
			{"PUT /api/queues/q/groups/a%20b", "", 400, "invalid group name"},
			{"PUT " + mail, `{"attempts":2}`, 400, "attempts"},
			{"PUT " + mail, `{"max_attempts":0}`, 400, "max_attempts is 1 or more"},
			{"PUT " + mail, `{"ack_timeout_ms":"1s"}`, 400, "ack_timeout_ms cannot be that JSON string"},
			{"PUT " + mail, `{"min_backoff_ms":-1}`, 400, "min_backoff_ms cannot be -1"},
			{"PUT " + mail, `{"max_backoff_ms":18446744074710}`, 400, "max_backoff_ms cannot be"}, // In nanoseconds it overflows to 1 s.
			{"PUT " + mail, `{"from":"soon"}`, 400, "give start, now, a time"},
			{"PUT " + mail, `{"dead_to":"transient"}`, 400, "durable"},
			{"PUT " + mail, "", 204, ""},
			{"PUT " + mail, `{"max_attempts":20}`, 204, ""},
			{"PUT " + mail, `{"max_attempts":3}`, 409, "exists with max attempts 20"},
			{"GET " + mail, "", 200, `"max_attempts":20,"call_attempts":5,"min_backoff_ms":250,"max_backoff_ms":600000,"ack_timeout_ms":30000`},

			{"PUT " + other, `{"prefixes":["eu."],"from":"1999-01-01T00:00:00","max_attempts":2,"min_backoff_ms":5,"max_backoff_ms":6,
				"ack_timeout_ms":700,"results":"out","all_results":true,"dead_to":"out"}`, 204, ""},
			{"GET " + other, "", 200, `"prefixes":["eu."],"max_attempts":2,"min_backoff_ms":5,"max_backoff_ms":6,"ack_timeout_ms":700,` +
				`"from_us":915148800000000,"results":"out","all_results":true,"dead_to":"out"`},
			{"PATCH " + other, "", 400, ""},
			{"PATCH " + other, `{"prefixes":[]}`, 400, "prefixes cannot be changed"},
			{"PATCH " + other, `{"from":"now"}`, 400, "rewind"},
			{"PATCH " + other, `{"min_backoff_ms":7}`, 400, "back-off"},
			{"PATCH " + other, `{"max_backoff_ms":9,"all_results":false,"dead_to":""}`, 204, ""},
			{"POST " + other + "/pause", "", 204, ""},
			{"GET /api/queues/q/groups", "", 200, `"max_backoff_ms":9,"ack_timeout_ms":700,"from_us":915148800000000,"results":"out","paused":true`},
			{"POST " + other + "/resume", "", 204, ""},
			{"DELETE " + other, "", 204, ""},
			{"DELETE " + other, "", 404, "the group does not exist"},
			{"PUT " + other, `{"from":"now"}`, 204, ""},
			{"GET " + other, "", 200, `"from_us":`},

			{"POST " + mail + "/purge", `{"ids":["1:1"]}`, 400, "ids"},
			{"POST " + mail + "/rewind", "", 400, "give start, now, a time"},
			{"POST " + mail + "/rewind", `{"to":"2999-01-01"}`, 400, "in the future"},
			{"GET " + mail + "/dead", "", 200, `{"jobs":[]}`},
			{"GET " + mail + "/dead?limit=200", "", 200, `{"jobs":[]}`},
			{"GET " + mail + "/dead?limit=201", "", 400, "from 1 to 200"},
			{"GET " + mail + "/dead?limit=0", "", 400, "from 1 to 200"},
			{"GET " + mail + "/dead?after=7", "", 400, "EXCHANGE:OFFSET"},
			{"POST " + mail + "/tasks", "", 404, "has no POST"},
			{"POST /api/queues/q/stop", "", 204, ""},
			{"GET " + mail, "", 200, `"name":"mail"`},
			{"GET " + mail + "/dead", "", 409, "stopped"},
		} {
			p.expect(nobody, step.request, step.body, step.status, step.part)
		}
	})
}

func TestPurgeAndRewindChangeTheWaitingJobs(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, p port) {
		p.expect(nobody, "PUT "+mail, "", 204, "")
		p.publish("early", "1", "2", "3")
		time.Sleep(time.Minute)
		p.publish("late", "4", "5")
		p.expect(nobody, "POST "+mail+"/purge", "", 200, `{"jobs":5}`)
		p.awaitJobs(0, 0)
		for _, step := range []struct {
			to      string
			waiting int
		}{{"30s", 2}, {"start", 5}, {"now", 0}} {
			p.expect(nobody, "POST "+mail+"/rewind", `{"to":"`+step.to+`"}`, 200, `{"trimmed":false}`)
			p.awaitJobs(step.waiting, 0)
		}
	})
}
