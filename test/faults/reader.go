package faults

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

// reader is a subscriber that records all it gets.
type reader struct {
	options Options
	sub     *client.Subscriber
	running sync.WaitGroup
	// began is where it started, and offsets is where it is, by epoch.
	began   client.Position
	offsets map[int64]int64

	mu      sync.Mutex
	reading reading
	highest map[int]int // by publisher
}

func (c *cluster) startReader(ctx context.Context, name string, from client.Start) (*reader, error) {
	ctx, cancel := context.WithTimeout(ctx, awaitLimit)
	defer cancel()
	sub, err := c.client.SubscribeWith(ctx, client.SubscriberConfig{Queue: queueName, From: from})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	r := &reader{options: c.Options, sub: sub, reading: reading{Name: name, Live: from == nil}, highest: map[int]int{}}
	r.began, r.offsets = sub.Position(), map[int64]int64{}
	r.reading.Gaps = r.advance()
	r.running.Go(func() {
		for m, err := range sub.Messages(context.WithoutCancel(ctx)) {
			r.note(m, err)
		}
	})
	return r, nil
}

// advance returns how the subscriber's position has moved since the last call. Only the position's
// text tells offsets: QUEUE/FLOOR, and then /EPOCH:OFFSET:HISTORY for each Exchange.
func (r *reader) advance() (steps []gap) {
	for _, field := range strings.Split(r.sub.Position().String(), "/")[2:] {
		parts := strings.Split(field, ":")
		epoch, epochErr := strconv.ParseInt(parts[0], 10, 64)
		offset, offsetErr := strconv.ParseInt(parts[1], 10, 64)
		if err := errors.Join(epochErr, offsetErr); err != nil {
			r.fail(err)
		}
		const finished = -1 // It marks an Exchange that has ended, and passes no message.
		if before := r.offsets[epoch]; offset != before && offset != finished {
			steps, r.offsets[epoch] = append(steps, gap{epoch, before, offset, offset - before}), offset
		}
	}
	return steps
}

func (r *reader) note(received client.Message, err error) {
	m := parseMessage(received.Payload, r.options.Unit)
	r.mu.Lock()
	defer r.mu.Unlock()
	steps := r.advance()
	told, isGap := errors.AsType[*client.Gap](err)
	switch {
	case isGap && !told.Unknown && len(steps) == 1:
		steps[0].Dropped = told.Dropped
		r.reading.Gaps = append(r.reading.Gaps, steps[0])
	case err != nil:
		r.fail(err)
	default:
		d := delivery{message: m}
		if len(steps) == 1 && steps[0].Dropped == 1 {
			d.place = place{steps[0].Epoch, steps[0].Through}
		} else {
			r.fail(fmt.Errorf("%+v has moved its position by %+v", m, steps))
		}
		r.reading.Deliveries = append(r.reading.Deliveries, d)
		r.highest[m.Publisher] = max(r.highest[m.Publisher], m.Number)
	}
}

func (r *reader) fail(err error) {
	r.options.Logf("  %s: %v", r.reading.Name, err)
	r.reading.Errors = append(r.reading.Errors, err.Error())
}

func (r *reader) highestOf(publisher int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.highest[publisher]
}

// awaitLast returns true when the reader has each publisher's last number, and false if it has long
// had nothing new.
func (r *reader) awaitLast(ctx context.Context, last []int) bool {
	const silence = 10 * time.Second
	count, heard := 0, time.Now()
	for time.Since(heard) < silence && clock.Sleep(ctx, 20*time.Millisecond) == nil {
		received, done := r.progress(last)
		if done {
			return true
		}
		if received > count {
			count, heard = received, time.Now()
		}
	}
	return false
}

func (r *reader) progress(last []int) (received int, done bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	done = true
	for publisher, number := range last {
		done = done && r.highest[publisher] >= number
	}
	return len(r.reading.Deliveries), done
}

func (r *reader) close() error {
	err := r.sub.Close()
	r.running.Wait()
	return err
}
