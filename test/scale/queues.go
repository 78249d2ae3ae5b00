package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

const (
	// One queue in durableEvery is durable.
	durableEvery = 10
	// An idle host is watched for idleSpan, once the rates of its last messages have fallen to zero.
	ratesSettle, idleSpan = 4 * time.Second, 20 * time.Second
)

// manyQueues measures one host with size idle queues, each of which has carried a message.
func manyQueues(ctx context.Context, r *rig, size int) (figures, error) {
	host, err := r.start(ctx)
	if err != nil {
		return nil, err
	}
	found, err := createQueues(ctx, r, size, 1)
	if err != nil {
		return nil, err
	}
	idle, err := idleCost(ctx, host, "", 5)
	if found = append(found, idle...); err != nil {
		return found, err
	}

	began := time.Now()
	if err := host.stop(); err != nil {
		return found, err
	}
	found = append(found, figure{name: "stop", value: time.Since(began).Seconds(), unit: "s"})
	began = time.Now()
	if err := host.launch(ctx); err != nil {
		return found, err
	}
	err = awaitQueues(ctx, r, size)
	return append(found, figure{name: "start, until all queues run", value: time.Since(began).Seconds(), unit: "s"}), err
}

// replicatedQueues is manyQueues on three hosts, where each durable queue is a Raft group of three.
func replicatedQueues(ctx context.Context, r *rig, size int) (figures, error) {
	const hosts = 3
	for range hosts {
		if _, err := r.start(ctx); err != nil {
			return nil, err
		}
	}
	found, err := createQueues(ctx, r, size, hosts)
	if err != nil {
		return nil, err
	}
	for i, host := range r.hosts[:2] { // the third is like the second
		idle, err := idleCost(ctx, host, []string{"with the GCM: ", "without: "}[i], 0)
		if found = append(found, idle...); err != nil {
			return found, err
		}
	}
	return found, nil
}

func queueName(i int) string { return fmt.Sprintf("q%05d", i) }

// createQueues times the creates, and then passes a message through each queue.
func createQueues(ctx context.Context, r *rig, size, replicas int) (figures, error) {
	c, err := r.connect(ctx)
	if err != nil {
		return nil, err
	}
	tenth := max(size/10, 1)
	var found figures
	for first := 0; first < size; first += tenth {
		end := min(first+tenth, size)
		median, cpu, err := timeCreates(ctx, c, r.hosts[0], first, end, replicas)
		if err != nil {
			return nil, err
		}
		if first == 0 || end == size {
			name := fmt.Sprintf("creates %d to %d", first+1, end)
			found = append(found,
				figure{name: name + ", median", value: median.Seconds() * 1000, unit: "ms"},
				figure{name: name + ", CPU of each", value: cpu.Seconds() * 1000, unit: "ms", perUnit: true})
		}
	}
	for i := range size {
		if err := passMessage(ctx, c, queueName(i)); err != nil {
			return nil, fmt.Errorf("%s: %w", queueName(i), err)
		}
	}
	return found, nil
}

// timeCreates also returns the host's CPU time per queue, which other work on the machine moves less.
func timeCreates(ctx context.Context, c *client.Client, host *roqd, first, end, replicas int) (median, cpu time.Duration, err error) {
	before, err := host.cpu(ctx)
	if err != nil {
		return 0, 0, err
	}
	var took []time.Duration
	for i := first; i < end; i++ {
		config := client.QueueConfig{Name: queueName(i), NoPlainPorts: true}
		if i%durableEvery == 0 {
			config.Storage = &bsonproto.Storage{Replicas: replicas}
		}
		began := time.Now()
		if err := c.CreateQueue(ctx, config); err != nil {
			return 0, 0, err
		}
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	after, err := host.cpu(ctx)
	return took[len(took)/2], (after - before) / time.Duration(len(took)), err
}

func passMessage(ctx context.Context, c *client.Client, queue string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	sub, err := c.Subscribe(ctx, queue)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sub.Close()) }()
	if err := publishConfirmed(ctx, c, queue, []byte(queue)); err != nil {
		return err
	}
	for m, err := range sub.Messages(ctx) {
		if err == nil && string(m.Payload) != queue {
			err = fmt.Errorf("received %.40q", m.Payload)
		}
		return err
	}
	return errors.New("the message did not arrive")
}

func publishConfirmed(ctx context.Context, c *client.Client, queue string, payload []byte) error {
	pub, err := c.Publisher(ctx, queue)
	if err != nil {
		return err
	}
	return errors.Join(pub.Publish(ctx, []byte("key"), payload), pub.Flush(ctx), pub.Close())
}

func idleCost(ctx context.Context, host *roqd, label string, cpuLimit float64) (figures, error) {
	if err := pause(ctx, ratesSettle); err != nil {
		return nil, err
	}
	cpu, err := host.cpuPercent(ctx, idleSpan)
	if err != nil {
		return nil, err
	}
	used, err := host.usage(ctx)
	return figures{
		{name: label + "idle CPU", value: cpu, unit: "% of a core", limit: cpuLimit},
		{name: label + "RSS", value: used.rss / 1e6, unit: "MB"},
		{name: label + "heap", value: used.heap / 1e6, unit: "MB"},
		{name: label + "goroutines", value: used.goroutines},
		{name: label + "descriptors", value: used.descriptors},
	}, err
}

// awaitQueues returns when the GCM shows size queues, all running, and a durable one has confirmed a message.
func awaitQueues(ctx context.Context, r *rig, size int) error {
	c, err := r.connect(ctx)
	if err != nil {
		return err
	}
	err = await(ctx, "all queues run", func() error {
		queues, err := c.Queues(ctx)
		queues = slices.DeleteFunc(queues, func(q bsonproto.Queue) bool { return q.Exchanges[0].State != bsonproto.ExchangeRunning })
		if err == nil && len(queues) != size {
			err = fmt.Errorf("%d of %d do", len(queues), size)
		}
		return err
	})
	if err != nil {
		return err
	}
	return publishConfirmed(ctx, c, queueName(0), nil)
}
