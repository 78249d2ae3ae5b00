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
)

// reader is a subscriber that records all it gets.
type reader struct {
	cluster *cluster
	sub     *client.Subscriber
	// close ends the subscriber, after which readerLog no longer changes.
	close func()
	// began is where the subscriber started, and offsets is where it is, by epoch.
	began   client.Position
	offsets map[int64]int64

	mu        sync.Mutex
	readerLog readerLog
	highest   map[int]int // by publisher
	position  client.Position
}

func (c *cluster) subscribe(name string, from client.Start) *client.Subscriber {
	ctx, cancel := context.WithTimeout(c.scope.Context(), awaitLimit)
	defer cancel()
	sub, err := c.client.SubscribeWith(ctx, client.SubscriberConfig{Queue: queueName, From: from})
	if err != nil {
		c.scope.Fatalf("%s: %w", name, err)
	}
	return sub
}

func (c *cluster) startReader(name string, from client.Start) *reader {
	sub := c.subscribe(name, from)
	r := &reader{cluster: c, sub: sub, readerLog: readerLog{Name: name, Live: from == nil}, highest: map[int]int{}}
	r.began, r.offsets = sub.Position(), map[int64]int64{}
	r.readerLog.Gaps = r.advance()
	stop := c.scope.Background(func(ctx context.Context) {
		for m, err := range sub.Messages(ctx) {
			r.note(m, err)
		}
	})
	r.close = func() {
		c.report(sub.Close())
		stop()
	}
	return r
}

// offsetsOf returns a position's offsets by epoch, without the Exchanges that have ended. The client shows
// them only in the position's text: QUEUE/FLOOR, and then /EPOCH:OFFSET:HISTORY for each Exchange.
func (c *cluster) offsetsOf(p client.Position) map[int64]int64 {
	const ended = -1
	offsets := map[int64]int64{}
	for _, field := range strings.Split(p.String(), "/")[2:] {
		parts := strings.Split(field, ":")
		epoch, epochErr := strconv.ParseInt(parts[0], 10, 64)
		offset, offsetErr := strconv.ParseInt(parts[1], 10, 64)
		c.report(errors.Join(epochErr, offsetErr))
		if offset != ended {
			offsets[epoch] = offset
		}
	}
	return offsets
}

// advance returns how the subscriber's position has moved since the last call.
func (r *reader) advance() (steps []gap) {
	r.position = r.sub.Position()
	for epoch, offset := range r.cluster.offsetsOf(r.position) {
		if before := r.offsets[epoch]; offset != before {
			steps, r.offsets[epoch] = append(steps, gap{epoch, before, offset, offset - before}), offset
		}
	}
	return steps
}

func (r *reader) note(received client.Message, err error) {
	m := parseMessage(received.Payload, r.cluster.Unit)
	r.mu.Lock()
	defer r.mu.Unlock()
	steps := r.advance()
	told, isGap := errors.AsType[*client.Gap](err)
	switch {
	case isGap && !told.Unknown && len(steps) == 1:
		steps[0].Dropped = told.Dropped
		r.readerLog.Gaps = append(r.readerLog.Gaps, steps[0])
	case err != nil:
		r.fail(err)
	default:
		d := delivery{message: m}
		if len(steps) == 1 && steps[0].Dropped == 1 {
			d.place = place{steps[0].Epoch, steps[0].Through}
		} else {
			r.fail(fmt.Errorf("%+v has moved its position by %+v", m, steps))
		}
		r.readerLog.Deliveries = append(r.readerLog.Deliveries, d)
		r.highest[m.Publisher] = max(r.highest[m.Publisher], m.Number)
	}
}

func (r *reader) fail(err error) {
	r.cluster.Logf("  %s: %v", r.readerLog.Name, err)
	r.readerLog.Errors = append(r.readerLog.Errors, err.Error())
}

func (r *reader) highestOf(publisher int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.highest[publisher]
}

// positionAfter returns where the reader is, and the last of a publisher's messages before that.
func (r *reader) positionAfter(publisher int) (client.Position, int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.position, r.highest[publisher]
}

// awaitLast returns true when the reader has each publisher's last number, and false if it has long
// had nothing new.
func (r *reader) awaitLast(last []int) bool {
	const silence = 10 * time.Second
	for count, lastNew := 0, time.Now(); time.Since(lastNew) < silence; {
		r.cluster.sleep(20 * time.Millisecond)
		r.mu.Lock()
		received, done := len(r.readerLog.Deliveries), true
		for publisher, number := range last {
			done = done && r.highest[publisher] >= number
		}
		r.mu.Unlock()
		if done {
			return true
		}
		if received > count {
			count, lastNew = received, time.Now()
		}
	}
	return false
}
