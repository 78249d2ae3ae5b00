package gateway_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestCallsAreAnsweredAsTheyEndUpToTheLimit(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{}, func(_ *testing.T, r rig) {
		const limit = 1024
		d := r.work("q/g", strconv.Itoa(limit))
		caller := r.dial(zmtp.Dealer)
		for n := range limit + 1 {
			caller.send("CALL", "tag"+strconv.Itoa(n), "q/k", strconv.Itoa(n))
		}
		caller.expect("NORESULT", "tag1024", "busy", "*1024 calls")
		var jobs [][]string
		for range limit {
			jobs = append(jobs, d.expect("JOB", "*", "q/k", "*", "1"))
		}
		last := jobs[limit-1]
		d.send("ACK", last[1], "result"+last[3])
		caller.expect("RESULT", "tag"+last[3], "result"+last[3])
		caller.send("", "CALL", "more", "q/k", "x")
		d.send("ACK", d.expect("JOB", "*", "q/k", "x", "1")[1])
		caller.expect("", "RESULT", "more", "")

		for _, job := range jobs[:limit-1] {
			d.send("ACK", job[1], "tag"+job[3])
		}
		for range limit - 1 {
			if got := caller.expect("RESULT", "*", "*"); got[1] != got[2] {
				r.t.Fatalf("got the result of another call: %q", got)
			}
		}
	})
}

func TestACallSaysWhyItHasNoResult(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{}, func(_ *testing.T, r rig) {
		r.group(client.GroupConfig{Name: "audit"})
		r.transient("t")
		d := r.dial(zmtp.Dealer)
		for _, c := range []struct{ args, reason, comment string }{
			{"q/k", "malformed", "CALL takes"},
			{"q x", "malformed", "no slash"},
			{"q/k x timeout=0", "malformed", "cannot be 0"},
			{"q/k x timeout=5s", "malformed", "milliseconds"},
			{"q/k x group=", "malformed", "bad option"},
			{"q/k x" + strings.Repeat(" x", 20), "malformed", "frames"},
			{"q/k x" + strings.Repeat("x", maxMessage) + " group=g", "too-large", "too large"},
			{"q/k " + strings.Repeat("x", 3*maxMessage), "too-large", "too large"},
			{"none/k x", "no-queue", "does not exist"},
			{"q/k x group=typo", "no-group", "typo"},
			{"q/k x", "several-groups", "audit"},
			{"t/k x", "no-worker", "worker"},
			{"q/k withdrawn timeout=500 group=g", "timeout", ""},
		} {
			d.send(append([]string{"CALL", "tag"}, strings.Split(c.args, " ")...)...)
			d.expect("NORESULT", "tag", c.reason, "*"+c.comment)
		}
		d.send("CALL", strings.Repeat("t", 256), "q/k", "x")
		d.expect("ERROR", "*at most 255")

		time.Sleep(time.Second)
		d.work("q/g") // One socket may both call and work.
		d.send("CALL", "tag", "q/k", "bad", "group=g")
		d.send("REJECT", d.expect("JOB", "*", "q/k", "bad", "1")[1], "no such customer")
		d.expect("NORESULT", "tag", "dead", "*no such customer")
	})
}

func TestWorkAndCallOnATransientQueue(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.transient("t")
		w, d := r.dial(zmtp.Dealer), r.dial(zmtp.Dealer)
		w.send("WORK", "t/g", "max-jobs=3")
		w.expect("READY")
		w.expect("VALUES")
		job := func(payload string) string {
			d.send("CALL", payload, "t/k", payload, "timeout=60000")
			return w.expect("JOB", "*", "t/k", payload, "1")[1]
		}
		w.send("RELEASE", job("a"))
		id := w.expect("JOB", "*", "t/k", "a", "1")[1]
		time.Sleep(20 * time.Second) // That is within the default ack timeout.
		w.send("ACK", id, "A")
		d.expect("RESULT", "a", "A")
		w.send("NACK", job("b"), "not today")
		d.expect("NORESULT", "b", "dead", "*not today")
		w.send("ACK", job("c"))
		d.expect("RESULT", "c", "")
		w.expect("STOPPED")
		d.send("CALL", "d", "t/k", "d")
		d.expect("NORESULT", "d", "no-worker", "*")
	})
}

func TestResultsWaitOnlyForASocketThatReads(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{}, func(t *testing.T, r rig) {
		const calls = 8 // Their results are twice --max-pending.
		w, d := r.work("q/g"), r.dial(zmtp.Dealer)
		large := strings.Repeat("x", maxMessage)
		for _, pause := range []time.Duration{5 * time.Second, 40 * time.Second} {
			for range calls {
				d.send("CALL", "tag", "q/k", "x")
				w.send("ACK", w.expect("JOB", "*", "q/k", "x", "1")[1], large)
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(pause)
			dropped := 0
			for range calls {
				if got := d.receive(); got[0] == "NORESULT" && strings.Contains(got[3], "does not read") {
					dropped++
				} else if got[0] != "RESULT" || got[2] != large {
					t.Fatalf("got %.100q", got)
				}
			}
			if stalled := pause > 12*time.Second; stalled != (dropped > 0) {
				t.Errorf("after a pause of %v, %d results are dropped", pause, dropped)
			}
		}
	})
}

func TestAShutdownAnswersEveryCall(t *testing.T) {
	simulateGroup(t, 2, client.GroupConfig{}, func(_ *testing.T, r rig) {
		w, d := r.work("q/g"), r.dial(zmtp.Dealer)
		d.send("CALL", "running", "q/k", "a")
		running := w.expect("JOB", "*", "q/k", "a", "1")[1]
		d.send("CALL", "waiting", "q/k", "b")
		time.Sleep(time.Second)
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			r.node.Stop()
		}()
		defer func() { <-stopped }()
		time.Sleep(time.Second)
		d.send("CALL", "late", "q/k", "c")
		d.expect("NORESULT", "late", "unavailable", "*send it again")
		w.send("ACK", running, "A")
		d.expect("RESULT", "running", "A")
		d.expect("NORESULT", "waiting", "unavailable", "*may still run")
		d.expectEnd()
	})
}

func TestAShutdownIsNamedToThoseWhoWaitForAQueue(t *testing.T) {
	simulate(t, 2, func(_ *testing.T, r rig) {
		library, req := r.hello(), r.dial(zmtp.Req)
		r.must(r.Client().CreateQueue(r.t.Context(),
			client.QueueConfig{Name: "k", Host: r.Node(0).Name(), Storage: &client.Storage{Replicas: 1}, Keyed: &client.Keyed{KeepLast: true}}))
		library.send("GET", "g", "k/a")
		library.expectFailure("g", "no-message")
		r.durable("q")
		r.Node(0).Freeze()
		defer r.Node(0).Thaw()
		library.send("GET", "g", "k/a")
		req.send("", "q/k", "x")
		time.Sleep(time.Second)
		r.node.Stop()
		req.expect("", "1101", "*the gateway is shutting down")
		library.expect("FAILED", "g", "*the gateway has shut down")
	})
}
