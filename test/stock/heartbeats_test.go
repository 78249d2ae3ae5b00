package stock_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// heartbeats returns the settings of a socket that sends a PING in each interval, and a function that
// waits until such a socket would have hung up for lack of a PONG.
//
// By default libzmq waits one interval for a PONG, and a busy machine can keep a process from running for
// that long. So only a long run uses the default. Package zmtp tests, without a clock, that it is met.
func (r rig) heartbeats(interval time.Duration) (settings []string, outwait func()) {
	timeout := 6 * time.Second
	if isLongRun() {
		timeout = interval
	}
	settings = []string{set("HEARTBEAT_IVL", interval.Milliseconds()), set("HEARTBEAT_TIMEOUT", timeout.Milliseconds())}
	return slices.Clip(settings), func() { r.letPass(interval + timeout + 2*time.Second) }
}

func TestAPUSHThatIsHeldBackLosesNothing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		count             int
		settings          []string
		heartbeats, curve bool
	}{
		"heartbeats, a trickle":              {300, []string{"count=300", "rate=50"}, true, false},
		"heartbeats behind a flood":          {0, []string{"size=10000"}, true, false},
		"heartbeats behind a flood in CURVE": {0, []string{"size=10000"}, true, true},
		"no heartbeats, and it exits":        {2500, []string{"count=2500", "size=1000", "then=exit"}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, testkit.Options{Secure: test.curve})
			settings := append(test.settings, "topic=q/k")
			heartbeats, outwait := r.heartbeats(time.Second)
			if test.heartbeats {
				settings = append(settings, heartbeats...)
			}
			if test.curve {
				settings = append(settings, set("credentials", r.AddUser("u", bsonproto.Rights{Publish: []string{"q"}}).Path))
			}
			push := r.flood(r.gateway(), settings...)
			r.awaitLog(0, "holds a PUSH back")
			outwait()
			push.end()
			r.create(durable())
			count := test.count
			if count == 0 {
				r.awaitOutput(push.Process, "blocked")
				count = push.count()
			}
			r.wantNumbers(r.subscribe(client.FromStart), count)
			r.wantConnected(push.Process)
		})
	}
}

func TestPINGsAreAnsweredOnAPlainPortOfAFullQueue(t *testing.T) {
	r := start(t, testkit.Options{})
	r.create(durable())
	outages["full"].begin(r)
	heartbeats, outwait := r.heartbeats(time.Second)
	push := r.flood(r.route("plain").in, append(heartbeats, "topic=k", "size=10000")...)
	r.awaitOutput(push.Process, "blocked")
	outwait()
	push.end()
	outages["full"].end(r)
	r.wantNumbers(r.subscribe(client.FromStart), push.count())
	r.wantConnected(push.Process)
}

func TestPINGsAreAnsweredWhileARequestWaits(t *testing.T) {
	r := start(t, testkit.Options{Hosts: 2, SeparateGCM: true, Processes: true})
	r.create(durable())
	gateway := r.Node(1).GatewayAddr()
	r.wantOutput(r.spawn("ask", gateway, "requests=q/k|x"), "0\n")
	r.Node(0).Freeze()
	heartbeats, outwait := r.heartbeats(time.Second)
	frequent, _ := r.heartbeats(time.Second / 2)
	req := r.spawn("ask", gateway, append(heartbeats, "requests=q/k|x")...)
	dealer := r.spawn("ask", gateway, append(heartbeats, "kind=DEALER", "requests=PUB|tag|q/k|x")...)
	create := r.documents(map[string]any{"CMD": 2003, "QName": "other", "Host": r.Node(0).Name()})
	admin := r.spawn("command", r.AdminAddr(), append(frequent, create)...)
	outwait()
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
