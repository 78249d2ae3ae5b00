package stock_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/testkit"
)

// smallBuffers lets a few megabytes fill a subscriber's buffer.
func smallBuffers(_ int, o *settings.Options) { o.MaxMessage, o.MaxPending = 1<<20, 4<<20 }

func TestASlowSUBSlowsATransientQueueAndMissesNothing(t *testing.T) {
	t.Parallel()
	for _, name := range routeNames {
		for pace, settings := range map[string][]string{"300 a second": {"rate=300", "slow=5"}, "a pause of 10 s": {"slow=10"}} {
			t.Run(name+", "+pace, func(t *testing.T) {
				r := start(t, testkit.Options{Configure: smallBuffers})
				r.create(nil)
				way := r.route(name)
				sub := r.spawn("read", way.out, append(settings, set("topic", way.topic), "count=8000")...)
				r.awaitSubscribers(1)
				push := r.spawn("push", way.in, set("topic", way.topic+"k"), "count=8000", "size=10000", "then=exit")
				r.wantOutput(sub, "received 8000\n")
				r.wantSent(push)
			})
		}
	}
}

func TestASlowReaderOfADurableQueueIsNeverCutOff(t *testing.T) {
	takesMinutes(t)
	r := start(t, testkit.Options{})
	r.create(durable())
	var readers []*testkit.Process
	for _, pace := range []string{"rate=3", "rate=0"} {
		for _, reader := range [][]string{{r.gateway(), "topic=q/"}, {r.gateway(), "topic=q/", "start=start"}, {r.route("plain").out, "topic="}} {
			readers = append(readers, r.spawn("read", reader[0], append(reader[1:], pace, "slow=180", "count=40000")...))
		}
	}
	r.awaitSubscribers(5) // The gateway's two SUBs share one.
	r.spawn("push", r.gateway(), "topic=q/k", "count=40000", "size=10000")
	r.letPass(180 * time.Second)
	for _, reader := range readers {
		r.wantOutput(reader, "received 40000\n")
	}
}

// stepClockBack leaves the log of q as it is when the wall clock has just stepped back an hour.
func (r rig) stepClockBack() {
	r.t.Helper()
	r.Node(0).Stop()
	manifests, err := filepath.Glob(filepath.Join(r.Node(0).Options().DataDir, "queues", "*", "*", "manifest"))
	r.must(err)
	l, err := commitlog.Open(filepath.Dir(manifests[0]), commitlog.Options{})
	r.must(err)
	last := l.Last()
	r.must(l.Append([]commitlog.Entry{{Index: last.Index + 1, Term: last.Term, Time: time.Now().Add(time.Hour).UnixMicro()}}))
	r.must(l.Close())
	r.Node(0).Start()
}

func TestANewSUBStartsAtAnOffsetAfterTheClockHasSteppedBack(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"running", "stopped", "down"} {
		t.Run(state, func(t *testing.T) {
			r := start(t, testkit.Options{Hosts: 2, SeparateGCM: true, Processes: true})
			r.create(durable())
			r.stepClockBack()
			r.publish("old", "old")
			switch state {
			case "stopped":
				r.must(r.Client().StopQueue(t.Context(), "q"))
			case "down":
				r.Node(0).Stop()
			}
			// The gateway takes subscriptions in order, so its complaint about the second shows that it has the first.
			sub := r.spawn("listen", r.Node(1).GatewayAddr(), "steps=+q/,+z")
			r.awaitLog(1, "has no slash")
			r.Node(1).Freeze() // So the messages are there before the gateway can attach.
			switch state {
			case "stopped":
				r.must(r.Client().StartQueue(t.Context(), "q"))
			case "down":
				r.Node(0).Start()
			}
			r.publish("new", "last")
			r.Node(1).Thaw()
			r.awaitOutput(sub, "q/last\n")
			if sub.Stdout() != "q/new\nq/last\n" {
				t.Error("want just what was published after the subscription")
			}
		})
	}
}
