package gateway_test

import (
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestPushLosesNothingWhileTheQueueScales(t *testing.T) {
	simulate(t, 2, func(t *testing.T, r rig) {
		r.transient("q")
		sub, push := r.dial(zmtp.Sub), r.dial(zmtp.Push)
		sub.subscribe("q/")
		r.awaitLog(attached, 1)
		const each = 5000
		steps := []func() error{
			func() error { return r.Client().AddExchange(t.Context(), "q", r.node.Name()) },
			func() error { return r.Client().RemoveExchange(t.Context(), "q", 1) },
			func() error { return nil },
		}
		for i, step := range steps {
			for n := range each {
				push.send("q/a/b", strconv.Itoa(i*each+n))
			}
			r.must(step())
		}
		for n := range len(steps) * each {
			sub.expect("q/a/b", strconv.Itoa(n))
		}
		for _, direction := range []string{"in", "out"} { // A message is counted after it is passed on.
			r.awaitMetric(`roq_gateway_messages_total{direction="`+direction+`"}`, 3*each)
		}
	})
}

func TestUndeliverableMessagesAreCountedAndTheConnectionCarriesOn(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.transient("q")
		sub, pub := r.dial(zmtp.Sub), r.dial(zmtp.Pub)
		sub.subscribe("q/")
		r.awaitLog(attached, 1)
		pub.expect("\x01")
		for range 1000 {
			pub.send("nowhere/k", "x")
		}
		pub.send("no slash", "x")
		pub.send("bad name/k", "x")
		pub.send("q/k")
		pub.send(make([]string, 40)...)
		pub.send("q/k", strings.Repeat("x", maxMessage+1))
		pub.send("q/k", strings.Repeat("x", 3*maxMessage))
		pub.send("q/k", "good")
		sub.expect("q/k", "good")
		for reason, want := range map[string]float64{"no_queue": 1000, "malformed": 4, "too_large": 2, "given_up": 0} {
			if got := r.metric(`roq_gateway_undeliverable_total{reason="` + reason + `"}`); got != want {
				t.Errorf("%s: %v, want %v", reason, got, want)
			}
		}
		r.awaitLog("could not deliver", 1)
	})
}

func TestRequestsAreAnswered(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		req := r.dial(zmtp.Req)
		req.send("", "q/k", "x")
		req.expect("", "1101", "*does not exist")
		req.send("", "q/k")
		req.expect("", "1101", "*two frames")
		req.send("", "q/k", strings.Repeat("x", 3*maxMessage))
		req.expect("", "1101", "*too large")
		for range 2 { // the second queue of this name needs a new publisher
			r.durable("q")
			testkit.Eventually(t, "a request is confirmed", func() bool {
				req.send("", "q/k", "")
				return req.receive()[1] == "0"
			})
			dealer := r.dial(zmtp.Dealer)
			dealer.send("REPLAY", "q/", "start")
			dealer.expect("READY")
			dealer.expect("MSG", "q/k", "", "*/")
			r.must(r.Client().RemoveQueue(t.Context(), "q"))
		}
	})
}

func TestShutdownFlushesWhatPushersHaveSent(t *testing.T) {
	simulate(t, 2, func(t *testing.T, r rig) {
		r.durable("q")
		r.publish("q/first")
		push := r.dial(zmtp.Push)
		push.send("q/k", "opens")
		testkit.Eventually(t, "the socket is served", func() bool { return r.metric(`roq_gateway_messages_total{direction="in"}`) == 2 })
		var stopping sync.WaitGroup
		defer stopping.Wait()
		stopping.Go(r.node.Stop)
		if _, err := push.conn.Receive(maxMessage); err != io.EOF { //nolint:errorlint // a reset would be wrong
			t.Fatalf("got %v, want the end of the stream", err)
		}
		const late = 10000
		for n := range late {
			push.send("q/late", strconv.Itoa(n))
		}
		r.must(push.conn.EndWrites(t.Context()))
		stopping.Wait()

		sub, err := r.Client().SubscribeWith(t.Context(), client.SubscriberConfig{Queue: "q", Prefixes: []string{"late"}, From: client.FromStart})
		r.must(err)
		n := 0
		for m, err := range sub.Messages(t.Context()) {
			if err != nil || string(m.Payload) != strconv.Itoa(n) {
				t.Fatalf("message %d is %q, %v", n, m.Payload, err)
			}
			n++
			if n == late {
				break
			}
		}
	})
}

func TestAFullPublisherStopsTheReading(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.durable("q")
		const sent, size, buffered = 128, maxMessage / 2, 8
		push, payload := r.dial(zmtp.Push), strings.Repeat("x", size)
		taken := func() float64 { return r.metric(`roq_gateway_messages_total{direction="in"}`) - 1 }
		push.send("q/first", "")
		testkit.Eventually(t, "the queue is open", func() bool { return taken() == 0 })
		r.must(r.Client().StopQueue(t.Context(), "q"))
		for range sent {
			push.send("q/k", payload)
		}
		testkit.Eventually(t, "the buffer is full", func() bool { return taken() >= buffered })
		if n, waiting := taken(), push.conn.Pending(); n > sent/2 || waiting == 0 {
			t.Fatalf("the gateway took %v messages, and %d bytes wait at the sender", n, waiting)
		}
		r.must(r.Client().StartQueue(t.Context(), "q"))
		testkit.Eventually(t, "all are taken", func() bool { return taken() == sent })
		r.publish("q/last")
		if n := r.metric(`roq_gateway_undeliverable_total{reason="given_up"}`); n != 0 {
			t.Errorf("%v messages were given up", n)
		}
	})
}

func TestRefusedMessagesAreNeverConfirmed(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.durable("q")
		r.node.Stop()
		r.node.Configure(func(o *settings.Options) { o.DiskReserve = 1 << 60 })
		r.node.Launch() // it never becomes ready
		d := r.dial(zmtp.Dealer)
		const sent = 2000
		for n := range sent {
			d.send("PUB", strconv.Itoa(n), "q/k", "x")
		}
		for n := range sent {
			d.expect("FAILED", strconv.Itoa(n), "*refused")
		}
		testkit.Eventually(t, "all are counted", func() bool {
			return r.metric(`roq_gateway_undeliverable_total{reason="given_up"}`) == sent
		})
	})
}

func TestAPushOnAFullQueueIsHeldAndLosesNothing(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		storage := client.Storage{Replicas: 1, MaxBytes: 64 << 10, WhenFull: client.RefuseNew}
		r.must(r.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &storage}))
		push, payload := r.dial(zmtp.Push), strings.Repeat("x", 70<<10)
		const sent = 3
		for n := range sent {
			push.send("q/"+strconv.Itoa(n), payload)
			time.Sleep(time.Second)
		}
		time.Sleep(2 * time.Minute) // This is longer than the delivery timeout.
		if n := strings.Count(r.node.Log(), "closed a connection"); n > 0 {
			t.Errorf("%d closed connections were logged", n)
		}
		r.must(r.Client().SetStorage(t.Context(), "q", client.Storage{MaxBytes: 1 << 20}))
		d := r.dial(zmtp.Dealer)
		d.send("REPLAY", "q/", "start")
		d.expect("READY")
		for n := range sent {
			d.expect("MSG", "q/"+strconv.Itoa(n), payload, "*")
		}
	})
}
