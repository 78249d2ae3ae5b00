package sdk_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// doubt loses the receipts of two stored messages, of which one has an ID.
func doubt(s scene) {
	s.c.do("create_queue", s.q, with{"keyed": true, "replicas": 1})
	sub := s.c.call("subscribe", s.q).object()
	p := startProxy(s.t, s.gateway)
	c := s.connect(p.addr+","+s.gateway, nil)
	c.do("publish", s.q, "k", "before")
	p.dropAnswers.Store(true)
	publisher := c.publisher(s.q)
	publisher.do("send", "k", "plain")
	safe := publisher.call("send", "k", "safe", with{"id": "a"}).object()
	sub.yields("before", "plain", "safe")
	p.cut()

	s.check(safe.call("wait").message().Duplicate, "the message with an ID was not sent again")
	failures := publisher.call("flush").fails("DeliveryError").Failures
	s.check(fmt.Sprint(failures) == "[[plain unavailable true]]", "the failures are %v", failures)
	c.do("publish", s.q, "k", "after")
	s.stored().returns("[before plain safe after]")
	c.do("close")
}

func noHost(s scene) {
	s.createDurable()
	closed := fmt.Sprint("127.0.0.1:", testkit.NodeOptions(s.t).GatewayPort)
	failure := object{driver: s.driver}.call("connect", closed, with{"timeout": 0.5}).fails("Unavailable")
	s.check(strings.Contains(failure.Text, closed), "the error %q does not name the host", failure.Text)

	p := startProxy(s.t, s.gateway)
	c := s.connect(closed+","+p.addr, with{"timeout": 2, "link_timeout": 2})
	p.silence(true)
	s.check(!c.call("publish", s.q, "k", "unsent").fails("Unavailable").Doubt, "a message that was never sent is in doubt")
	c.do("close")

	failure = object{driver: s.driver}.call("connect", p.addr, with{"timeout": 0.5, "link_timeout": 1}).fails("Unavailable")
	s.check(strings.Contains(failure.Text, "port of a gateway"), "the error %q gives no hint for a port that never answers", failure.Text)
}

// hangUp meets a host that closes the connection in the handshake, as a busy one does. That is no refusal.
func hangUp(s scene) {
	s.createDurable()
	p := startProxy(s.t, testkit.FreeAddrs(s.t, 1)[0])
	object{driver: s.driver}.call("connect", p.addr, with{"timeout": 0.5}).fails("Unavailable")
}

// closeAfterLoss closes a subscription whose link has gone, with what it had to say of its progress.
func closeAfterLoss(s scene) {
	s.createDurable("a", "b", "c")
	p := startProxy(s.t, s.gateway)
	c := s.connect(p.addr+","+s.gateway, with{"link_timeout": 1})
	sub := c.call("subscribe", s.q, with{"name": "n", "start": "start"}).object()
	sub.yields("a")
	p.silence(true)
	sub.yields("b")
	sub.do("close")
	c.do("close")
	s.c.call("subscribe", s.q, with{"name": "n"}).object().yields("c")
}

func droppedPackets(s scene, linkTimeout float64, outage time.Duration) {
	s.createDurable(numbers(0, 10)...)
	p := startProxy(s.t, s.gateway)
	c := s.connect(p.addr, with{"link_timeout": linkTimeout})
	sub := c.call("subscribe", s.q, with{"name": "n", "start": "start"}).object()
	sub.yields(numbers(0, 5)...)
	p.silence(true)
	sub.yields(numbers(5, 10)...) // The gateway never hears that these were handled.
	s.publish(numbers(10, 20)...)
	next := sub.call("next")
	<-time.After(outage)
	p.silence(false)
	s.check(next.message().Payload == "10", "after the outage came %+v", next.message())
	sub.yields(numbers(11, 20)...)
	sub.do("close")
	c.do("close")
	s.publish("last")
	s.c.call("subscribe", s.q, with{"name": "n"}).object().yields("last")
}

func TestLongOutage(t *testing.T) {
	if os.Getenv("ROQ_TEST_LONG") != "1" {
		t.Skip("it takes minutes: set ROQ_TEST_LONG=1")
	}
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	for _, library := range libraries {
		t.Run(library, func(t *testing.T) {
			t.Parallel()
			d, gateway := startDriver(t, library), cluster.Node(0).GatewayAddr()
			droppedPackets(scene{d, d.connect(gateway, nil), library, gateway, cluster.Client()}, 10, 140*time.Second)
		})
	}
}

// Each library publishes, and reads under a name, while every host is restarted in turn.
func TestRollingRestart(t *testing.T) {
	t.Parallel()
	const perStep = 10
	cluster := testkit.Start(t, testkit.Options{Hosts: 3, GCMs: 3})
	var gateways []string
	for _, host := range cluster.Hosts() {
		gateways = append(gateways, host.GatewayAddr())
	}
	must(t, cluster.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Storage: &client.Storage{Replicas: 3}}))
	var clients, publishers, subs []object
	for _, library := range libraries {
		c := startDriver(t, library).connect(strings.Join(gateways, ","), nil)
		clients, publishers = append(clients, c), append(publishers, c.publisher("q"))
		subs = append(subs, c.call("subscribe", "q", with{"name": library, "prefix": library}).object())
	}

	sent, read := 0, 0
	// step leaves some messages unread, and during overlaps with their sending.
	step := func(during func()) {
		for _, payload := range numbers(sent, sent+perStep) {
			for i, p := range publishers {
				p.do("send", libraries[i], payload)
			}
		}
		sent += perStep
		during()
		for i, p := range publishers {
			p.do("flush")
			subs[i].yields(numbers(read, sent-3)...)
		}
		read = sent - 3
	}
	step(func() {})
	for _, host := range cluster.Hosts() {
		step(host.Stop)
		step(host.Start)
		testkit.Eventually(t, "the queue has healed", func() bool {
			q, err := cluster.Client().Queue(t.Context(), "q")
			return err == nil && q.Health == "ok"
		})
	}
	for i, c := range clients {
		subs[i].do("close")
		c.call("subscribe", "q", with{"name": libraries[i], "prefix": libraries[i], "until_end": true}).object().
			call("read_all").returns(numbers(read, sent))
	}
}
