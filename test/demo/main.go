// Command demo runs three local hosts, and shows a queue that grows under load, survives a drained
// host and shrinks again, and then a keyed queue that splits and merges. It exits with 1 unless all that
// happens with every message in its place.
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
	publisherGap = 500 * time.Millisecond
	// stepGap lets the publishers spread, and be seen, before the next step.
	stepGap   = 3 * time.Second
	timeLimit = time.Minute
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
	defer v.watchEvents(d)()
	d.runOrdinary(v)
	d.runKeyed(v)
}

// runOrdinary fails unless each publisher's messages arrive once and in order.
func (d demo) runOrdinary(v *view) {
	firstHost := v.hosts[1]
	d.createQueue(client.QueueConfig{Name: queue, Host: firstHost, NoPlainPorts: true})
	d.Must(d.client.SetRules(d.Context(), queue, bsonproto.Rules{
		Queue: &bsonproto.QueueRule{Producers: producerLimit}, Max: hostCount, CooldownMillis: cooldown.Milliseconds(),
	}))
	l := d.newLoad(queue)
	defer func() { fmt.Printf("\n%v\n", l.tally()) }()
	fmt.Println("M is the queue's Monitor, X1[ooo] is Exchange 1 with three publishers, and X1[-] has not reported.")
	defer v.watchRows(d, v.currentRow)()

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
	d.Must(l.tally().check())
	d.Must(d.client.ResumeHost(d.Context(), firstHost))
}

func (d demo) createQueue(config client.QueueConfig) {
	d.Must(d.client.CreateQueue(d.Context(), config))
	// If the queue stayed, each host that stops would first hand it to another.
	d.Defer(func() error { return d.client.RemoveQueue(context.Background(), config.Name) })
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
