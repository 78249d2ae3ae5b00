package main

import (
	"context"
	"slices"
	"time"
)

// windowBatches is how many batches may be on their way to a subscriber.
const windowBatches = 40

// floodSockets publishes as fast as the slowest subscriber receives. A failure ends the turn, which
// closes the sockets, and so frees the other goroutines.
func floodSockets(t *turn, s *sockets) sample {
	return t.measure(func() int64 { return s.flood(t) })
}

func (s *sockets) flood(t *turn) (sent int64) {
	// A subscriber's channel has a count for each batch that it has yet to read, so a full channel
	// is a full window.
	var windows []chan int64
	for _, sub := range s.subscribers {
		window := make(chan int64, windowBatches)
		windows = append(windows, window)
		wait := t.Go(func() {
			for want := range window {
				t.Must(sub.readUntil(want))
			}
		})
		defer wait()
		defer close(window)
	}
	for n, began := 0, time.Now(); n == 0 || time.Since(began) < t.length; n++ {
		sent += int64(s.script.perBatch)
		for _, window := range windows {
			select {
			case window <- sent:
			case <-t.Context().Done():
				t.Must(context.Cause(t.Context()))
			}
		}
		publisher, round := n%len(s.publishers), n/len(s.publishers)
		t.write(s.publishers[publisher], s.script.piece(publisher, round, s.script.perBatch))
	}
	return sent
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
	measured := t.measure(func() int64 {
		for began := time.Now(); len(delays) == 0 || time.Since(began) < t.length; {
			sentAt := time.Now()
			t.write(s.publishers[0], s.script.piece(0, len(delays), 1))
			t.Must(s.subscribers[0].readUntil(int64(len(delays) + 1)))
			delays = append(delays, time.Since(sentAt))
		}
		return int64(len(delays))
	})
	slices.Sort(delays)
	measured.P50, measured.P99 = percentile(delays, 50), percentile(delays, 99)
	return measured
}
