package web_test

import (
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

func ask(t *testing.T, n *testkit.Node, request, body string, headers ...string) (int, string) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(t.Context(), method, n.URL()+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	reply, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reply.Body.Close() }() // it was only read
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply.StatusCode, string(text)
}

func expect(t *testing.T, n *testkit.Node, request, body string, status int, part string, headers ...string) {
	t.Helper()
	if got, text := ask(t, n, request, body, headers...); got != status || !strings.Contains(text, part) {
		t.Errorf("%s %s: got %d %.300s, want %d and %q", request, body, got, text, status, part)
	}
}

func TestAHostWithoutTheGCMAdministersTheCluster(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 2})
	n := cluster.Node(1)
	host := "/api/hosts/" + url.PathEscape(n.Name())
	for _, step := range []struct {
		request, body string
		status        int
		part          string
	}{
		{"GET /api/cluster", "", 200, `"queues":[]`},
		{"POST /api/queues", `{"name":"q"}`, 201, `"running":true`},
		{"POST /api/queues", `{"name":"q"}`, 409, "already exists"},
		{"POST /api/queues", `{"name":"../q"}`, 400, "invalid queue name"},
		{"POST /api/queues", `{"nmae":"q"}`, 400, "nmae"},
		{"POST /api/queues", `{"name":`, 400, "JSON"},
		{"POST /api/queues", `{"name":"r"}}`, 400, "goes on"},
		{"POST /api/queues", `{"name":7}`, 400, "name cannot be that JSON number"},
		{"POST /api/queues", `{"name":"q","if_not_exists":true}`, 201, `"name":"q"`},
		{"PUT /api/queues/q/storage", `{"replicas":2}`, 400, "durable"},
		{"POST /api/queues", `{"name":"d","storage":{"max_age_ms":60000}}`, 201, `"storage":{"replicas":1,"max_age_ms":60000,`},
		{"PUT /api/queues/d/storage", `{"when_full":"refuse"}`, 204, ""},
		{"PUT /api/queues/d/storage", `{"when_full":"burst"}`, 400, "drop-oldest"},
		{"GET /api/queues/d", "", 200, `"max_age_ms":60000,"max_bytes":10737418240,"when_full":"refuse"`},
		{"DELETE /api/queues/d/exchanges/1?discard=perhaps", "", 400, "true or false"},
		{"POST /api/queues/d/verify", "", 200, `"intact":true`},
		{"POST /api/queues/d/salvage?yes=perhaps", "", 400, "true or false"},
		{"POST /api/queues/q/verify", "", 400, "stores nothing"},
		{"DELETE /api/queues/d", "", 204, ""},
		{"GET /api/queues/absent", "", 404, "does not exist"},
		{"DELETE /api/queues/q/exchanges/1", "", 409, "the last"},
		{"POST /api/queues/q/exchanges", "", 204, ""},
		{"GET /api/events", "", 200, "added Exchange 2"},
		{"DELETE /api/queues/q/exchanges/2", "", 204, ""},
		{"PUT /api/queues/q/rules", `{"queue":{"producers":4},"max":6}`, 204, ""},
		{"GET /api/queues/q", "", 200, `"producers":4`},
		{"PUT /api/queues/q/rules", `{"min":7,"max":6}`, 400, "in that order"},
		{"DELETE /api/queues/q/rules", "", 204, ""},
		{"GET /api/queues/q/stats", "", 200, `"per_second"`},
		{"POST /api/queues/q/stop", "", 204, ""},
		{"GET /api/queues/q/peek", "", 409, "stopped"},
		{"POST /api/queues/q/start", "", 204, ""},
		{"DELETE /api/queues/q", "", 204, ""},
		{"DELETE " + host, "", 409, "is up"},
		{"POST " + host + "/drain", "", 204, ""},
		{"GET /api/hosts", "", 200, `"drained"`},
		{"POST " + host + "/resume", "", 204, ""},
		{"GET /api/nothing", "", 404, "has no GET"},
		{"GET /debug/pprof/", "", 404, ""},
	} {
		expect(t, n, step.request, step.body, step.status, step.part)
	}
}

func TestForeignPagesAreKeptOut(t *testing.T) {
	t.Parallel()
	n := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) {
		o.HTTPHosts, o.Pprof = "roq.example:5080", true
	}}).Node(0)
	expect(t, n, "POST /api/queues", `{"name":"q"}`, 403, "cross-origin", "Origin", "http://other.example")
	expect(t, n, "POST /api/queues", `{"name":"q"}`, 403, "cross-origin", "Sec-Fetch-Site", "same-site")
	expect(t, n, "POST /api/queues/q/groups/g/dead/purge", `{"all":true}`, 403, "cross-origin", "Origin", "http://other.example")
	expect(t, n, "POST /api/queues/q/messages", "hello", 403, "cross-origin", "Origin", "http://other.example", "Content-Type", "text/plain")
	expect(t, n, "GET /api/queues/q/stream", "", 403, "cross-origin", "Sec-Fetch-Site", "cross-site")
	expect(t, n, "GET /api/queues", "", 403, "--http-hosts", "Host", "other.example")
	expect(t, n, "GET /", "", 403, "the name &#34;a&amp;b&#34;", "Host", "a&b", "Accept", "text/html")
	expect(t, n, "GET /api/queues", "", 200, "[]", "Host", "roq.example:80")
	expect(t, n, "POST /api/queues", `{"name":"q"}`, 201, "", "Origin", n.URL())
	expect(t, n, "GET /metrics", "", 200, "roq_ready 1", "Host", "other.example")
	expect(t, n, "GET /debug/pprof/", "", 200, "goroutine")
}

func TestReadinessFollowsTheGCM(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{SeparateGCM: true})
	n := cluster.Node(0)
	await := func(want int) {
		testkit.Eventually(t, "readiness changes", func() bool { got, _ := ask(t, n, "GET /readyz", ""); return got == want })
	}
	await(200)
	cluster.GCMNode().Stop()
	await(503)
	expect(t, n, "GET /readyz", "", 503, "GCM")
	expect(t, n, "GET /healthz", "", 200, "ok")
	expect(t, n, "GET /api/cluster", "", 503, "no GCM answers")
	cluster.GCMNode().Start()
	await(200)
}

func TestMetricsCountExactlyAndGoWithTheQueue(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	n, c, ctx := cluster.Node(0), cluster.Client(), t.Context()
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "q"}))
	_, err := c.Subscribe(ctx, "q", "a")
	must(t, err)
	p, err := c.Publisher(ctx, "q")
	must(t, err)
	for _, key := range []string{"a", "a", "b"} {
		must(t, p.Publish(ctx, []byte(key), []byte("12345")))
	}
	must(t, p.Flush(ctx))
	must(t, c.AddExchange(ctx, "q", ""))
	must(t, c.RemoveExchange(ctx, "q", 1))
	var metrics string
	testkit.Eventually(t, "the first Exchange has gone", func() bool {
		_, metrics = ask(t, n, "GET /metrics", "")
		return strings.Contains(metrics, `roq_exchanges{queue="q"} 1`) && strings.Contains(metrics, "roq_moves_total 1")
	})
	for _, line := range []string{
		`roq_messages_in_total{queue="q"} 3`, `roq_bytes_in_total{queue="q"} 15`, `roq_messages_out_total{queue="q"} 2`,
		`roq_scaling_steps_total{direction="in"} 1`, `roq_hosts{state="up"} 1`, `roq_admin_request_duration_seconds_count{command="2003"} 1`,
	} {
		if !strings.Contains(metrics, line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
	page, err := os.ReadFile("../../../docs/operations.md")
	must(t, err)
	for _, m := range regexp.MustCompile(`# TYPE (roq_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(string(page), "`"+m[1]+"`") {
			t.Errorf("%s is not documented", m[1])
		}
	}

	testkit.Eventually(t, "a peek shows a message", func() bool {
		done := make(chan string, 1)
		go func() { _, text := ask(t, n, "GET /api/queues/q/peek?prefix=z", ""); done <- text }()
		for len(done) == 0 {
			must(t, p.Publish(ctx, []byte("z"), []byte{0xff}))
			must(t, p.Flush(ctx))
		}
		return strings.Contains(<-done, `"text":"/w==","size":1,"binary":true`)
	})
	must(t, c.RemoveQueue(ctx, "q"))
	_, metrics = ask(t, n, "GET /metrics", "")
	if strings.Contains(metrics, `queue="q"`) {
		t.Error("a removed queue still has series")
	}
}

func TestRefusalsSpeakOfHTTP(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		for request, want := range map[string]string{"PUT /api/queues": "GET, HEAD, POST", "GET " + mail + "/jobs": "POST"} {
			if reply := p.send(nobody, request, nil); reply.StatusCode != http.StatusMethodNotAllowed || reply.Header.Get("Allow") != want {
				t.Errorf("%s gets %s, and allows %q", request, reply.Status, reply.Header.Get("Allow"))
			}
		}
		for _, path := range []string{"/api/queues", messages, "/api/queues/q/batch"} {
			p.expect(nobody, "POST "+path, "\x1f\x8b", 415, "Content-Encoding", "Content-Encoding", "gzip")
		}
		p.expect(nobody, "POST "+messages, "plain", 201, `"offset":1,`, "Content-Encoding", "identity")
		p.expect(nobody, "GET /api/queues/q/stream", "", 400, "the header Last-Event-ID", "Last-Event-ID", "junk")
		p.expect(nobody, "PUT "+mail, "", 204, "")
		p.expect(nobody, "PUT "+mail, `{"max_attempts":77}`, 409, "change it with PATCH")
		p.expect(nobody, "PUT "+mail, `{"from":"now"}`, 409, "POST /rewind")
	})
}
