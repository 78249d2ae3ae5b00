package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	highest   map[int]int  // by publisher
	timed     map[int]bool // by the number of a message of timedPublisher
	position  client.Position
}

func (c *cluster) subscribe(name string, config client.SubscriberConfig) *client.Subscriber {
	ctx, cancel := context.WithTimeout(c.scope.Context(), awaitLimit)
	defer cancel()
	config.Queue = queueName
	sub, err := c.client.SubscribeWith(ctx, config)
	if err != nil {
		c.scope.Fatalf("%s: %w", name, err)
	}
	return sub
}

func (c *cluster) startReader(name string, config client.SubscriberConfig) *reader {
	sub := c.subscribe(name, config)
	r := &reader{cluster: c, sub: sub, highest: map[int]int{}, timed: map[int]bool{}}
	r.readerLog = readerLog{Name: name, Live: config.From == nil, Filtered: config.Patterns != nil}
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

func (c *cluster) deliveryOf(received client.Message) delivery {
	return delivery{c.identify(received), place{int64(received.Exchange), received.Offset}, c.now(), received.Time.UnixMicro()}
}

// note allows for a position that has also moved past expired or unwanted messages, in any Exchange.
func (r *reader) note(received client.Message, err error) {
	d := r.cluster.deliveryOf(received)
	r.mu.Lock()
	defer r.mu.Unlock()
	steps := r.advance()
	stepIn := func(exchange int) int {
		return slices.IndexFunc(steps, func(g gap) bool { return g.Epoch == int64(exchange) })
	}
	told, isGap := errors.AsType[*client.Gap](err)
	switch {
	case isGap && !told.Unknown && stepIn(told.Exchange) >= 0:
		step := steps[stepIn(told.Exchange)]
		step.Dropped = told.Dropped
		r.readerLog.Gaps = append(r.readerLog.Gaps, step)
	case err != nil:
		r.fail(err)
	default:
		if i := stepIn(received.Exchange); i < 0 || d.Offset <= steps[i].After || d.Offset > steps[i].Through {
			r.fail(fmt.Errorf("%+v has moved its position by %+v", d, steps))
		}
		r.readerLog.Deliveries = append(r.readerLog.Deliveries, d)
		r.highest[d.Publisher] = max(r.highest[d.Publisher], d.Number)
		if d.Publisher == timedPublisher {
			r.timed[d.Number] = true
		}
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

func (r *reader) hasTimed(number int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.timed[number]
}

// awaitLast reports whether the reader gets each publisher's last number.
func (r *reader) awaitLast(last []int) bool {
	return r.await(func() bool {
		for publisher, number := range last {
			if r.highest[publisher] < number {
				return false
			}
		}
		return true
	})
}

// await is [cluster.awaitProgress] for a condition that needs the reader's lock.
func (r *reader) await(isDone func() bool) bool {
	return r.cluster.awaitProgress(func() (int, bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.readerLog.Deliveries), isDone()
	})
}

// awaitProgress returns true when progress says that it is done, and false if its count has long stood still.
func (c *cluster) awaitProgress(progress func() (count int, done bool)) bool {
	const silence = 10 * time.Second
	for last, lastNew := 0, time.Now(); time.Since(lastNew) < silence; {
		c.sleep(20 * time.Millisecond)
		count, done := progress()
		if done {
			return true
		}
		if count > last {
			last, lastNew = count, time.Now()
		}
	}
	return false
}

// endsFor returns, by epoch, the offset of the last message in r that another reader must get too.
func (r readerLog) endsFor(other readerLog) map[int64]int64 {
	ends := map[int64]int64{}
	for _, d := range r.Deliveries {
		if d.mustArrive() && other.wants(d.message) {
			ends[d.Epoch] = d.Offset
		}
	}
	return ends
}

func reaches(offsets, ends map[int64]int64) bool {
	for epoch, end := range ends {
		if offsets[epoch] < end {
			return false
		}
	}
	return true
}
