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
	// One queue in durableEvery is durable.
	durableEvery = 10
	// An idle host is watched for idleSpan, after the rates of its last messages have had rateDecay to fall to zero.
	rateDecay, idleSpan = 4 * time.Second, 20 * time.Second
	// listPause keeps the lists that are polled from taking the hosts' processors.
	listPause = 300 * time.Millisecond
)

// manyQueues returns the case that measures hosts with size idle queues, each of which has carried a message. A durable
// one has a replica on every host. Each host must idle under cpuLimit percent of a core.
func manyQueues(hosts int, cpuLimit float64) func(*rig, int) {
	return func(r *rig, size int) {
		r.start(hosts, inTheClear)
		r.createQueues(size)
		r.reportIdleCost(cpuLimit)
		r.reportTime("list the queues", func() { r.Must(r.checkQueues(r.Context(), size, isHealthy)) })
		r.reportTime("read /metrics", func() { r.get(r.host, "/metrics") })
		if hosts > 1 {
			r.reportFailover(r.hosts[1], size)
		}
		r.reportTime("stop the GCM's host", r.host.Stop)
		r.reportTime("start it, until all are healthy", func() {
			r.host.Launch()
			r.awaitQueues(size)
		})
	}
}

// reportFailover kills a host while all queues are idle, and starts it again.
func (r *rig) reportFailover(host *testkit.Node, size int) {
	queues, err := r.client.Queues(r.Context())
	r.Must(err)
	i := slices.IndexFunc(queues, func(q bsonproto.Queue) bool { return q.Storage != nil && q.Exchanges[0].Host == host.Name() })
	if i < 0 {
		r.Fatalf("%s leads no durable queue", host.Name())
	}
	began := time.Now()
	host.Kill()
	r.publish(queues[i].Name, 0, 1, 8)
	r.report(figure{name: "kill a leader, until a confirm", value: time.Since(began).Seconds(), unit: "s"})
	r.await("all queues take messages", func(ctx context.Context) error {
		return r.checkQueues(ctx, size, func(q bsonproto.Queue) bool {
			return q.Exchanges[0].Host != host.Name() && (q.Health == bsonproto.HealthOK || q.Health == bsonproto.HealthDegraded)
		})
	})
	r.report(figure{name: "until all queues have failed over", value: time.Since(began).Seconds(), unit: "s"})
	host.Launch()
	r.awaitQueues(size)
}

func (r *rig) reportTime(name string, do func()) {
	began := time.Now()
	do()
	r.report(figure{name: name, value: time.Since(began).Seconds(), unit: "s"})
}

func queueName(i int) string { return fmt.Sprintf("q%05d", i) }

// createQueues times the first and the last tenth of the creates, and then passes a message through each queue.
func (r *rig) createQueues(size int) {
	tenth := max(size/10, 1)
	for first := 0; first < size; first += tenth {
		end := min(first+tenth, size)
		median, cpu := r.timeCreates(first, end)
		if first == 0 || end == size {
			name := fmt.Sprintf("creates %d to %d", first+1, end)
			r.report(
				figure{name: name + ", median", value: median.Seconds() * 1000, unit: "ms"},
				figure{name: name + ", CPU of each", value: cpu.Seconds() * 1000, unit: "ms", perUnit: true})
		}
	}
	for i := range size {
		sub := r.subscriber(queueName(i))
		r.publish(queueName(i), i, i+1, 8)
		r.expectAtSubscriber(sub, i, i+1)
		r.Must(sub.Close())
	}
}

// timeCreates creates queues. It returns the median time, and the first host's CPU time per queue,
// which depends less on other work on the machine.
func (r *rig) timeCreates(first, end int) (median, cpu time.Duration) {
	before := r.host.Process().CPUTime()
	var took []time.Duration
	for i := first; i < end; i++ {
		config := client.QueueConfig{Name: queueName(i), NoPlainPorts: true}
		if i%durableEvery == 0 {
			config.Storage = &bsonproto.Storage{Replicas: len(r.hosts)}
		}
		began := time.Now()
		r.createQueue(config)
		took = append(took, time.Since(began))
	}
	return medianOf(took), (r.host.Process().CPUTime() - before) / time.Duration(len(took))
}

// reportIdleCost watches all hosts at once. The first also runs the GCM.
func (r *rig) reportIdleCost(cpuLimit float64) {
	r.sleep(rateDecay)
	for i, cpu := range r.cpuPercents(idleSpan, r.hosts...) {
		label, used := fmt.Sprintf("host %d: ", i+1), r.usage(r.hosts[i])
		r.report(
			figure{name: label + "idle CPU", value: cpu, unit: "% of a core", limit: cpuLimit},
			figure{name: label + "RSS", value: used.rss / 1e6, unit: "MB"},
			figure{name: label + "heap", value: used.heap / 1e6, unit: "MB"},
			figure{name: label + "goroutines", value: used.goroutines},
			figure{name: label + "descriptors", value: used.descriptors})
	}
}

// awaitQueues returns when the GCM shows size queues, all healthy, and a durable one has confirmed a message.
func (r *rig) awaitQueues(size int) {
	r.await("roqd is ready", func(ctx context.Context) error { _, err := r.host.Get(ctx, "/readyz"); return err })
	r.client = r.connect() // The old client may still be waiting to dial again.
	r.await("all queues are healthy", func(ctx context.Context) error { return r.checkQueues(ctx, size, isHealthy) })
	r.publish(queueName(0), 0, 1, 8)
}

func isHealthy(q bsonproto.Queue) bool { return q.Health == bsonproto.HealthOK }

func (r *rig) checkQueues(ctx context.Context, size int, isGood func(bsonproto.Queue) bool) error {
	queues, err := r.client.Queues(ctx)
	queues = slices.DeleteFunc(queues, func(q bsonproto.Queue) bool { return !isGood(q) })
	if err == nil && len(queues) != size {
		err = fmt.Errorf("only %d of %d queues are well", len(queues), size)
		_ = clock.Sleep(ctx, listPause) // The caller sees the end of ctx.
	}
	return err
}
