package gateway_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// fill stores the payloads first to last in queue d, under the keys k0 to k6 in turn.
func (r rig) fill(first, last int) {
	r.t.Helper()
	p, err := r.Client().Publisher(r.t.Context(), "d")
	r.must(err)
	for i := first; i <= last; i++ {
		r.must(p.Publish(r.t.Context(), fmt.Appendf(nil, "k%d", i%7), []byte(strconv.Itoa(i))))
	}
	r.must(p.Close())
}

// named opens a new link, and reads queue d under the name n.
func (r rig) named(resume string) socket {
	r.t.Helper()
	s := r.hello()
	s.send("SUBSCRIBE", "s", `{"queue":"d","name":"n","from":"start","resume":"`+resume+`"}`)
	s.expect("OK", "s", `*"durable":true`)
	return s
}

// expectRun checks the next payloads, and returns the position after each, by payload.
func (s socket) expectRun(first, last int) map[int]string {
	s.t.Helper()
	positions := map[int]string{}
	for i := first; i <= last; i++ {
		positions[i] = s.field(s.expect("MSG", "s", "*", strconv.Itoa(i), "*")[4], "position")
	}
	return positions
}

func (s socket) expectSilence() {
	s.t.Helper()
	time.Sleep(3 * time.Second)
	s.send("PING")
	s.expect("PONG")
}

func (s socket) closeAfter(handled int) {
	s.t.Helper()
	s.send("HANDLED", "s", strconv.Itoa(handled))
	s.send("UNSUBSCRIBE", "s")
	s.expect("CLOSED", "s")
}

func (r rig) awaitLag(want int64) {
	r.t.Helper()
	testkit.Eventually(r.t, fmt.Sprint("the lag is ", want), func() bool {
		all, err := r.Client().Subscribers(r.t.Context(), "d")
		return err == nil && all[0].Lag == want
	})
}

func TestASubscriptionKeepsToItsWindowAndResumes(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.durable("d")
		r.fill(1, 1100)
		s := r.hello()
		s.send("SUBSCRIBE", "s", `{"queue":"d","from":"start","until_end":true}`)
		s.expect("OK", "s", `*"position"`)
		positions := s.expectRun(1, 1024)
		s.expectSilence()
		s.send("HANDLED", "s", "10")
		s.expectRun(1025, 1034)
		s.expectSilence()
		s.send("HANDLED", "s", "1034")
		s.expectRun(1035, 1100)
		s.expect("END", "s")
		s.send("HANDLED", "s", "1101")
		s.expectFailure("s", "malformed")

		s.send("SUBSCRIBE", "s", `{"queue":"d","from":"start","resume":"`+positions[1000]+`"}`)
		s.expect("OK", "s", "*")
		s.expectRun(1001, 1100)
		s.send("HANDLED", "s", "100")
		large, p := strings.Repeat("x", maxMessage), r.hello()
		p.send("SEND", "d/a", large)
		p.send("SEND", "d/b", large)
		p.receipts(2)
		s.expect("MSG", "s", "a", large, "*")
		s.expectSilence()
		s.send("HANDLED", "s", "101")
		s.expect("MSG", "s", "b", large, "*")
		r.must(r.Client().RemoveQueue(r.t.Context(), "d"))
		s.send("HANDLED", "s", "102")
		frames := s.receive()
		if frames[0] == "GAP" {
			frames = s.receive()
		}
		if !strings.Contains(frames[2], `"no-queue"`) {
			r.t.Fatalf("got %q after the queue was removed", frames)
		}
	})
}

func TestANameStoresOnlyWhatWasHandled(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.durable("d")
		r.fill(1, 20)
		s := r.named("")
		s.expectRun(1, 20)
		s.expectSilence()
		r.awaitLag(20)
		s.send("COMMIT", "c", `{"subscription":"s","count":5}`)
		s.expect("OK", "c", "{}")
		r.node.Kill()
		r.node.Start()
		s = r.named("")
		s.expectRun(6, 20)
		s.closeAfter(2)

		// Once its last message is handled, a name passes those that it did not select.
		s.send("SUBSCRIBE", "s", `{"queue":"d","name":"n","prefixes":["k1"],"until_end":true}`)
		s.expect("OK", "s", "*")
		s.expectRun(8, 8)
		s.expectRun(15, 15)
		s.expect("END", "s")
		s.send("HANDLED", "s", "1")
		r.awaitLag(12)
		s.closeAfter(2)
		r.awaitLag(0)
	})
}

func TestResumingHonoursAStandbyARewindAndARemoval(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.durable("d")
		r.fill(1, 20)
		first := r.named("")
		positions := first.expectRun(1, 20)
		standby := r.hello()
		standby.send("SUBSCRIBE", "s", `{"queue":"d","name":"n"}`)
		standby.expect("OK", "s", `*"standby":true`)
		first.conn.Close()
		standby.expectRun(1, 20)
		standby.closeAfter(10)

		for resume, next := range map[int]int{4: 11, 10: 11} {
			s := r.named(positions[resume])
			s.expectRun(next, 20)
			s.closeAfter(0)
		}
		s := r.named(positions[12])
		s.expectRun(13, 20)
		r.must(r.Client().RewindSubscriber(t.Context(), "d", "n", client.FromStart))
		s.expectFailure("s", "displaced")
		s = r.named(positions[12])
		positions = s.expectRun(1, 20)
		s.conn.Close()
		s = r.named(positions[3])
		s.expectRun(4, 20)

		r.must(r.Client().RemoveSubscriber(t.Context(), "d", "n"))
		s.expectFailure("s", "no-subscriber")
		for range 2 { // The second time, another has created the name anew.
			s.send("SUBSCRIBE", "s", `{"queue":"d","name":"n","resume":"`+positions[3]+`"}`)
			s.expectFailure("s", "no-subscriber")
			r.named("")
		}
	})
}

// Each link says nothing of what it has handled, so all depends on its successor's resume.
func TestANamedSubscriptionRepeatsNothingThroughRestartsAndDroppedPackets(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r rig) {
		r.must(r.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "d", Keyed: &client.Keyed{}}))
		const total = 350
		r.fill(1, 100)
		r.must(r.Client().AddExchange(t.Context(), "d", ""))
		r.fill(101, total)
		seen, lastOfKey, resume := map[int]bool{}, map[string]int{}, ""
		read := func(host, count int) {
			r.node = r.Node(host)
			s := r.helloWith(`{"version":1}`)
			s.send("SUBSCRIBE", "s", `{"queue":"d","name":"n","from":"start","resume":"`+resume+`"}`)
			s.expect("OK", "s", "*")
			for range count {
				frames := s.expect("MSG", "s", "*", "*", "*")
				n, _ := strconv.Atoi(frames[3])
				if seen[n] || n < lastOfKey[frames[2]] {
					t.Fatalf("message %d came again, or out of order", n)
				}
				seen[n], lastOfKey[frames[2]], resume = true, n, s.field(frames[4], "position")
			}
		}
		for host := range 3 {
			read(host, 70)
			r.node.Stop()
			r.node.Start()
		}
		read(0, 70)
		r.Network().SetDown(r.ClientAddr(), true)
		time.Sleep(140 * time.Second)
		r.Network().SetDown(r.ClientAddr(), false)
		read(1, 70)
	})
}

func TestANamedSubscriptionRepeatsNothingWhenItsQueueChangesLeader(t *testing.T) {
	simulate(t, 4, func(t *testing.T, r rig) {
		r.must(r.Client().DrainHost(t.Context(), r.node.Name()))
		r.must(r.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "d", Storage: &client.Storage{Replicas: 3}}))
		s, next, resume := r.named(""), 1, ""
		for host := range 3 {
			r.Node(host).Kill()
			time.Sleep(10 * time.Second)
			r.Node(host).Start()
			r.fill(next, next+9)
			for last := next + 9; next <= last; {
				switch frames := s.receive(); {
				case frames[0] == "FAILED" && strings.Contains(frames[2], `"displaced"`):
					s = r.named(resume)
				case frames[0] == "MSG" && frames[3] == strconv.Itoa(next):
					next, resume = next+1, s.field(frames[4], "position")
				default:
					t.Fatalf("got %q, want message %d", frames, next)
				}
			}
		}
	})
}

func TestAProgramThatStallsOnATransientQueueGetsAnExactGap(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.transient("t")
		s := r.hello()
		s.send("SUBSCRIBE", "s", `{"queue":"t"}`)
		s.expect("OK", "s", "*")
		p, err := r.Client().Publisher(t.Context(), "t")
		r.must(err)
		const total = 100
		for range total {
			r.must(p.Publish(t.Context(), nil, make([]byte, 200<<10)))
		}
		r.must(p.Close())
		var got, dropped int
		for handled := 1; got+dropped < total; handled++ {
			if frames := s.receive(); frames[0] == "GAP" {
				n, _ := strconv.Atoi(s.field(frames[2], "dropped"))
				dropped += n
			} else {
				got++
			}
			s.send("HANDLED", "s", strconv.Itoa(handled))
		}
		if dropped == 0 || got+dropped != total {
			t.Fatalf("got %d messages and gaps of %d, of %d", got, dropped, total)
		}
	})
}

func TestAStandbyCommitsItsResumeOnlyOnceThatIsStored(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.durable("d")
		r.fill(1, 20)
		old := r.named("")
		positions := old.expectRun(1, 20)
		old.send("HANDLED", "s", "5")
		passed := r.named(positions[3])
		passed.send("COMMIT", "c", `{"subscription":"s"}`)
		passed.expect("OK", "c", "{}")
		passed.closeAfter(0)

		s := r.named(positions[20])
		s.send("COMMIT", "c", `{"subscription":"s"}`)
		s.expectSilence()
		old.conn.Close()
		s.expect("OK", "c", "{}")
		s.closeAfter(0)
		r.awaitLag(0)
	})
}
