package gateway_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestPrefixesAreASetAndDeliverOnce(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.transient("q")
		r.transient("other")
		sub := r.dial(zmtp.Sub)
		for _, topic := range []string{"q/a", "q/ab", "q/b", "q/b", "q/c", "other/"} {
			sub.subscribe(topic)
		}
		r.awaitLog(attached, 2)
		r.publish("q/abc", "q/d", "q/c")
		sub.expectTopics("q/abc", "q/c")
		r.publish("other/x")
		sub.expectTopics("other/x")

		sub.unsubscribe("q/a")
		sub.unsubscribe("q/b")
		sub.unsubscribe("other/")
		sub.subscribe("q/d")
		sub.subscribe("q") // its warning shows that those before it have been read
		r.awaitLog("has no slash", 1)
		r.publish("other/x", "q/a", "q/ab", "q/b", "q/d")
		sub.expectTopics("q/ab", "q/d")
	})
}

func TestQueuesThatComeLaterArePickedUp(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.durable("stopped")
		r.publish("stopped/old")
		time.Sleep(time.Second) // Simulated time does not pass by itself.
		r.must(r.Client().StopQueue(t.Context(), "stopped"))
		sub := r.dial(zmtp.Sub)
		sub.subscribe("q/")
		sub.subscribe("stopped/")
		r.awaitLog("waits for its queue", 2)
		direct := func(queue, key string) {
			pub, err := r.Client().Publisher(t.Context(), queue)
			r.must(err)
			r.must(pub.Publish(t.Context(), []byte(key), []byte(queue+"/"+key)))
			r.must(pub.Close())
			sub.expectTopics(queue + "/" + key)
		}
		for _, key := range []string{"created", "recreated"} {
			r.durable("q")
			direct("q", key)
			r.must(r.Client().RemoveQueue(t.Context(), "q"))
		}
		r.must(r.Client().StartQueue(t.Context(), "stopped"))
		direct("stopped", "new")
	})
}

func TestASocketThatStopsReadingHasCountedGaps(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.transient("q")
		sub, req := r.dial(zmtp.Sub), r.dial(zmtp.Req)
		sub.subscribe("q/")
		r.awaitLog(attached, 1)
		const sent = 400
		payload := strings.Repeat("x", maxMessage/4)
		for range sent {
			req.send("", "q/k", payload)
			req.expect("", "0")
		}
		received := make(chan struct{}, sent)
		go func() { // until the socket is closed
			defer close(received)
			for {
				if _, err := sub.conn.Receive(maxMessage); err != nil {
					return
				}
				received <- struct{}{}
			}
		}()
		testkit.Eventually(t, "each message is received or counted", func() bool {
			dropped := int(r.metric("roq_gateway_dropped_total"))
			return dropped > 0 && dropped+len(received) == sent
		})
	})
}

func TestSocketsShareOneSubscription(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.transient("q")
		a, b, all := r.dial(zmtp.Sub), r.dial(zmtp.Sub), r.dial(zmtp.Sub)
		a.subscribe("q/a")
		b.subscribe("q/b")
		all.subscribe("q/")
		r.awaitLog(attached, 3)
		r.publish("q/a1", "q/b1", "q/c1")
		a.expectTopics("q/a1")
		b.expectTopics("q/b1")
		all.expectTopics("q/a1", "q/b1", "q/c1")
		r.awaitSubscribers(1)

		a.conn.Close()
		all.conn.Close()
		r.publish("q/a2", "q/b2")
		b.expectTopics("q/b2")
		b.conn.Close()
		r.awaitSubscribers(0)
	})
}

func (r rig) awaitSubscribers(want int) {
	r.t.Helper()
	testkit.Eventually(r.t, fmt.Sprint("the Exchange has subscribers: ", want), func() bool {
		stats, err := r.Client().Stats(r.t.Context(), "q")
		return err == nil && len(stats.Exchanges) == 1 && stats.Exchanges[0].Subscribers == want
	})
}

func TestAStoppedSocketCostsTheOthersNothing(t *testing.T) {
	for _, kind := range []string{"transient", "durable"} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, 1, func(t *testing.T, r rig) {
				map[string]func(string){"transient": r.transient, "durable": r.durable}[kind]("q")
				stopped, healthy, req := r.dial(zmtp.Sub), r.dial(zmtp.Sub), r.dial(zmtp.Req)
				stopped.subscribe("q/")
				healthy.subscribe("q/")
				r.awaitLog(attached, 2)
				const sent = 100
				payload := strings.Repeat("x", maxMessage/4)
				for i := range sent {
					req.send("", fmt.Sprint("q/", i), payload)
					req.expect("", "0")
					healthy.expect(fmt.Sprint("q/", i), payload)
				}
				if dropped := r.metric("roq_gateway_dropped_total"); (dropped > 0) != (kind == "transient") {
					t.Fatalf("%v messages were dropped", dropped)
				}
				if kind == "durable" {
					r.awaitSubscribers(1) // Nothing is read for a socket that does not read.
					for i := range sent {
						stopped.expect(fmt.Sprint("q/", i), payload)
					}
					r.awaitSubscribers(2)
				}
			})
		})
	}
}

func TestASocketThatLagsWhileTheGCMIsDownCatchesUp(t *testing.T) {
	simulateWith(t, testkit.Options{Hosts: 1, SeparateGCM: true}, func(_ *testing.T, r rig) {
		r.durable("q")
		stopped, req := r.dial(zmtp.Sub), r.dial(zmtp.Req)
		stopped.subscribe("q/")
		r.awaitLog(attached, 1)
		const sent = 100
		payload := strings.Repeat("x", maxMessage/4)
		for i := range sent {
			req.send("", fmt.Sprint("q/", i), payload)
			req.expect("", "0")
			if i == 0 {
				r.GCMNode().Stop()
			}
		}
		for i := range sent {
			stopped.expect(fmt.Sprint("q/", i), payload)
		}
	})
}

func TestKPIsFollowTheMonitor(t *testing.T) {
	simulate(t, 2, func(t *testing.T, r rig) {
		sub := r.dial(zmtp.Sub)
		sub.subscribe("$kpi/q")
		r.transient("q")
		awaitKPI := func(host string) {
			var queue client.Queue
			testkit.Eventually(t, "the Monitor is on "+host, func() bool {
				var err error
				queue, err = r.Client().Queue(t.Context(), "q")
				return err == nil && queue.Host == host && queue.Monitor != ""
			})
			_, port, _ := strings.Cut(queue.Monitor, ":")
			testkit.Eventually(t, "its KPI arrives", func() bool {
				frames := sub.receive()
				var kpi bsonproto.QueueKPI
				r.must(bsonproto.Unmarshal([]byte(frames[1]), &kpi))
				return frames[0] == "$kpi/q" && kpi.Cmd == bsonproto.CmdQueueKPI && kpi.Queue == "q:"+port && kpi.Exchanges == "1"
			})
		}
		awaitKPI(r.Node(0).Name())
		r.must(r.Client().DrainHost(t.Context(), r.Node(0).Name()))
		awaitKPI(r.node.Name())
	})
}
