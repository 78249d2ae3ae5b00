package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	// One queue in durableEvery is durable.
	durableEvery = 10
	// An idle host is watched for idleSpan, after the rates of its last messages have had rateDecay to fall to zero.
	rateDecay, idleSpan = 4 * time.Second, 20 * time.Second
)

// manyQueues measures one host with size idle queues, each of which has carried a message.
func manyQueues(r *rig, size int) {
	r.start(1, inTheClear)
	r.createQueues(size)
	r.reportIdleCost(r.host, "", 5)

	began := time.Now()
	r.host.Stop()
	r.report(figure{name: "stop", value: time.Since(began).Seconds(), unit: "s"})
	began = time.Now()
	r.host.Launch()
	r.awaitQueues(size)
	r.report(figure{name: "start, until all queues run", value: time.Since(began).Seconds(), unit: "s"})
}

// replicatedQueues is manyQueues on three hosts, where each durable queue is a Raft group of three.
func replicatedQueues(r *rig, size int) {
	r.start(3, inTheClear)
	r.createQueues(size)
	r.reportIdleCost(r.hosts[0], "with the GCM: ", 0)
	r.reportIdleCost(r.hosts[1], "without: ", 0) // The third host is like the second.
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
	slices.Sort(took)
	return took[len(took)/2], (r.host.Process().CPUTime() - before) / time.Duration(len(took))
}

func (r *rig) reportIdleCost(host *testkit.Node, label string, cpuLimit float64) {
	r.sleep(rateDecay)
	cpu := r.cpuPercent(host, idleSpan)
	used := r.usage(host)
	r.report(
		figure{name: label + "idle CPU", value: cpu, unit: "% of a core", limit: cpuLimit},
		figure{name: label + "RSS", value: used.rss / 1e6, unit: "MB"},
		figure{name: label + "heap", value: used.heap / 1e6, unit: "MB"},
		figure{name: label + "goroutines", value: used.goroutines},
		figure{name: label + "descriptors", value: used.descriptors})
}

// awaitQueues returns when the GCM shows size queues, all running, and a durable one has confirmed a message.
func (r *rig) awaitQueues(size int) {
	r.await("roqd is ready", func(ctx context.Context) error { _, err := r.host.Get(ctx, "/readyz"); return err })
	r.client = r.connect() // The old client may still be waiting to dial again.
	r.await("all queues run", func(ctx context.Context) error {
		queues, err := r.client.Queues(ctx)
		queues = slices.DeleteFunc(queues, func(q bsonproto.Queue) bool { return q.Exchanges[0].State != bsonproto.ExchangeRunning })
		if err == nil && len(queues) != size {
			err = fmt.Errorf("%d of %d do", len(queues), size)
		}
		return err
	})
	r.publish(queueName(0), 0, 1, 8)
}
