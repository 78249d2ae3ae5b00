package web_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/front/web"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// port is the HTTP port of a secured cluster's host.
type port struct {
	*testkit.Cluster
	t   *testing.T
	url string
}

var nobody testkit.User

func startSecured(t *testing.T, hosts int) port {
	t.Helper()
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: hosts, Secure: true, Configure: func(_ int, o *settings.Options) { o.Pprof = true }})
	return port{cluster, t, cluster.Node(hosts - 1).URL()}
}

// send returns the reply to a request, whose body is closed when the test ends. headers has pairs of a name and a value.
func (p port) send(as testkit.User, request string, body io.Reader, headers ...string) *http.Response {
	p.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(p.t.Context(), method, p.url+path, body)
	must(p.t, err)
	if as != nobody {
		r.SetBasicAuth(as.User, as.Secret)
	}
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	reply, err := p.HTTPClient().Do(r)
	must(p.t, err)
	p.t.Cleanup(func() { _ = reply.Body.Close() }) // It was only read.
	return reply
}

func (p port) expect(as testkit.User, request, body string, status int, part string, headers ...string) string {
	p.t.Helper()
	reply := p.send(as, request, strings.NewReader(body), headers...)
	defer reply.Body.Close()
	var text []byte
	if reply.Header.Get("Content-Type") != "text/event-stream" { // That has no end.
		var err error
		text, err = io.ReadAll(reply.Body)
		must(p.t, err)
	}
	checkDescribed(p.t, reply, body, text)
	asksForLogin := strings.HasPrefix(reply.Header.Get("WWW-Authenticate"), "Basic ")
	if reply.StatusCode != status || !strings.Contains(string(text), part) || asksForLogin != (status == http.StatusUnauthorized) {
		p.t.Errorf("%s as %q: got %d %.300q, asking for a login: %v; want %d and %q", request, as.User, reply.StatusCode, text, asksForLogin, status, part)
	}
	return string(text)
}

func TestEveryRouteKeepsItsRule(t *testing.T) {
	p := startSecured(t, 2)
	all, q := []string{"*"}, []string{"q"}
	var (
		stranger   = p.AddUser("stranger", client.Rights{Admin: []string{"other"}})
		publisher  = p.AddUser("publisher", client.Rights{Publish: q})
		subscriber = p.AddUser("subscriber", client.Rights{Subscribe: q})
		observer   = p.AddUser("observer", client.Rights{Observe: q})
		owner      = p.AddUser("owner", client.Rights{Admin: q})
		overseer   = p.AddUser("overseer", client.Rights{Observe: all})
		deputy     = p.AddUser("deputy", client.Rights{Publish: all, Subscribe: all, Observe: all, Admin: []string{"other"}})
		admin      = p.Admin()
	)
	wrongSecret := admin
	wrongSecret.Secret = stranger.Secret
	// The rows run in order. Where nobody is without the right, a login is enough, or even none.
	rows := []struct {
		pattern, request, body string
		without, with          testkit.User
		status                 int
	}{
		{"GET /healthz", "", "", nobody, nobody, 200},
		{"GET /readyz", "", "", nobody, nobody, 200},
		{"GET /metrics", "", "", owner, overseer, 200},
		{"/", "GET /main.js", "", owner, overseer, 200},
		{"/debug/pprof/", "GET /debug/pprof/heap", "", deputy, admin, 200},
		{"/debug/pprof/profile", "GET /debug/pprof/profile?seconds=1", "", deputy, admin, 200},
		{"/debug/pprof/trace", "GET /debug/pprof/trace?seconds=0.01", "", deputy, admin, 200},
		{"/api/", "GET /api/nothing", "", nobody, stranger, 404},
		{"POST /api/queues", "", `{"name":"q","storage":{"replicas":1},"keyed":{"keep_last":true}}`, deputy, owner, 201},
		{"GET /api/openapi.json", "", "", nobody, stranger, 200},
		{"GET /api/cluster", "", "", owner, overseer, 200},
		{"GET /api/hosts", "", "", owner, overseer, 200},
		{"GET /api/cluster/status", "", "", owner, overseer, 200},
		{"GET /api/events", "", "", owner, overseer, 200},
		{"GET /api/queues", "", "", nobody, stranger, 200},
		{"GET /api/stats", "", "", nobody, stranger, 200},
		{"GET /api/queues/{name}", "", "", stranger, publisher, 200},
		{"GET /api/queues/{name}/stats", "", "", subscriber, observer, 200},
		{"GET /api/queues/{name}/peek", "", "", overseer, subscriber, 200},
		{"POST /api/queues/{name}/messages", "POST /api/queues/q/messages?key=k", "hello", subscriber, publisher, 201},
		{"POST /api/queues/{name}/batch", "", `{"key":"k"}`, subscriber, publisher, 201},
		{"GET /api/queues/{name}/messages", "", "", overseer, subscriber, 200},
		{"GET /api/queues/{name}/messages/newest", "", "", overseer, subscriber, 200},
		{"GET /api/queues/{name}/messages/{place}", "", "", publisher, subscriber, 200},
		{"GET /api/queues/{name}/messages/{place}/payload", "", "", overseer, subscriber, 200},
		{"GET /api/queues/{name}/last", "GET /api/queues/q/last?key=k", "", publisher, subscriber, 200},
		{"GET /api/queues/{name}/last/payload", "GET /api/queues/q/last/payload?key=k", "", publisher, subscriber, 200},
		{"DELETE /api/queues/{name}/last", "DELETE /api/queues/q/last?key=k", "", subscriber, publisher, 204},
		{"GET /api/queues/{name}/stream", "GET /api/queues/q/stream?name=s", "", overseer, subscriber, 200},
		{"GET /api/queues/{name}/subscribers", "", "", publisher, observer, 200},
		{"POST /api/queues/{name}/subscribers/{subscriber}/commit", "", "", publisher, subscriber, 204},
		{"POST /api/queues/{name}/subscribers/{subscriber}/rewind", "", `{"to":"start"}`, deputy, owner, 200},
		{"DELETE /api/queues/{name}/subscribers/{subscriber}", "", "", deputy, owner, 204},
		{"GET /api/queues/{name}/export", "", "", deputy, owner, 200},
		{"POST /api/queues/{name}/import", "", "", deputy, owner, 409}, // it has messages
		{"POST /api/queues/{name}/purge", "", `{"all":true}`, deputy, owner, 200},
		{"PUT /api/queues/{name}/storage/preview", "", `{"max_age_ms":1000}`, deputy, owner, 200},
		{"PUT /api/queues/{name}/storage", "", `{"when_full":"refuse"}`, deputy, owner, 204},
		{"POST /api/queues/{name}/verify", "", "", deputy, owner, 200},
		{"POST /api/queues/{name}/salvage", "", "", deputy, owner, 200},
		{"PUT /api/queues/{name}/groups/{group}", "", "", overseer, subscriber, 204},
		{"GET /api/queues/{name}/groups", "", "", stranger, publisher, 200},
		{"GET /api/queues/{name}/groups/{group}", "", "", stranger, publisher, 200},
		{"POST /api/queues/{name}/call", "POST /api/queues/q/call?timeout=3s", "", subscriber, publisher, 504}, // it is sent in time, and has no worker
		{"POST /api/queues/{name}/groups/{group}/jobs", "POST /api/queues/q/groups/g/jobs?wait=0s", "", publisher, subscriber, 200},
		{"POST /api/queues/{name}/groups/{group}/jobs/{job}/extend", "", "", publisher, subscriber, 204},
		{"POST /api/queues/{name}/groups/{group}/jobs/{job}/ack", "", "", publisher, subscriber, 204},
		{"POST /api/queues/{name}/groups/{group}/jobs/{job}/nack", "", "", publisher, subscriber, 409}, // it is done
		{"PATCH /api/queues/{name}/groups/{group}", "", `{"max_attempts":3}`, deputy, owner, 204},
		{"POST /api/queues/{name}/groups/{group}/pause", "", "", deputy, owner, 204},
		{"POST /api/queues/{name}/groups/{group}/resume", "", "", deputy, owner, 204},
		{"POST /api/queues/{name}/groups/{group}/purge", "", "", deputy, owner, 200},
		{"POST /api/queues/{name}/groups/{group}/rewind", "", `{"to":"start"}`, deputy, owner, 200},
		{"GET /api/queues/{name}/groups/{group}/dead", "", "", overseer, subscriber, 200},
		{"POST /api/queues/{name}/groups/{group}/dead/retry", "", `{"all":true}`, deputy, owner, 200},
		{"POST /api/queues/{name}/groups/{group}/dead/purge", "", `{"ids":["1:1"]}`, deputy, owner, 200},
		{"DELETE /api/queues/{name}/groups/{group}", "", "", deputy, owner, 204},
		{"POST /api/queues/{name}/exchanges", "", "", deputy, owner, 204},
		{"DELETE /api/queues/{name}/exchanges/{id}", "", "", deputy, owner, 204},
		{"PUT /api/queues/{name}/rules", "", `{"queue":{"bytes_per_minute":1000000}}`, deputy, owner, 204},
		{"DELETE /api/queues/{name}/rules", "", "", deputy, owner, 204},
		{"POST /api/queues/{name}/stop", "", "", deputy, owner, 204},
		{"POST /api/queues/{name}/start", "", "", deputy, owner, 204},
		{"DELETE /api/queues/{name}", "", "", deputy, owner, 204},
		{"POST /api/hosts/{name}/drain", "", "", deputy, admin, 204},
		{"POST /api/hosts/{name}/resume", "", "", deputy, admin, 204},
		{"DELETE /api/hosts/{name}", "", "", deputy, admin, 409}, // it is up
	}
	fill := strings.NewReplacer("queues/{name}", "queues/q", "{name}", url.PathEscape(p.Node(1).Name()), "{id}", "2", "{group}", "g",
		"{place}", "1:1", "{subscriber}", "s")
	var covered []string
	var job string
	for _, row := range rows {
		covered = append(covered, row.pattern)
		if row.request == "" {
			row.request = fill.Replace(row.pattern)
		}
		if strings.HasSuffix(row.pattern, "/commit") {
			var page messagePage
			must(t, json.Unmarshal([]byte(p.expect(admin, "GET "+messages, "", 200, "")), &page))
			queue, err := p.Client().Queue(t.Context(), "q")
			must(t, err)
			row.body = fmt.Sprintf(`{"position":"%s@%d.0"}`, page.Next, queue.Subscribers[0].ID)
		}
		if strings.HasSuffix(row.pattern, "/extend") {
			p.publish("k", "a job")
			jobs, err := p.Client().FetchJobs(t.Context(), client.FetchConfig{Queue: "q", Group: "g", Wait: time.Minute})
			must(t, err)
			job = jobs[0].Token
		}
		row.request = strings.Replace(row.request, "{job}", job, 1)
		if row.pattern == "POST /api/queues/{name}/import" {
			row.body = p.expect(admin, "GET /api/queues/q/export", "", 200, "")
		}
		if row.with != nobody {
			p.expect(nobody, row.request, row.body, 401, "log in")
			p.expect(wrongSecret, row.request, row.body, 401, "wrong user or secret")
		}
		if row.without != nobody {
			p.expect(row.without, row.request, row.body, 403, "the user "+row.without.User)
		}
		p.expect(row.with, row.request, row.body, row.status, "")
	}
	slices.Sort(covered)
	if !slices.Equal(covered, web.Patterns()) {
		t.Errorf("each route needs a row:\nrows   %q\nroutes %q", covered, web.Patterns())
	}
}

func TestALoginHoldsOnlyItsOwnRights(t *testing.T) {
	p := startSecured(t, 1)
	for _, name := range []string{"mine", "theirs"} {
		p.expect(p.Admin(), "POST /api/queues", `{"name":"`+name+`"}`, 201, "")
	}
	ann := p.AddUser("ann", client.Rights{Admin: []string{"mine"}})
	for _, request := range []string{"GET /api/queues", "GET /api/stats"} {
		if text := p.expect(ann, request, "", 200, `"mine"`); strings.Contains(text, "theirs") {
			t.Errorf("%s shows another's queue: %s", request, text)
		}
	}
	const browser = "text/html,*/*"
	p.expect(nobody, "GET /", "", 401, "<h1>Not logged in</h1>", "Accept", browser)
	p.expect(ann, "GET /", "", 403, "<p>RoQ says: the user ann lacks the right to observe", "Accept", browser)
	p.expect(nobody, "GET /", "", 401, `{"error":`)
	p.expect(nobody, "GET /api/queues", "", 401, `{"error":`, "Accept", browser)

	stream := p.stream(ann, "/api/queues/mine/stream")
	must(t, p.Client().RemoveUser(t.Context(), "ann"))
	event := stream.next()
	for event.kind == "gap" {
		event = stream.next()
	}
	if event.kind != "failure" {
		t.Errorf("the stream of a removed user has %+v", event)
	}
	p.expect(ann, "GET /api/queues", "", 401, "wrong user or secret")

	again := p.AddUser("ann", client.Rights{Observe: []string{"theirs"}})
	p.expect(again, "GET /api/queues", "", 200, `"theirs"`)
	p.expect(again, "DELETE /api/queues/mine", "", 403, "ann")
	p.expect(ann, "GET /api/queues", "", 401, "wrong user or secret")
	for _, user := range []testkit.User{ann, again, p.Admin()} {
		if strings.Contains(p.Node(0).Log(), user.Secret) {
			t.Errorf("the log has the secret of %s", user.User)
		}
	}
}

func TestThePortSpeaksOnlyTLS13(t *testing.T) {
	p := startSecured(t, 1)
	plain := port{p.Cluster, t, strings.Replace(p.url, "https:", "http:", 1)}
	plain.expect(nobody, "GET /healthz", "", 400, "HTTPS")
	credentials, err := client.LoadCredentials(p.Admin().Path)
	must(t, err)
	old := (*auth.Credentials)(credentials).TLS()
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
	if _, err := tls.Dial("tcp", strings.TrimPrefix(p.url, "https://"), old); err == nil || !strings.Contains(err.Error(), "protocol version") {
		t.Errorf("a dial with TLS 1.2 gets: %v", err)
	}
}

func TestAHostThatIsNotReadyTellsStrangersNothing(t *testing.T) {
	p := startSecured(t, 1)
	gate, err := auth.OpenGate(p.Node(0).Options().Security)
	must(t, err)
	addr := address.Join("127.0.0.1", testkit.NodeOptions(t).HTTPPort)
	server, err := web.New(web.Config{Network: zmtp.TCP{},
		Addr: addr, Gate: gate, Log: slog.New(slog.DiscardHandler),
		Ready: func() error { return errors.New("cannot run the queue payroll") },
	})
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- server.Run(ctx) }()
	defer func() { stop(); must(t, <-ended) }()
	p.url = "https://" + addr

	p.expect(p.Admin(), "GET /api/queues", "", 503, "has not heard of the cluster's users")
	gate.SetUsers(1, []auth.User{gate.FirstAdmin(), {Name: "ann", SecretHash: auth.HashSecret("s"), Rights: client.Rights{Admin: []string{"q"}}}})
	p.expect(p.Admin(), "GET /readyz", "", 503, "payroll")
	for _, user := range []testkit.User{nobody, {CredentialsFile: auth.CredentialsFile{User: "ann", Secret: "s"}}} {
		if text := p.expect(user, "GET /readyz", "", 503, "not ready"); strings.Contains(text, "payroll") {
			t.Errorf("%q is told: %s", user.User, text)
		}
	}
}
