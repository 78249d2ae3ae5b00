package gateway_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func (r rig) setRights(user string, publish, subscribe []string) {
	r.t.Helper()
	r.must(r.Client().SetUser(r.t.Context(), user, client.Rights{Publish: publish, Subscribe: subscribe}))
	synctest.Wait() // Each connection follows the change in a goroutine of its own.
}

func TestAPublishingSocketFollowsItsRights(t *testing.T) {
	simulateSecured(t, func(t *testing.T, admin rig) {
		admin.durable("a")
		admin.durable("b")
		req := admin.as(admin.AddUser("ann", client.Rights{Publish: []string{"a"}})).dial(zmtp.Req)
		publishesOnly := func(allowed, refused string) {
			t.Helper()
			for range 2 { // The last message's queue, and the refusal, are cached.
				req.send("", refused+"/k", "x")
				req.expect("", "1101", "*lacks the right to publish")
				req.send("", allowed+"/k", "x")
				req.expect("", "0")
			}
		}
		publishesOnly("a", "b")
		admin.setRights("ann", []string{"b"}, nil)
		publishesOnly("b", "a")
	})
}

func TestASubscribingSocketFollowsItsRights(t *testing.T) {
	simulateSecured(t, func(_ *testing.T, admin rig) {
		for _, queue := range []string{"kept", "lost", "gained"} {
			admin.transient(queue)
		}
		sub := admin.as(admin.AddUser("ann", client.Rights{Subscribe: []string{"kept", "lost"}})).dial(zmtp.Sub)
		for _, topic := range []string{"gained/", "kept/", "lost/a", "lost/b"} {
			sub.subscribe(topic)
		}
		admin.awaitLog(attached, 2)
		admin.publish("gained/early", "lost/a")
		sub.expectTopics("lost/a")

		admin.setRights("ann", nil, []string{"kept", "gained"})
		admin.awaitLog(attached, 3)
		admin.publish("lost/a", "lost/b", "gained/late")
		sub.expectTopics("gained/late")
		admin.publish("kept/a")
		sub.expectTopics("kept/a")
	})
}

func TestAWorkerOrReplayEndsWithItsRight(t *testing.T) {
	simulateSecured(t, func(t *testing.T, admin rig) {
		admin.durable("kept")
		admin.durable("lost")
		ann := admin.as(admin.AddUser("ann", client.Rights{Subscribe: []string{"*"}}))
		replay := ann.dial(zmtp.Dealer)
		replay.send("REPLAY", "lost/", "start")
		replay.expect("READY")
		ending, staying := []socket{replay, ann.work("lost/g")}, ann.work("kept/g")

		admin.setRights("ann", nil, []string{"kept"})
		admin.publish("lost/k", "kept/k")
		staying.job("kept/k", 1)
		for _, s := range ending {
			s.conn.SetReadDeadline(time.Now().Add(30 * time.Second))
			if got, err := s.conn.Receive(maxMessage); !zmtp.IsHangUp(err) {
				t.Errorf("a socket without the right gets %q, %v; want it closed", got, err)
			}
		}
	})
}
