package web_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/testkit"
)

type fetchedJob struct {
	ID, Key, Payload string
	Headers          map[string]string
	Attempt          int
	TimeoutMillis    int `json:"timeout_ms"`
}

func (j fetchedJob) answer(how string) string { return "POST " + mail + "/jobs/" + j.ID + "/" + how }

// fetch takes jobs of the group mail, and checks them against want, each as PAYLOAD#ATTEMPT.
func (p port) fetch(query string, want ...string) []fetchedJob {
	p.t.Helper()
	var reply struct{ Jobs []fetchedJob }
	must(p.t, json.Unmarshal([]byte(p.expect(nobody, "POST "+mail+"/jobs?"+query, "", 200, "")), &reply))
	slices.SortFunc(reply.Jobs, func(a, b fetchedJob) int { return strings.Compare(a.Payload, b.Payload) })
	var got []string
	for _, job := range reply.Jobs {
		got = append(got, fmt.Sprintf("%.20s#%d", job.Payload, job.Attempt))
	}
	if !slices.Equal(got, want) {
		p.t.Fatalf("fetching %s gives %q, want %q", query, got, want)
	}
	return reply.Jobs
}

func (p port) on(node *testkit.Node) port { return port{p.Cluster, p.t, node.URL()} }

func TestFetchedJobsAreAnsweredOrComeBack(t *testing.T) {
	simulate(t, 2, func(t *testing.T, p port) {
		other := p.on(p.Node(0))
		p.expect(nobody, "PUT "+mail, `{"ack_timeout_ms":10000,"max_attempts":2}`, 204, "")
		p.fetch("wait=0s")
		p.publish("k", "a", "b", "c", "d", "e")
		jobs := p.fetch("max=4&wait=0s", "a#1", "b#1", "c#1", "d#1")
		if ms := jobs[0].TimeoutMillis; ms < 9000 || ms > 10000 {
			t.Errorf("a job has %d ms", ms)
		}
		testkit.Eventually(t, "they count as in flight", func() bool {
			return strings.Contains(p.expect(nobody, "GET "+mail, "", 200, ""), `"in_flight":4`)
		})
		other.expect(nobody, jobs[0].answer("ack"), "", 204, "")
		other.expect(nobody, jobs[0].answer("ack"), "", 409, "no longer in flight")
		other.expect(nobody, jobs[1].answer("nack"), `{"error":"no such address","permanent":true}`, 204, "")
		other.expect(nobody, "GET "+mail+"/dead", "", 200, `"error":"no such address"`)
		released := p.fetch("", "e#1")[0]
		other.expect(nobody, released.answer("nack"), `{"not_started":true}`, 204, "")
		sameAttempt := p.fetch("", "e#1")[0]
		for _, how := range []string{"ack", "nack", "extend"} {
			other.expect(nobody, released.answer(how), "", 409, "no longer in flight")
		}
		other.expect(nobody, sameAttempt.answer("nack"), `{"delay_ms":3600000}`, 204, "")
		for range 3 {
			other.expect(nobody, jobs[2].answer("extend"), "", 204, "")
			time.Sleep(7 * time.Second)
		}
		again := p.fetch("max=9", "d#2")[0]
		for _, how := range []string{"ack", "nack", "extend"} {
			other.expect(nobody, jobs[3].answer(how), "", 409, "no longer in flight")
		}
		other.expect(nobody, again.answer("ack"), "", 204, "")
		other.expect(nobody, jobs[2].answer("ack"), "", 204, "")
		p.awaitJobs(1, 1)

		defer time.AfterFunc(40*time.Second, func() { p.publish("k", "late") }).Stop()
		late := p.fetch("wait=1m", "late#1")[0]
		p.expect(nobody, "DELETE "+mail, "", 204, "")
		p.expect(nobody, late.answer("ack"), "", 404, "")
		p.expect(nobody, "PUT "+mail, "", 204, "")
		p.fetch("max=9", "a#1", "b#1", "c#1", "d#1", "e#1", "late#1")
		p.expect(nobody, late.answer("ack"), "", 409, "no longer in flight")
	})
}

// simulateReplicatedGroups runs test on a keyed queue q of three replicas, once with an ordered group mail and once with another.
func simulateReplicatedGroups(t *testing.T, ackTimeoutMillis int, test func(p port, ordered bool)) {
	t.Helper()
	for _, ordered := range []bool{false, true} {
		t.Run(fmt.Sprint("ordered=", ordered), func(t *testing.T) {
			t.Parallel()
			testkit.Simulate(t, testkit.Options{Hosts: 3, SeparateGCM: true}, func(t *testing.T, cluster *testkit.Cluster) {
				p := port{cluster, t, cluster.Node(0).URL()}
				p.expect(nobody, "POST /api/queues", `{"name":"q","storage":{"replicas":3},"keyed":{}}`, 201, "")
				p.expect(nobody, "PUT "+mail, fmt.Sprintf(`{"ack_timeout_ms":%d,"ordered":%v}`, ackTimeoutMillis, ordered), 204, "")
				test(p, ordered)
			})
		})
	}
}

// leader returns the number of the host that leads the first Exchange of q.
func (p port) leader() int {
	p.t.Helper()
	queue, err := p.Client().Queue(p.t.Context(), "q")
	must(p.t, err)
	return slices.IndexFunc(p.Hosts(), func(n *testkit.Node) bool { return n.Name() == queue.Exchanges[0].Host })
}

func TestAFetchedJobOutlivesItsHostAndItsLeader(t *testing.T) {
	simulateReplicatedGroups(t, 40000, func(p port, ordered bool) {
		leader := p.leader()
		p.publish("x", "x1")
		p.publish("y", "y1")
		jobs := p.on(p.Node(leader)).fetch("max=2", "x1#1", "y1#1")
		p.Node(leader).Kill()

		p = p.on(p.Node((leader + 1) % 3))
		if ordered {
			p.publish("x", "x2")
			p.publish("y", "y2")
		}
		p.fetch("max=9&wait=20s")
		p.expect(nobody, jobs[0].answer("ack"), "", 204, "")
		if ordered {
			p.expect(nobody, p.fetch("max=9", "x2#1")[0].answer("ack"), "", 204, "")
		}
		p.expect(nobody, p.fetch("max=9&wait=1m", "y1#2")[0].answer("ack"), "", 204, "")
		if ordered {
			p.fetch("max=9", "y2#1")
		}
	})
}

func TestOnlyTheLatestIDAnswersAfterAChangeOfLeader(t *testing.T) {
	simulateReplicatedGroups(t, 120000, func(p port, ordered bool) {
		for _, name := range []string{"released", "retried", "rewound"} {
			p.publish(name, name)
		}
		old := p.fetch("max=3", "released#1", "retried#1", "rewound#1")
		p.expect(nobody, old[2].answer("ack"), "", 204, "")
		p.expect(nobody, "POST "+mail+"/rewind", `{"to":"start"}`, 200, "")
		latest := p.fetch("max=3", "rewound#1")
		p.expect(nobody, old[0].answer("nack"), `{"not_started":true}`, 204, "")
		latest = append(latest, p.fetch("", "released#1")...)
		if !ordered { // The rewind has an ordered group run the job again, whatever the answer.
			p.expect(nobody, old[1].answer("nack"), `{"permanent":true}`, 204, "")
			old = append(old, p.fetch("", "retried#1")...) // A job that fails across a rewind starts afresh.
			p.expect(nobody, old[3].answer("nack"), `{"permanent":true}`, 204, "")
			p.expect(nobody, "POST "+mail+"/dead/retry", `{"all":true}`, 200, `"jobs":1`)
		} else {
			p.expect(nobody, old[1].answer("ack"), "", 204, "")
		}
		latest = append(latest, p.fetch("", "retried#1")...)

		for range 2 { // The second leader has to pass on what it has inherited.
			leader := p.leader()
			p.Node(leader).Kill()
			p = p.on(p.Node((leader + 1) % 3))
			p.fetch("max=9&wait=10s")
			for i, how := range []string{"ack", "nack", "extend"} {
				for _, job := range old {
					p.expect(nobody, job.answer(how), "", 409, "no longer in flight")
				}
				p.expect(nobody, latest[i].answer("extend"), "", 204, "")
			}
			p.Node(leader).Start()
		}
		for _, job := range latest {
			p.expect(nobody, job.answer("ack"), "", 204, "")
		}
	})
}

func TestAFetchedJobHoldsItsKeyThroughASplitAndAMerge(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 2}, func(t *testing.T, cluster *testkit.Cluster) {
		p := port{cluster, t, cluster.Node(0).URL()}
		p.expect(nobody, "POST /api/queues", `{"name":"q","storage":{},"keyed":{}}`, 201, "")
		p.expect(nobody, "PUT "+mail, `{"ack_timeout_ms":600000,"ordered":true}`, 204, "")
		publish := func(round int) (want []string) {
			for _, key := range strings.Split("abcdef", "") {
				p.publish(key, fmt.Sprint(key, round))
				want = append(want, fmt.Sprint(key, round, "#1"))
			}
			return want
		}
		held := p.fetch("max=9", publish(0)...)
		for i, move := range []string{"POST /api/queues/q/exchanges", "DELETE /api/queues/q/exchanges/1"} {
			p.expect(nobody, move, "", 204, "")
			want := publish(i + 1)
			p.fetch("max=9")
			for k, job := range held {
				p.expect(nobody, job.answer("extend"), "", 204, "")
				p.expect(nobody, job.answer("ack"), "", 204, "")
				held[k] = p.fetch("max=9&wait=30s", want[k])[0]
			}
		}
		for _, job := range held {
			p.expect(nobody, job.answer("ack"), "", 204, "")
		}
		p.fetch("max=9")
	})
}

func TestResultsAndDeadJobsReachTheirQueuesAndCallers(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		for _, name := range []string{"results", "dead"} {
			p.expect(nobody, "POST /api/queues", `{"name":"`+name+`","storage":{}}`, 201, "")
		}
		p.expect(nobody, "PUT "+mail, `{"results":"results","dead_to":"dead"}`, 204, "")
		const page = "<script>alert(1)</script>"
		var caller sync.WaitGroup
		defer caller.Wait()
		caller.Go(func() {
			reply := p.send(nobody, "POST /api/queues/q/call?key=k", strings.NewReader("ask"), "Roq-Header-Trace", "t1")
			result, err := io.ReadAll(reply.Body)
			if h := reply.Header; err != nil || string(result) != page || h.Get("Content-Type") != "application/octet-stream" ||
				h.Get("X-Content-Type-Options") != "nosniff" || !strings.HasPrefix(h.Get("Content-Disposition"), "attachment;") {
				t.Errorf("the call gets %s %q, %v, with %v", reply.Status, result, err, h)
			}
			p.expect(nobody, "POST /api/queues/q/call?key=k&group=mail", "bad", 502, "it is broken")
		})
		first := p.fetch("", "ask#1")[0]
		p.expect(nobody, first.answer("nack"), `{"delay_ms":0}`, 204, "")
		p.expect(nobody, first.answer("ack"), "too late", 409, "")
		p.expect(nobody, p.fetch("", "ask#2")[0].answer("ack"), page, 204, "")
		p.expect(nobody, p.fetch("", "bad#1")[0].answer("nack"), `{"error":"it is broken","permanent":true}`, 204, "")
		p.fetch("")
		results := get[messagePage](p, "/api/queues/results/messages").Messages
		if len(results) != 1 || results[0].Key != "k" || results[0].Payload != page || results[0].Headers["trace"] != "t1" || first.Headers["trace"] != "t1" {
			t.Errorf("the results of %+v are %+v", first, results)
		}
		if dead := get[messagePage](p, "/api/queues/dead/messages").payloads(); !slices.Equal(dead, []string{"bad"}) {
			t.Errorf("the dead jobs are %q", dead)
		}
		p.expect(nobody, "POST /api/queues/q/call?timeout=2m", "unheard", 504, "the call's timeout of 2m is over")
	})
}

func TestAFetchIsBoundedAndAReaderThatLeavesTakesNothing(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		ctx, leave := context.WithTimeout(t.Context(), time.Second)
		defer leave()
		r, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url+mail+"/jobs?wait=1m", nil)
		must(t, err)
		if reply, err := p.HTTPClient().Do(r); err == nil {
			_ = reply.Body.Close()
			t.Fatalf("a fetch without jobs gets %s at once", reply.Status)
		}
		large := strings.Repeat("x", 2<<20)
		p.publish("k", large, large, large)
		first := large[:20] + "#1"
		p.fetch("max=2", first, first)
		p.publish("k", large, large)
		taken := 0
		for fetches := 0; taken < 3 && fetches < 3; fetches++ {
			text := p.expect(nobody, "POST "+mail+"/jobs?max=100", "", 200, "")
			if taken += strings.Count(text, `"attempt":1,`); len(text) > 5<<20 {
				t.Errorf("a reply has %d bytes", len(text))
			}
		}
		if taken != 3 {
			t.Errorf("%d of 3 jobs came in their first attempt", taken)
		}
	})
}

func TestBadRequestsForJobsNameTheirCause(t *testing.T) {
	t.Parallel()
	options := testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxMessage = 64 << 10 }}
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
		p := port{cluster, t, cluster.Node(0).URL()}
		p.expect(nobody, "POST /api/queues", `{"name":"q","storage":{}}`, 201, "")
		p.expect(nobody, "POST /api/queues", `{"name":"t"}`, 201, "")
		p.publish("k", "a")
		job, tooLarge := p.fetch("", "a#1")[0], strings.Repeat("x", 64<<10+1)
		for _, bad := range []struct {
			request, body string
			status        int
			part          string
		}{
			{"POST " + mail + "/jobs?max=101", "", 400, "from 1 to 100"},
			{"POST " + mail + "/jobs?wait=5", "", 400, "with a unit"},
			{"POST " + mail + "/jobs?wait=61s", "", 400, "to 1m"},
			{"POST " + mail + "/jobs?limit=1", "", 400, "takes max, wait"},
			{"POST /api/queues/absent/groups/g/jobs", "", 404, "does not exist"},
			{"POST /api/queues/t/groups/g/jobs", "", 400, "use a durable queue"},
			{"POST " + mail + "/jobs/1:1/ack", "", 400, "not the ID of a fetched job"},
			{job.answer("ack"), tooLarge, 413, "a result may have 65536 bytes"},
			{job.answer("nack?delay=1s"), "", 400, "takes none"},
			{job.answer("nack"), `{"delay_ms":-1}`, 400, "delay_ms"},
			{job.answer("nack"), `{"permanent":true,"not_started":true}`, 400, "no next attempt"},
			{"POST /api/queues/t/call", "", 503, "no worker"},
			{"POST /api/queues/absent/call", "", 404, "does not exist"},
			{"POST /api/queues/q/call?group=absent", "", 404, "absent"},
			{"POST /api/queues/q/call?timeout=6m", "", 400, "to 5m"},
			{"POST /api/queues/q/call", tooLarge, 413, "65536 bytes"},
			{job.answer("ack"), tooLarge[1:], 204, ""},
		} {
			p.expect(nobody, bad.request, bad.body, bad.status, bad.part)
		}
		p.expect(nobody, "POST /api/queues/q/call", "", 400, "takes no", "Roq-Delay", "1s")
	})
}

func TestAJobsIDGivesNoRight(t *testing.T) {
	p := startSecured(t, 1)
	for _, name := range []string{"q", "results"} {
		p.expect(p.Admin(), "POST /api/queues", `{"name":"`+name+`","storage":{}}`, 201, "")
	}
	p.expect(p.Admin(), "PUT "+mail, `{"results":"results"}`, 204, "")
	p.publish("k", "a")
	var reply struct{ Jobs []fetchedJob }
	must(t, json.Unmarshal([]byte(p.expect(p.Admin(), "POST "+mail+"/jobs", "", 200, `"payload":"a"`)), &reply))
	ack := reply.Jobs[0].answer("ack")
	p.expect(p.AddUser("publisher", client.Rights{Publish: []string{"*"}}), ack, "forged", 403, "subscribe")
	p.expect(p.AddUser("subscriber", client.Rights{Subscribe: []string{"q"}}), ack, "forged", 403, "the right to publish")
	p.expect(p.Admin(), "GET /api/queues/results/messages", "", 200, `"messages":[]`)
	p.expect(p.Admin(), ack, "real", 204, "")
}

func TestLargeJobsTakeTurnsInTheLeastMemory(t *testing.T) {
	t.Parallel()
	const size = 2 << 20
	options := testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxMessage, o.MaxMemory = size, memory.Least(size) }}
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
		p := port{cluster, t, cluster.Node(0).URL()}
		p.expect(nobody, "POST /api/queues", `{"name":"q","storage":{}}`, 201, "")
		p.publish("k", slices.Repeat([]string{strings.Repeat("x", size)}, 4)...)
		var workers sync.WaitGroup
		for range 4 {
			workers.Go(func() { p.expect(nobody, "POST "+mail+"/jobs?wait=20s", "", 200, `"attempt":1,`) })
		}
		workers.Wait()
	})
}

func TestACallThatAShutdownEndsSaysSo(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, p port) {
		var caller sync.WaitGroup
		defer caller.Wait()
		p.expect(nobody, "PUT "+mail, "", 204, "")
		caller.Go(func() {
			p.expect(nobody, "POST /api/queues/q/call", "unheard", 504, "may still run: this host is shutting down")
		})
		p.awaitJobs(1, 0)
		p.Node(0).Stop()
	})
}
