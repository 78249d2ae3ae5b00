package main

import (
	"context"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// steady is a publisher and a subscriber that last through a soak.
type steady struct {
	queue string
	pub   *client.Publisher
	sub   *client.Subscriber
}

func startSteady(ctx context.Context, c *client.Client, storage *bsonproto.Storage) (s steady, err error) {
	if s.queue = "steady-transient"; storage != nil {
		s.queue = "steady-durable"
	}
	if err := c.CreateQueue(ctx, client.QueueConfig{Name: s.queue, Storage: storage}); err != nil {
		return s, err
	}
	if s.pub, err = c.Publisher(ctx, s.queue); err != nil {
		return s, err
	}
	// A log keeps its newest entries in memory. Were that still filling, it would look like a leak.
	if err := publishNumbers(ctx, s.pub, "k", 0, 16*mebibyte/128); err != nil {
		return s, err
	}
	s.sub, err = c.Subscribe(ctx, s.queue)
	return s, err
}

// run checks that each message arrives once and in order, until over is closed.
func (s steady) run(ctx context.Context, over <-chan struct{}) error {
	sent, _, err := s.keepOn(ctx, over)
	if err == nil {
		fmt.Printf("%s delivered all of %d messages, in order\n", s.queue, sent)
	}
	return err
}

// keepOn is run, but returns the number of messages, and how long the slowest burst of them took.
func (s steady) keepOn(ctx context.Context, over <-chan struct{}) (sent int, slowest time.Duration, _ error) {
	const burst, interval = 100, 100 * time.Millisecond
	for {
		began := time.Now()
		if err := s.carry(ctx, sent, sent+burst); err != nil {
			return sent, slowest, fmt.Errorf("%s: %w", s.queue, err)
		}
		sent, slowest = sent+burst, max(slowest, time.Since(began))
		select {
		case <-time.After(interval):
		case <-over:
			return sent, slowest, nil
		}
	}
}

func (s steady) carry(ctx context.Context, first, end int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := publishNumbers(ctx, s.pub, "k", first, end); err != nil {
		return err
	}
	return expectNumbers(first, end, func() ([]byte, error) { return next(ctx, s.sub) })
}

// publishNumbers has the messages from first up to end confirmed.
func publishNumbers(ctx context.Context, pub *client.Publisher, key string, first, end int) error {
	for i := first; i < end; i++ {
		if err := pub.Publish(ctx, []byte(key), numbered(i, 128)); err != nil {
			return err
		}
	}
	return pub.Flush(ctx)
}
