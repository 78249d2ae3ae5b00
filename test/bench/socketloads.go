package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// windowBatches is how many batches may be on their way to a subscriber.
const windowBatches = 40

// floodSockets publishes as fast as the slowest subscriber receives.
func floodSockets(t *turn, s *sockets) sample {
	return t.measure(func() (int64, error) { return s.flood(t.Context(), t.length) })
}

func (s *sockets) flood(ctx context.Context, length time.Duration) (sent int64, err error) {
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() {
		if !errors.Is(context.Cause(ctx), context.Canceled) { // One goroutine has failed, so the others must be freed.
			s.closeAll()
		}
	})()

	// A subscriber's channel has a count for each batch that it has yet to read, so a full channel
	// is a full window.
	var windows []chan int64
	for _, sub := range s.subscribers {
		window := make(chan int64, windowBatches)
		windows = append(windows, window)
		group.Go(func() error {
			for want := range window {
				if err := sub.readUntil(want); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		for _, window := range windows {
			defer close(window)
		}
		for n, began := 0, time.Now(); n == 0 || time.Since(began) < length; n++ {
			sent += int64(s.script.perBatch)
			for _, window := range windows {
				select {
				case window <- sent:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			publisher, round := n%len(s.publishers), n/len(s.publishers)
			if _, err := s.publishers[publisher].Write(s.script.piece(publisher, round, s.script.perBatch)); err != nil {
				return err
			}
		}
		return nil
	})
	err = group.Wait()
	return sent, err
}

// closeAll ends the reads and writes in progress.
func (s *sockets) closeAll() {
	for _, c := range s.publishers {
		c.Close()
	}
	for _, sub := range s.subscribers {
		sub.conn.Close()
	}
}

func (s *subscriber) readUntil(messages int64) error {
	for s.messages < messages {
		if err := s.read(); err != nil {
			return err
		}
	}
	return nil
}

// oneAtATime publishes each message when the one before has arrived, and measures its delay.
func oneAtATime(t *turn, s *sockets) sample {
	var delays []time.Duration
	measured := t.measure(func() (int64, error) {
		for began := time.Now(); len(delays) == 0 || time.Since(began) < t.length; {
			sentAt := time.Now()
			if _, err := s.publishers[0].Write(s.script.piece(0, len(delays), 1)); err != nil {
				return 0, err
			}
			if err := s.subscribers[0].readUntil(int64(len(delays) + 1)); err != nil {
				return 0, err
			}
			delays = append(delays, time.Since(sentAt))
		}
		return int64(len(delays)), nil
	})
	slices.Sort(delays)
	measured.P50, measured.P99 = percentile(delays, 50), percentile(delays, 99)
	return measured
}
