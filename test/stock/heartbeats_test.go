package stock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	heartbeats = "HEARTBEAT_IVL=1000"
	// longWait is several times what such a socket waits for a PONG.
	longWait = 4 * time.Second
)

func TestAPUSHThatIsHeldBackLosesNothing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		count    int
		settings []string
		curve    bool
	}{
		"heartbeats, a trickle":              {300, []string{heartbeats, "rate=50"}, false},
		"heartbeats behind a flood":          {10000, []string{heartbeats, "size=10000"}, false},
		"heartbeats behind a flood in CURVE": {10000, []string{heartbeats, "size=10000"}, true},
		"no heartbeats, and it exits":        {2500, []string{"size=1000", "then=exit"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, testkit.Options{Secure: test.curve})
			settings := append(test.settings, "topic=q/k", set("count", test.count))
			if test.curve {
				settings = append(settings, set("credentials", r.AddUser("u", bsonproto.Rights{Publish: []string{"q"}}).Path))
			}
			push := r.spawn("push", r.gateway(), settings...)
			r.awaitLog(0, "holds a PUSH back")
			r.letPass(longWait)
			r.create(durable())
			r.wantNumbers(r.subscribe(client.FromStart), test.count)
			r.wantConnected(push)
		})
	}
}

func TestPINGsAreAnsweredOnAPlainPortOfAFullQueue(t *testing.T) {
	r := start(t, testkit.Options{})
	r.create(durable())
	outages["full"].begin(r)
	push := r.spawn("push", r.route("plain").in, heartbeats, "topic=k", "count=10000", "size=10000")
	r.awaitOutput(push, "blocked")
	r.letPass(longWait)
	outages["full"].end(r)
	r.wantNumbers(r.subscribe(client.FromStart), 10000)
	r.wantConnected(push)
}

func TestPINGsAreAnsweredWhileARequestWaits(t *testing.T) {
	r := start(t, testkit.Options{Hosts: 2, SeparateGCM: true, Processes: true})
	r.create(durable())
	gateway := r.Node(1).GatewayAddr()
	r.wantOutput(r.spawn("ask", gateway, "requests=q/k|x"), "0\n")
	r.Node(0).Freeze()
	req := r.spawn("ask", gateway, heartbeats, "requests=q/k|x")
	dealer := r.spawn("ask", gateway, heartbeats, "kind=DEALER", "requests=PUB|tag|q/k|x")
	admin := r.spawn("command", r.AdminAddr(), "HEARTBEAT_IVL=500", r.documents(map[string]any{"CMD": 2003, "QName": "other", "Host": r.Node(0).Name()}))
	r.letPass(longWait)
	r.Node(0).Thaw()
	r.wantOutput(req, "0\n")
	r.wantOutput(dealer, "OK\n")
	r.wantSent(admin)
}

// libzmq sends a PING wherever it is in its stream, also between the frames of a message.
func TestPINGsInsideMessagesAreNoFault(t *testing.T) {
	t.Parallel()
	for _, name := range routeNames {
		t.Run(name, func(t *testing.T) {
			r := start(t, testkit.Options{})
			r.create(durable())
			way := r.route(name)
			longKey := way.topic + strings.Repeat("k", 30000)
			push := r.spawn("push", way.in, "HEARTBEAT_IVL=1", "HEARTBEAT_TIMEOUT=30000", set("topic", longKey), "count=2000")
			r.wantNumbers(r.subscribe(client.FromStart), 2000)
			r.wantConnected(push)
		})
	}
}
