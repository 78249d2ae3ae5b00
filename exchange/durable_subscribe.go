package exchange

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// maxStoredPayload lets a message be read that was stored under a higher limit than today's.
	maxStoredPayload = 1 << 30
	// markInterval is how often a Go subscriber gets a [wire.MarkFrame]. That is its heartbeat, and also
	// moves it past the messages that do not match.
	markInterval = wire.MaxSilence - 100*time.Millisecond
)

// logReader sends the log to one subscriber. It has a collector to itself, and so slows nobody else.
type logReader struct {
	subscriber *subscriber
	clients    *clients
	store      *msglog.Store
	// passed is the offset of the last message that was sent or left out.
	passed atomic.Int64

	mu        sync.Mutex // a plain subscriber changes its prefixes while it is being sent messages
	collector collector
	// headers and parts are reused from one write to the next.
	headers []byte
	parts   [][]byte
}

func (d *durable) newLogReader(s *subscriber) *logReader {
	r := &logReader{subscriber: s, clients: d.clients, store: d.store, collector: collector{maxPayload: maxStoredPayload}}
	r.collector.subscribe(s)
	return r
}

func (d *durable) serveSubscriber(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	if hello.Action == wire.Locate {
		return d.serveLocate(ctx, c, hello)
	}
	s, err := newGoSubscriber(c, hello)
	if err != nil {
		return refuseInvalid(c, err)
	}
	cursor, welcome, err := d.store.Subscribe(ctx, hello)
	if errors.Is(err, msglog.ErrOtherHistory) {
		return refuseInvalid(c, err)
	}
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	// New messages are within this host's limit, since the connection ends when this replica stops leading.
	welcome.MaxPayload = max(welcome.MaxPayload, d.maxPayload)
	if err := wire.Accept(c, welcome); err != nil {
		return err
	}
	return d.newLogReader(s).run(ctx, cursor, func() error { return readProgress(c) })
}

func (d *durable) serveLocate(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	if len(hello.Fences) > wire.MaxFences {
		return refuseInvalid(c, errors.New("it names too many fences"))
	}
	welcome, err := d.store.Locate(ctx, hello)
	if errors.Is(err, msglog.ErrOtherHistory) {
		return refuseInvalid(c, err)
	}
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	defer c.Linger()
	return wire.Accept(c, welcome)
}

func (d *durable) servePlainSubscriber(ctx context.Context, c *zmtp.Conn) error {
	r := d.newLogReader(newPlainSubscriber(c))
	receive := func() error {
		prefix, change, err := d.readSubscription(r.subscriber)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.collector.applySubscription(r.subscriber, prefix, change)
		return err
	}
	if err := receive(); err != nil { // The cursor must pass no message before the first subscription.
		return err
	}
	cursor, _, err := d.store.Subscribe(ctx, wire.Hello{From: wire.FromNow})
	if err != nil {
		return err
	}
	return r.run(ctx, cursor, receive)
}

// run sends the log, and calls receive again and again for what the subscriber says, until either fails.
func (r *logReader) run(ctx context.Context, cursor *msglog.Cursor, receive func() error) error {
	r.passed.Store(cursor.Offset())
	r.subscriber.unread = func() int64 { return r.store.BytesAfter(r.passed.Load()) }
	r.clients.addSubscriber(r.subscriber)
	defer r.clients.removeSubscriber(r.subscriber)
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return r.follow(ctx, cursor) })
	both.Go(func() error {
		return r.subscriber.conn.RunOrClose(ctx, func() (err error) {
			for err == nil {
				err = receive()
			}
			return err
		})
	})
	return both.Wait()
}

// follow sends what the cursor reads, no faster than the subscriber takes it, until the log ends.
func (r *logReader) follow(ctx context.Context, cursor *msglog.Cursor) error {
	cursor.Borrow()
	defer cursor.ReleaseAll()
	conn := r.subscriber.conn
	var items []msglog.Item
	for {
		untilMark, cancel := context.WithTimeout(ctx, markInterval)
		var err error
		for err == nil && untilMark.Err() == nil {
			items, err = cursor.Next(untilMark, items[:0])
			for _, item := range items {
				r.send(item)
				if item.Kind == wire.End {
					cancel()
					return nil
				}
			}
			r.passed.Store(cursor.Offset())
			clear(items)
			cursor.ReleaseItems()
			if conn.Behind() {
				cursor.ReleaseAll() // Memory that it was granted during the wait would lie unused.
			}
			err = errors.Join(err, conn.CatchUp(ctx))
		}
		cancel()
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		r.send(markItem(cursor.Offset()))
	}
}

// send sends the subscriber its part of a frame. A plain subscriber gets only messages.
func (r *logReader) send(item msglog.Item) {
	switch f := item.Frame; f.Kind {
	case wire.Messages:
		r.sendMatching(f.Messages(), item.StoredMicros, item.Borrowed)
		return
	case wire.Mark:
		if missed := f.Mark().Missed; missed > 0 {
			r.clients.countOut(r.subscriber, tally{}, missed)
		}
	case wire.Fence: // A stream that waits at a fence must count as having passed all before it.
		r.send(markItem(f.Fence().Offset))
	case wire.History:
		if !r.subscriber.isCurrent {
			return
		}
	}
	if !r.subscriber.plain {
		r.subscriber.writeFrame(item.Frame)
	}
}

func markItem(offset int64) msglog.Item {
	return msglog.Item{Frame: wire.MarkFrame{Offset: offset}.Frame()}
}

// sendMatching sends the matching messages of a batch. For a Go subscriber each span is a frame of its
// own, so that it can tell every message's offset.
func (r *logReader) sendMatching(frame wire.MessagesFrame, storedMicros int64, borrowed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, chunk, before := r.subscriber, frame.Batch.Bytes, frame.Offset-frame.Batch.Count
	r.collector.collect(chunk, fromLog)
	var age time.Duration
	if r.collector.found.ttl > 0 {
		age = r.store.Age(jobs.Stamp{Offset: frame.Offset, Time: storedMicros})
	}
	for _, n := range r.collector.narrow(s, chunk, age) {
		r.store.CountExpired(before + n + 1)
	}
	var sent tally
	r.parts, r.headers = r.parts[:0], r.headers[:0]
	for _, span := range s.spans {
		if !s.plain {
			frame.Batch.Count, frame.Offset = span.messages, before+span.first+span.messages
			header := frame.Frame()
			if s.isCurrent {
				header = frame.WithTime(storedMicros).Frame()
			}
			at := len(r.headers)
			r.headers = header.AppendHeader(r.headers, span.end-span.start)
			r.parts = append(r.parts, r.headers[at:])
		}
		r.parts = append(r.parts, chunk[span.start:span.end])
		sent.add(span.tally)
	}
	if len(r.parts) > 0 {
		s.write(!borrowed, r.parts...) // r.headers change too, but parts so small are always copied.
		r.clients.countOut(s, sent, 0)
	}
	clear(r.parts)
}
