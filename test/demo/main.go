// Command demo runs three local hosts, and shows a queue that grows under load, survives a drained
// host and shrinks again. It exits with 1 unless all that happens with every message in its place.
package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	queue          = "demo"
	hostCount      = 3
	producerLimit  = 4
	peakPublishers = producerLimit * hostCount
	cooldown       = 2 * time.Second
	// publisherGap is the pause after a publisher has come or gone, which lets the eye follow.
	publisherGap = 600 * time.Millisecond
	// stepGap lets the publishers spread, and be seen, before the next step.
	stepGap   = 4 * time.Second
	timeLimit = 50 * time.Second
)

func main() {
	testkit.Main("demo failed", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, fmt.Errorf("not done after %v", timeLimit))
		defer cancel()
		return testkit.Run(ctx, "", run)
	})
}

// demo is what is done to the queue, and what is expected in return.
type demo struct {
	*testkit.Scope
	client *client.Client
}

func run(s *testkit.Scope) {
	cluster := testkit.Start(s, testkit.Options{Hosts: hostCount})
	fmt.Printf("%d hosts are up. To look for yourself: roqctl --gcm %s stats %s\n", hostCount, cluster.GCM(), queue)
	d, v := demo{s, cluster.Client()}, &view{start: time.Now()}
	for _, host := range cluster.Hosts() {
		v.hosts = append(v.hosts, host.Name())
	}
	firstHost := v.hosts[1]
	d.createQueue(firstHost)
	l := d.newLoad()
	defer func() { fmt.Printf("\n%v\n", l.tally()) }()
	defer v.watch(d)()

	v.headline("%d publishers join, and the rule is at most %d per Exchange", peakPublishers, producerLimit)
	for range peakPublishers {
		l.join()
		d.sleep(publisherGap)
	}
	d.awaitExchanges(hostCount)

	v.headline("%s is drained, with the queue's Monitor on it", firstHost)
	d.drain(firstHost)
	d.awaitExchanges(hostCount)

	v.headline("all publishers but one leave")
	for range peakPublishers - 1 {
		l.leave()
		d.sleep(publisherGap)
	}
	d.awaitExchanges(1)
	l.finish()
	s.Must(l.tally().check())
}

func (d demo) createQueue(host string) {
	d.Must(d.client.CreateQueue(d.Context(), client.QueueConfig{Name: queue, Host: host, NoPlainPorts: true}))
	// If the queue stayed, each host that stops would first hand it to another.
	d.Defer(func() error { return d.client.RemoveQueue(context.Background(), queue) })
	d.Must(d.client.SetRules(d.Context(), queue, bsonproto.Rules{
		Queue: &bsonproto.QueueRule{Producers: producerLimit}, Max: hostCount, CooldownMillis: cooldown.Milliseconds(),
	}))
}

func (d demo) drain(host string) {
	d.Must(d.client.DrainHost(d.Context(), host))
	testkit.Eventually(d, host+" is drained", func() bool {
		hosts, err := d.client.Hosts(d.Context())
		d.Must(err)
		return slices.ContainsFunc(hosts, func(h bsonproto.Host) bool { return h.Name == host && h.State == bsonproto.HostDrained })
	})
}

// awaitExchanges waits until the queue has n Exchanges, all running, and then for stepGap.
func (d demo) awaitExchanges(n int) {
	testkit.Eventually(d, fmt.Sprintf("the number of Exchanges is %d", n), func() bool {
		q, err := d.client.Queue(d.Context(), queue)
		d.Must(err)
		changing := slices.ContainsFunc(q.Exchanges, func(x bsonproto.Exchange) bool { return x.State != bsonproto.ExchangeRunning })
		return len(q.Exchanges) == n && !changing
	})
	d.sleep(stepGap)
}

func (d demo) sleep(length time.Duration) { d.Must(clock.Sleep(d.Context(), length)) }
