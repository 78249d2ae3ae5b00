package examples_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
)

// secured is a secured cluster with the queue q, and two users who have one right each on it.
type secured struct {
	*testkit.Cluster
	t              *testing.T
	gateway        string
	writer, reader testkit.User
}

func startSecured(t *testing.T, storage *client.Storage) secured {
	t.Helper()
	c := testkit.Start(t, testkit.Options{Secure: true, Configure: func(_ int, o *settings.Options) { o.StatPeriod = time.Second }})
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: storage}))
	return secured{
		Cluster: c, t: t, gateway: c.Node(0).GatewayAddr(),
		writer: c.AddUser("writer", client.Rights{Publish: []string{"q"}}),
		reader: c.AddUser("reader", client.Rights{Subscribe: []string{"q"}}),
	}
}

// command returns a Python program that has the user's credentials. The zero user has none.
func (s secured) command(user testkit.User, args ...string) *exec.Cmd {
	cmd := python(s.t, args...)
	cmd.Env = append(cmd.Env, "ROQ_CREDENTIALS="+user.Path)
	return cmd
}

func (s secured) spawn(user testkit.User, args ...string) *testkit.Process {
	return testkit.Spawn(s.t, s.command(user, args...))
}

// feed runs a publishing example to its end.
func (s secured) feed(lines string, args ...string) {
	s.t.Helper()
	cmd := s.command(s.writer, args...)
	cmd.Stdin = strings.NewReader(lines)
	wantOutput(s.t, testkit.Spawn(s.t, cmd), "")
}

func TestCurvePublishAndSubscribe(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	plain := s.spawn(s.reader, "subscribe.py", s.GCM(), "q", "eu.")
	awaitSubscribers(t, s.Client(), 1)
	viaGateway := s.spawn(s.reader, "testdata/sub.py", s.gateway, "q/eu.")
	awaitSubscribers(t, s.Client(), 2)

	s.feed("filtered\n", "publish.py", s.GCM(), "q", "us.boston")
	s.feed(numberedLines("", 2000), "publish.py", s.GCM(), "q", "eu.paris")
	awaitOutput(t, plain, "eu.paris 2000\n")
	s.feed(numberedLines("", 2000), "testdata/push.py", s.gateway, "q/eu.rome")
	for queue, subscriber := range map[string]*testkit.Process{"": plain, "q/": viaGateway} {
		awaitOutput(t, subscriber, "eu.rome 2000\n")
		if subscriber.Stdout() != numberedLines(queue+"eu.paris ", 2000)+numberedLines(queue+"eu.rome ", 2000) {
			t.Errorf("want the messages of %seu., in order, and no others", queue)
		}
	}
}

func TestCurveLargeMessagesAndHeartbeats(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	both := s.AddUser("both", client.Rights{Publish: []string{"q"}, Subscribe: []string{"q"}})
	q, err := s.Client().Queue(t.Context(), "q")
	must(t, err)
	x := q.Exchanges[0]
	plain := s.spawn(both, "testdata/sizes.py", x.Front, x.Back, "plain", "publisher")
	viaGateway := s.spawn(both, "testdata/sizes.py", s.gateway, s.gateway, "q/gateway")
	wantOutput(t, plain, "10 intact\n")
	wantOutput(t, viaGateway, "10 intact\n")
}

func TestCurveWorker(t *testing.T) {
	t.Parallel()
	s := startSecured(t, &client.Storage{Replicas: 1})
	must(t, s.Client().CreateGroup(t.Context(), client.GroupConfig{Queue: "q", Name: "squares"}))
	s.spawn(s.reader, "testdata/dealer_worker.py", s.gateway, "q/squares")
	wantResult(t, s.Client(), "12", "144")
}

func TestCurveKPIsAndTopology(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	observer := s.AddUser("observer", client.Rights{Observe: []string{"*"}})
	plain := s.spawn(observer, "kpis.py", s.GCM(), "q")
	viaGateway := s.spawn(observer, "testdata/kpi_sub.py", s.gateway, "q")
	topology := s.spawn(observer, "topology.py", s.GCM())
	s.feed("a\nb\nc\n", "publish.py", s.GCM(), "q", "key")
	awaitOutput(t, plain, `XChange .*: \d messages, 3 in all`)
	awaitOutput(t, viaGateway, `"TotalProcessed": "?3\b`)
	awaitOutput(t, topology, "queue q: running on "+regexp.QuoteMeta(s.Node(0).Name()))
}

func TestCurveAdmin(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	owner := s.AddUser("owner", client.Rights{Admin: []string{"team-*"}})
	wantOutput(t, s.spawn(owner, "admin.py", s.GCM(), "team-a"), adminSteps)
	if p := s.spawn(owner, "admin.py", s.GCM(), "other"); p.Wait() != 1 || p.Stdout() != "" || !strings.Contains(p.Stderr(), "owner") {
		t.Fatal("want exit code 1 for a queue outside the user's pattern, and a refusal that names the user")
	}
}

func TestCurveExample(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	subscriber := s.subscribe()
	confirm := func(user testkit.User, text string) *testkit.Process {
		return s.spawn(testkit.User{}, "gateway/curve.py", s.gateway, user.Path, "q/k", text)
	}
	if p := confirm(s.reader, "forbidden"); p.Wait() != 1 || !strings.Contains(p.Stderr(), "publish") {
		t.Fatal("want exit code 1 for a user who may not publish, and the right that it lacks")
	}
	key := auth.NewSecretKey()
	stranger := changed(t, s.writer, func(f *auth.CredentialsFile) { f.CurvePublicKey, f.CurveSecretKey = key.Public().Z85(), key.Z85() })
	if p := confirm(stranger, "unknown"); p.Wait() != 1 || !strings.Contains(p.Stderr(), "has refused the key") {
		t.Fatal("want exit code 1 for an unknown key, from libzmq's authentication event")
	}
	wantOutput(t, confirm(s.writer, "hello"), "confirmed\n")
	s.wantDelivered(subscriber, "q/k hello\n")
}
