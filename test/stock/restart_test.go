package stock_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// flood has a PUSH send as fast as it can while step runs again and again. It returns how many were sent.
func (r rig) flood(way route, rounds int, step func(), settings ...string) (sent int) {
	r.t.Helper()
	cmd := r.command("push", way.in, append(settings, set("topic", way.topic+"k"))...)
	input, err := cmd.StdinPipe()
	r.must(err)
	push := testkit.Spawn(r.t, cmd)
	for range rounds {
		sub, flowing := r.subscribe(nil), 0
		r.readUntil(sub, func(int) bool { flowing++; return flowing == 2000 })
		r.must(sub.Close())
		step()
	}
	r.must(input.Close())
	r.awaitOutput(push, "sent ")
	_, count, _ := strings.Cut(push.Stdout(), "sent ")
	_, err = fmt.Sscan(count, &sent)
	r.must(err)
	return sent
}

// The floods take all the processors, so they end before the other tests, whose sockets have timeouts, begin.
func TestAGracefulStopCutsAFullRatePUSHBetweenMessages(t *testing.T) {
	// An untimed end loses a message in every third round. A timed one can still meet a sender's
	// thread at the wrong moment, about once in 100 rounds on an overloaded machine, and is then logged.
	const rounds, unlucky = 16, 2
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
			r.create(durable())
			floods <- struct{}{}
			defer func() { <-floods }()
			settings := []string{"size=100"}
			if test.curve {
				settings = append(settings, set("credentials", r.AddUser("u", bsonproto.Rights{Publish: []string{"q"}}).Path))
			}
			sent := r.flood(r.route(test.route), rounds, func() { test.step(r) }, settings...)
			next, lost := 0, 0
			r.readUntil(r.subscribe(client.FromStart), func(number int) bool {
				if number < next {
					t.Fatalf("message %d came after %d", number, next-1)
				}
				if number > next {
					t.Logf("message %d came after %d", number, next-1)
				}
				lost += number - next
				next = number + 1
				return next == sent
			})
			if lost > unlucky {
				t.Errorf("%d messages were lost in %d rounds", lost, rounds)
			}
			if lost > 0 {
				r.awaitLog(0, "in the middle of a frame")
			}
		})
	}
}
