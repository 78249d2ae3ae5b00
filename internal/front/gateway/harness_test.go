package gateway_test

import (
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const maxMessage = 1 << 20

// rig is a cluster, with helpers for its last host's gateway.
type rig struct {
	*testkit.Cluster
	t    *testing.T
	node *testkit.Node
	// user, if set, is who dials.
	user *auth.Credentials
}

// simulate runs test on a simulated cluster, in parallel with the other tests.
func simulate(t *testing.T, hosts int, test func(*testing.T, rig)) {
	t.Helper()
	simulateWith(t, testkit.Options{Hosts: hosts}, test)
}

func simulateWith(t *testing.T, options testkit.Options, test func(*testing.T, rig)) {
	t.Helper()
	t.Parallel()
	options.Configure = func(_ int, o *settings.Options) {
		o.MaxMessage, o.MaxPending, o.StatPeriod, o.LogLevel = maxMessage, 4*maxMessage, time.Second, slog.LevelDebug
	}
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
		test(t, rig{Cluster: cluster, t: t, node: cluster.Node(options.Hosts - 1)})
	})
}

func (r rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) transient(name string) {
	r.t.Helper()
	r.must(r.Client().CreateQueue(r.t.Context(), client.QueueConfig{Name: name, Host: r.Node(0).Name()}))
}

func (r rig) durable(name string) {
	r.t.Helper()
	r.must(r.Client().CreateQueue(r.t.Context(),
		client.QueueConfig{Name: name, Host: r.Node(0).Name(), Storage: &client.Storage{Replicas: 1}}))
}

// publish has a message confirmed for each topic, with the topic as its payload.
func (r rig) publish(topics ...string) {
	r.t.Helper()
	req := r.dial(zmtp.Req)
	for _, topic := range topics {
		req.send("", topic, topic)
		req.expect("", "0")
	}
}

func (r rig) awaitLog(text string, times int) {
	r.t.Helper()
	testkit.Eventually(r.t, "the log has "+text, func() bool { return strings.Count(r.node.Log(), text) >= times })
}

func (r rig) metric(series string) float64 {
	r.t.Helper()
	request, err := http.NewRequest(http.MethodGet, r.node.URL()+"/metrics", nil)
	r.must(err)
	if r.node.Options().Security != "" {
		request.SetBasicAuth(r.Admin().User, r.Admin().Secret)
	}
	response, err := r.HTTPClient().Do(request)
	r.must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	r.must(err)
	_, rest, _ := strings.Cut(string(page), "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	r.must(err)
	return value
}

type socket struct {
	rig
	conn *zmtp.Conn
}

func (r rig) dial(as zmtp.SocketType) socket {
	r.t.Helper()
	conn, err := wire.Dialer{Credentials: r.user, Socket: r.Dial}.Dial(r.t.Context(), r.node.GatewayAddr(), as)
	r.must(err)
	r.t.Cleanup(conn.Close)
	return socket{rig: r, conn: conn}
}

func (s socket) send(frames ...string) {
	s.t.Helper()
	var message []byte
	for i, frame := range frames {
		message = framing.AppendFrame(message, []byte(frame), i < len(frames)-1)
	}
	s.must(s.conn.Write(message))
}

func (s socket) subscribe(topic string)   { s.send("\x01" + topic) }
func (s socket) unsubscribe(topic string) { s.send("\x00" + topic) }

func (s socket) receive() (frames []string) {
	s.t.Helper()
	s.conn.SetReadDeadline(time.Now().Add(30 * time.Second))
	message, err := s.conn.Receive(2 * maxMessage)
	s.must(err)
	for _, frame := range message {
		frames = append(frames, string(frame))
	}
	return frames
}

// expect checks the next message. A wanted frame "*text" stands for any that contains the text.
func (s socket) expect(want ...string) []string {
	s.t.Helper()
	got := s.receive()
	if !slices.EqualFunc(got, want, func(got, want string) bool {
		part, loose := strings.CutPrefix(want, "*")
		return got == want || loose && strings.Contains(got, part)
	}) {
		s.t.Fatalf("got %.200q, want %q", got, want)
	}
	return got
}

func (s socket) expectTopics(topics ...string) {
	s.t.Helper()
	for _, topic := range topics {
		s.expect(topic, topic)
	}
}

const attached = "subscribed for a socket"
