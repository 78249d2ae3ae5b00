// Command demo runs three local hosts, and shows a queue that grows under load, survives a drained
// host and shrinks again. It exits with 1 unless all that happens with every message in its place.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

const (
	queue          = "demo"
	hostCount      = 3
	producerLimit  = 4
	peakPublishers = producerLimit * hostCount
	cooldown       = 2 * time.Second
	// beat is the pause between two publishers' coming or going, which lets the eye follow.
	beat = 600 * time.Millisecond
	// linger lets the publishers spread, and be seen, before the next step.
	linger    = 4 * time.Second
	timeLimit = 50 * time.Second
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the shutdown
	if err := run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "demo failed:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, fmt.Errorf("not done after %v", timeLimit))
	defer cancel()
	var hosts cluster
	defer func() { err = errors.Join(err, hosts.stop()) }()
	if err := hosts.start(ctx); err != nil {
		return err
	}
	c := hosts.client
	defer func() { err = errors.Join(err, c.RemoveQueue(context.WithoutCancel(ctx), queue)) }() // or the hosts would hand it on
	home := hosts.names[1]
	if err := createQueue(ctx, c, home); err != nil {
		return err
	}
	l, err := newLoad(ctx, c)
	if err != nil {
		return err
	}
	s := story{client: c, load: l, view: newView(hosts.names), home: home}

	stopWatching := s.view.watch(ctx, c)
	err = s.tell(ctx)
	result, finishErr := l.finish(ctx)
	stopWatching()
	fmt.Printf("\n%v\n", result)
	return errors.Join(err, finishErr, result.check())
}

func createQueue(ctx context.Context, c *client.Client, host string) error {
	if err := c.CreateQueue(ctx, client.QueueConfig{Name: queue, Host: host, NoPlainPorts: true}); err != nil {
		return err
	}
	return c.SetRules(ctx, queue, bsonproto.Rules{
		Queue: &bsonproto.QueueRule{Producers: producerLimit}, Max: hostCount, CooldownMillis: cooldown.Milliseconds(),
	})
}

// story is what the demo does to the queue, and what it expects in return.
type story struct {
	client *client.Client
	load   *load
	view   *view
	home   string // the queue's first host
}

func (s story) tell(ctx context.Context) error {
	s.view.headline("%d publishers join, and the rule is at most %d per Exchange", peakPublishers, producerLimit)
	for range peakPublishers {
		if err := errors.Join(s.load.join(ctx), pause(ctx, beat)); err != nil {
			return err
		}
	}
	if err := s.awaitExchanges(ctx, hostCount); err != nil {
		return err
	}

	s.view.headline("%s is drained, with the queue's Monitor on it", s.home)
	if err := s.client.DrainHost(ctx, s.home); err != nil {
		return err
	}
	if err := awaitHosts(ctx, s.client, 1, bsonproto.HostDrained); err != nil {
		return err
	}
	if err := s.awaitExchanges(ctx, hostCount); err != nil {
		return err
	}

	s.view.headline("all publishers but one leave")
	for range peakPublishers - 1 {
		if err := errors.Join(s.load.leave(), pause(ctx, beat)); err != nil {
			return err
		}
	}
	return s.awaitExchanges(ctx, 1)
}

// awaitExchanges waits until the queue has n Exchanges, all running, and then lingers.
func (s story) awaitExchanges(ctx context.Context, n int) error {
	if err := await(ctx, fmt.Sprintf("the number of Exchanges is %d", n), func() (bool, error) {
		q, err := s.client.Queue(ctx, queue)
		inFlux := slices.ContainsFunc(q.Exchanges, func(x bsonproto.Exchange) bool { return x.State != bsonproto.ExchangeRunning })
		return len(q.Exchanges) == n && !inFlux, err
	}); err != nil {
		return err
	}
	return pause(ctx, linger)
}

func await(ctx context.Context, what string, holds func() (bool, error)) error {
	for {
		done, err := holds()
		if done && err == nil {
			return nil
		}
		if err == nil {
			err = pause(ctx, 50*time.Millisecond)
		}
		if err != nil {
			return fmt.Errorf("waiting until %s: %w", what, err)
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
