package main

import (
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	idleQueue  = "q"
	idleTarget = 32 // kB of RSS for each connection
	inTheClear = false
	overTLS    = true
)

// An opener opens n connections to idleQueue, and has each carry a message.
type opener func(r *rig, pub *client.Publisher, n int)

// idle returns the case that measures what connections cost once they are quiet. Only without TLS is there a target.
func idle(open opener, secure bool) func(*rig, int) {
	return func(r *rig, n int) {
		target := float64(idleTarget)
		if secure {
			target = 0
		}
		r.start(1, secure)
		r.createQueue(client.QueueConfig{Name: idleQueue})
		pub := r.publisher(idleQueue)
		before := r.usage(r.host)
		open(r, pub, n)
		spent := r.host.Process().CPUTime()
		r.sleep(2 * time.Second) // The last reports are still on their way.
		cpu := r.cpuPercents(4*time.Second, r.host)[0]
		after := r.usage(r.host)
		each := func(total float64) float64 { return total / float64(n) }
		r.report(
			figure{name: "RSS", value: each(after.rss-before.rss) / 1e3, unit: "kB each", limit: target, perUnit: true},
			figure{name: "live heap", value: each(after.heap-before.heap) / 1e3, unit: "kB each"},
			figure{name: "stacks", value: each(after.stacks-before.stacks) / 1e3, unit: "kB each"},
			figure{name: "goroutines", value: each(after.goroutines - before.goroutines), unit: "each"},
			figure{name: "CPU to connect and carry one", value: each(float64(spent.Microseconds())), unit: "µs each", perUnit: true},
			figure{name: "CPU when idle", value: cpu, unit: "% of a core"})
		if added := after.connections - before.connections; added < float64(n) {
			r.Fatalf("only %v of the connections are open", added)
		}
	}
}

// keyOf returns a key that is not a prefix of any other.
func keyOf(i int) string { return fmt.Sprintf("%d.", i) }

// subSockets opens SUB sockets, each with a key of its own.
func subSockets(find func(*rig, string) route) opener {
	return func(r *rig, pub *client.Publisher, n int) {
		via, sockets := find(r, idleQueue), make([]*zmtp.Conn, n)
		for i := range sockets {
			sockets[i] = r.socket(via.back, zmtp.Sub)
			r.subscribe(sockets[i], via.topicPrefix+keyOf(i))
		}
		for i, c := range sockets {
			r.awaitAttached(c, pub, keyOf(i))
		}
	}
}

func pushSockets(find func(*rig, string) route) opener {
	return func(r *rig, _ *client.Publisher, n int) {
		via, sub := find(r, idleQueue), r.subscriber(idleQueue)
		for i := range n {
			r.Must(r.socket(via.front, zmtp.Push).Send([]byte(via.topicPrefix+keyOf(i)), numbered(i, smallMessage)))
			r.expectAtSubscriber(sub, i, i+1)
		}
	}
}

// goSubscribers opens half as many subscribers, since each is connected to the Monitor too.
func goSubscribers(r *rig, pub *client.Publisher, n int) {
	for i := range (n + 1) / 2 {
		sub := r.subscriber(idleQueue, keyOf(i))
		r.Must(pub.Publish(r.Context(), []byte(keyOf(i)), numbered(i, smallMessage)))
		r.expectAtSubscriber(sub, i, i+1)
	}
}
