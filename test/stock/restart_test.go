package stock_test

import (
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// lossIn has a PUSH flood a new queue q while step runs so many times, and returns how many messages were lost.
func (r rig) lossIn(routeName string, rounds int, step func(rig), settings ...string) (lost int) {
	r.t.Helper()
	r.create(durable())
	way := r.route(routeName)
	push := r.flood(way.in, append(settings, set("topic", way.topic+"k"))...)
	for range rounds {
		sub, flowing := r.subscribe(nil), 0
		r.readUntil(sub, func(int) bool { flowing++; return flowing == 2000 })
		r.must(sub.Close())
		step(r)
	}
	push.end()
	sub, sent, next := r.subscribe(client.FromStart), push.count(), 0
	r.readUntil(sub, func(number int) bool {
		if number < next {
			r.t.Fatalf("message %d came after %d", number, next-1)
		}
		if number > next {
			r.t.Logf("message %d came after %d", number, next-1)
		}
		lost += number - next
		next = number + 1
		return next == sent
	})
	r.must(sub.Close())
	r.must(r.Client().RemoveQueue(r.t.Context(), "q"))
	return lost
}

// The floods take all the processors, so they end before the other tests, whose sockets have timeouts, begin.
func TestAGracefulStopCutsAFullRatePUSHBetweenMessages(t *testing.T) {
	// An untimed end loses a message in every third round. A timed one can still meet a sender's
	// thread at the wrong moment, about once in 100 rounds on an overloaded machine, and is then logged.
	// So batches of rounds go on until the loss so far tells the two apart. An untimed end would pass a
	// case once in 20 runs, and a timed one would fail it less than once in a million.
	const rounds = 8
	allowedLoss := []int{0, 1, 2, 4, 5, 7, 9, 10}
	restart := func(r rig) { r.Node(0).Stop(); r.Node(0).Start() }
	stopQueue := func(r rig) { outages["stopped"].begin(r); outages["stopped"].end(r) }
	floods := make(chan struct{}, 2) // More at a time would starve the senders, and make a cut unlucky more often.
	for name, test := range map[string]struct {
		route string
		curve bool
		step  func(rig)
	}{
		"gateway, restart":           {"gateway", false, restart},
		"gateway in CURVE, restart":  {"gateway", true, restart},
		"plain, restart":             {"plain", false, restart},
		"plain, stop and start of q": {"plain", false, stopQueue},
	} {
		t.Run(name, func(t *testing.T) {
			if test.curve && testkit.HasRaceDetector() {
				t.Skip("the race detector slows decryption until the sender outruns its socket, and then no cut is clean")
			}
			r := start(t, testkit.Options{Secure: test.curve})
			floods <- struct{}{}
			defer func() { <-floods }()
			settings := []string{"size=100"}
			if test.curve {
				settings = append(settings, set("credentials", r.AddUser("u", bsonproto.Rights{Publish: []string{"q"}}).Path))
			}
			lost := 0
			for _, allowed := range allowedLoss {
				lost += r.lossIn(test.route, rounds, test.step, settings...)
				if lost > 0 {
					r.awaitLog(0, "in the middle of a frame")
				}
				if lost <= allowed {
					return
				}
			}
			t.Errorf("%d messages were lost in %d rounds", lost, rounds*len(allowedLoss))
		})
	}
}
