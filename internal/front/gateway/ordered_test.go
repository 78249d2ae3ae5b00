package gateway_test

import (
	"testing"
	"time"

	"github.com/roq-go/roq/client"
)

// simulateOrderedGroup runs test with the keyed queue q, whose group g has the default ack timeout of 30 s.
func simulateOrderedGroup(t *testing.T, test func(*testing.T, rig, socket)) {
	t.Helper()
	simulate(t, 1, func(t *testing.T, r rig) {
		r.must(r.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Keyed: &client.Keyed{Parts: 1}}))
		test(t, r, r.work("q/g", "2", "ordered"))
	})
}

func TestAnOrderedJobDoesNotTimeOutBehindAnother(t *testing.T) {
	simulateOrderedGroup(t, func(_ *testing.T, r rig, d socket) {
		r.publish("q/a.1")
		first := d.job("q/a.1", 1)
		r.publish("q/a.2", "q/b.1", "q/b.2")
		second := d.job("q/b.1", 1)
		for range 9 {
			time.Sleep(10 * time.Second)
			d.send("EXTEND", first)
		}
		d.send("ACK", second)
		d.job("q/b.2", 1)
		d.send("ACK", first)
		d.job("q/a.2", 1)
	})
}

func TestAKeyStaysTakenWhenItsSocketLeaves(t *testing.T) {
	simulateOrderedGroup(t, func(t *testing.T, r rig, d socket) {
		r.publish("q/a.1", "q/a.2")
		d.job("q/a.1", 1)
		d.conn.Close()
		left := time.Now()
		next := r.work("q/g")
		id := next.job("q/a.1", 2)
		if held := time.Since(left); held < 5*time.Second {
			t.Errorf("the job went to another socket after %v", held)
		}
		next.send("ACK", id)
		next.job("q/a.2", 1)
	})
}

func TestAKeyGoesOnWithoutASilentSocket(t *testing.T) {
	simulateOrderedGroup(t, func(_ *testing.T, r rig, d socket) {
		r.publish("q/a.1", "q/a.2")
		d.job("q/a.1", 1)
		time.Sleep(time.Minute)
		d.send("ACK", d.job("q/a.1", 2))
		d.job("q/a.2", 1)
	})
}
