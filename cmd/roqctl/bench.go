package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/cmd/roqctl/internal/bench"
	"github.com/roq-go/roq/internal/units"
)

const (
	benchRow        = "%9s  %8s  %10s  %8s  %8s  %8s  %8s  %8s\n"
	maxBenchClients = 1000
	maxBenchSize    = 256 << 20
	// benchQueueTimeout bounds the creation and the removal of the temporary queue.
	benchQueueTimeout = 20 * time.Second
)

// benchPlan holds the flags of bench, which runs config once for each size.
type benchPlan struct {
	config    bench.Config
	sizeTexts []string
	sizes     []int
	storage   storageFlags
	keyed     bool
	// temporary describes the queue that is made if --queue is not given. Its name is chosen later.
	temporary client.QueueConfig
}

func (a *app) benchCommand() *cobra.Command {
	var plan benchPlan
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure throughput and latency, and verify the delivery",
		Long: `Measure throughput and latency, from publishers to subscribers in this process.

Without --rate, the publishers fill every buffer, and latency is mostly the wait in those. With it,
latency counts from when a message was due. The exit code is 1 if any is lost or out of order.`,
		Example: `  roqctl bench
  roqctl bench --size 64,1KiB,64KiB --publishers 4 --subscribers 2
  roqctl bench --durable --replicas 3
  roqctl bench --rate 10000 --duration 1m --json`,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return plan.check(cmd.Flags().Changed) },
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			run := func(queue string) error { return a.runBench(ctx, c, queue, plan) }
			if plan.config.Queue == "" {
				return withTemporaryQueue(ctx, c, plan.temporary, run)
			}
			return run(plan.config.Queue)
		}),
	}
	flags, config := cmd.Flags(), &plan.config
	flags.SortFlags = false
	flags.StringSliceVar(&plan.sizeTexts, "size", []string{"128B"}, "payload `sizes`, with one run for each")
	flags.Int64Var(&config.Rate, "rate", 0, "send `N` messages a second in all (default: as fast as possible)")
	flags.IntVar(&config.Publishers, "publishers", 1, "use `N` publishers")
	flags.IntVar(&config.Subscribers, "subscribers", 1, "use `N` subscribers, each of which gets every message")
	durationFlag(flags, &config.Duration, "duration", 5*time.Second, "send for this long in each run")
	flags.Int64Var(&config.Messages, "messages", 0, "send `N` messages in each run, however long it takes")
	flags.StringVar(&config.Queue, "queue", "", "use the existing queue of this `name` (default: a temporary one)")
	flags.BoolVar(&config.Compress, "compress", false, "have the publishers compress their batches")
	flags.BoolVar(&plan.storage.durable, "durable", false, "make the temporary queue durable")
	flags.BoolVar(&plan.keyed, "keyed", false, "make the temporary queue keyed")
	plan.storage.addReplicas(cmd)
	cmd.MarkFlagsMutuallyExclusive("duration", "messages")
	cmd.MarkFlagsMutuallyExclusive("queue", "durable")
	cmd.MarkFlagsMutuallyExclusive("queue", "keyed")
	a.completeFlag(cmd, "queue", queueNames)
	return cmd
}

// check validates the flags, and fills in sizes and temporary.
func (p *benchPlan) check(given func(flag string) bool) error {
	p.storage.durable = p.storage.durable || p.keyed
	storage, err := p.storage.forNewQueue()
	if err != nil {
		return err
	}
	p.temporary = client.QueueConfig{NoPlainPorts: true, Storage: storage}
	if p.keyed {
		p.temporary.Keyed = &client.Keyed{}
	}
	for _, text := range p.sizeTexts {
		size, err := units.ParseSize(text)
		if err != nil {
			return fmt.Errorf("--size: %w", err)
		}
		if size < bench.MinSize || size > maxBenchSize {
			return fmt.Errorf("--size %s: give %d bytes, which hold a message's number and time, to %s", text, bench.MinSize, units.FormatSize(maxBenchSize))
		}
		p.sizes = append(p.sizes, int(size))
	}
	switch c := p.config; {
	case len(p.sizes) == 0:
		return errors.New("--size is empty: give sizes such as 128 or 64,1KiB")
	case min(c.Publishers, c.Subscribers) < 1 || max(c.Publishers, c.Subscribers) > maxBenchClients:
		return fmt.Errorf("--publishers %d --subscribers %d: give 1 to %d of each", c.Publishers, c.Subscribers, maxBenchClients)
	case c.Rate < 0:
		return fmt.Errorf("--rate %d: give messages a second, or 0 for no limit", c.Rate)
	case c.Duration <= 0:
		return errors.New("--duration must be above 0: give a time such as 10s")
	case given("messages") && c.Messages < 1:
		return fmt.Errorf("--messages %d: give 1 or more", c.Messages)
	case given("queue"):
		return bsonproto.CheckQueueName(c.Queue)
	}
	return nil
}

// withTemporaryQueue creates a queue, calls use, and removes the queue. An interrupt does not cut the
// creation or the removal short, since that would leave the queue behind.
func withTemporaryQueue(ctx context.Context, c *client.Client, config client.QueueConfig, use func(queue string) error) error {
	name := "bench-" + strings.ToLower(rand.Text()[:8])
	config.Name = name
	creating, cancel := context.WithTimeout(context.WithoutCancel(ctx), benchQueueTimeout)
	defer cancel()
	err := c.CreateQueue(creating, config)
	if errors.Is(err, client.ErrQueueExists) || errors.Is(err, client.ErrNoGCM) || errors.Is(err, client.ErrRefused) {
		return err
	}
	if err == nil {
		err = use(name)
	}
	removing, cancel := context.WithTimeout(context.WithoutCancel(ctx), benchQueueTimeout)
	defer cancel()
	if left := c.RemoveQueue(removing, name); left != nil && !errors.Is(left, client.ErrNoQueue) {
		if errors.Is(err, errOutputClosed) {
			err = nil // errOutputClosed would give this failure the exit code 0.
		}
		return errors.Join(err, fmt.Errorf("the temporary queue is left: %w\nRemove it with 'roqctl queue remove %s'", left, name))
	}
	return err
}

func (a *app) runBench(ctx context.Context, c *client.Client, queue string, plan benchPlan) error {
	var undelivered error
	header := fmt.Sprintf(benchRow, "SIZE", "MSG/S", "BYTES/S", "P50", "P90", "P99", "P99.9", "MAX")
	for _, size := range plan.sizes {
		config := plan.config
		config.Queue, config.Size = queue, size
		label, status := units.FormatSize(int64(size)), statusLine(a.stderr)
		result, err := bench.Run(ctx, c, config, func(fraction float64) { status(progressBar(label, fraction)) })
		status("")
		if err != nil {
			return errors.Join(undelivered, fmt.Errorf("the run with %s did not finish: %w", label, err))
		}
		undelivered = errors.Join(undelivered, result.Verify())
		if err := a.print(result, header+benchLine(result)); err != nil && undelivered == nil {
			return err
		}
		header = ""
		if result.MessagesPerSecond < 0.95*float64(config.Rate) {
			a.notef("warning: reached %.0f of the %d messages a second that --rate asks for", result.MessagesPerSecond, config.Rate)
		}
	}
	if undelivered != nil {
		return fmt.Errorf("%w\nLook for a cause in 'roqctl events %s'", undelivered, queue)
	}
	a.notef("verified: every subscriber got every message once, in order")
	return nil
}

func progressBar(label string, fraction float64) string {
	const cells = 20
	return fmt.Sprintf("%9s  [%-*s] %3.0f%%", label, cells, strings.Repeat("#", int(fraction*cells)), 100*fraction)
}

func benchLine(r bench.Result) string {
	l := r.Latency
	return fmt.Sprintf(benchRow, units.FormatSize(int64(r.Size)), humanCount(int64(r.MessagesPerSecond)), humanBytes(int64(r.BytesPerSecond)),
		humanMicros(l.P50), humanMicros(l.P90), humanMicros(l.P99), humanMicros(l.P999), humanMicros(l.Max))
}

func humanMicros(n int64) string {
	switch {
	case n < 1000:
		return strconv.FormatInt(n, 10) + "µs"
	case n < 1_000_000:
		return fmt.Sprintf("%.1fms", float64(n)/1e3)
	}
	return fmt.Sprintf("%.2fs", float64(n)/1e6)
}
