package exchange

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/stored"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// readAhead bounds what waits for a subscriber of a durable Exchange. The rest waits in the log.
const readAhead = 256 << 10

// pendingLimit is readAhead, or 0 while memory is short.
func (x *Exchange) pendingLimit() int64 {
	if x.config.Server.Memory().Tight() {
		return 0
	}
	return readAhead
}

// reader feeds one subscriber from the log. It has a collector to itself, and so slows nobody.
type reader struct {
	*subscriber
	x *Exchange
	// level is that of a Go subscriber's version.
	level int

	mu sync.Mutex // a plain subscriber changes its prefixes while it is fed
	collector
	parts [][]byte
	heads []byte
}

func (x *Exchange) newReader(s *subscriber) *reader {
	r := &reader{subscriber: s, x: x, collector: collector{maxPayload: maxStoredPayload}}
	for prefix := range s.prefixes.All {
		r.collector.prefixes.Add(prefix, s)
	}
	return r
}

// maxStoredPayload lets a message be read that was stored under a higher limit than today's.
const maxStoredPayload = 1 << 30

func (x *Exchange) serveDurableSubscriber(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	s, err := x.newGoSubscriber(c, hello)
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
	}
	cursor, err := x.store.Read(ctx, hello)
	if errors.Is(err, stored.ErrOtherHistory) {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
	}
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "Exchange %d: %v", x.config.ID, err)
	}
	// The log may hold messages from under a higher limit, but the connection ends with this leader's term.
	if err := wire.Accept(c, wire.Welcome{
		Offset: cursor.Offset, MaxPayload: max(x.router.maxPayload, cursor.Largest),
		History: cursor.History, Rewound: cursor.Rewound, Trimmed: cursor.Trimmed,
	}); err != nil {
		return err
	}
	r := x.newReader(s)
	r.level = hello.Level
	return r.run(ctx, cursor, func() error { return readProgress(c) })
}

func (x *Exchange) servePlainReader(ctx context.Context, c *zmtp.Conn) error {
	r := x.newReader(&subscriber{conn: c, id: c.RemoteAddr(), plain: true})
	if err := r.takeSubscription(); err != nil { // the cursor must not pass messages before it has one
		return err
	}
	cursor, err := x.store.Read(ctx, wire.Hello{From: wire.FromNow})
	if err != nil {
		return err
	}
	return r.run(ctx, cursor, r.takeSubscription)
}

func (r *reader) takeSubscription() error {
	frames, err := r.conn.Receive(r.x.config.Server.Limits().Request)
	if err != nil {
		return err
	}
	prefix, change, err := r.subscriber.prefixes.Apply(frames)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resubscribe(r.subscriber, prefix, change)
	return err
}

// run feeds the subscriber, and calls listen again and again, until either fails.
func (r *reader) run(ctx context.Context, cursor *stored.Cursor, listen func() error) error {
	defer r.x.router.countReader(r.subscriber)()
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return r.feed(ctx, cursor) })
	both.Go(func() error {
		return r.conn.Within(ctx, func() (err error) {
			for err == nil {
				err = listen()
			}
			return err
		})
	})
	return both.Wait()
}

func (r *reader) feed(ctx context.Context, cursor *stored.Cursor) error {
	defer cursor.Close()
	var records []stored.Record
	for {
		// The mark that ends each round is also the pulse, and moves a filtered subscriber on.
		round, cancel := context.WithTimeout(ctx, wire.PulseInterval-100*time.Millisecond)
		var err error
		for err == nil && round.Err() == nil {
			records, err = cursor.Next(round, records[:0])
			for _, record := range records {
				if r.send(record); record.Kind == wire.End {
					cancel()
					return nil
				}
			}
			clear(records)
			cursor.Done()
			limit := r.x.pendingLimit()
			if r.conn.Pending() > limit {
				cursor.Close() // Memory that came free for it now would lie unused.
			}
			err = errors.Join(err, r.conn.AwaitPending(ctx, limit))
		}
		if cancel(); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		r.send(stored.Record{Header: wire.Header{Kind: wire.Mark, Offset: cursor.Offset}})
	}
}

func (r *reader) send(record stored.Record) {
	if record.Kind != wire.Messages {
		if record.Kind == wire.Mark && record.Count > 0 {
			r.x.router.countOut(r.subscriber, tally{}, record.Count)
		}
		if record.Kind == wire.Fence { // a stream that waits must count as having passed all before
			r.send(stored.Record{Header: wire.Header{Kind: wire.Mark, Offset: record.Offset}})
		}
		if !r.plain && (record.Kind != wire.History || r.level > level.First) {
			r.writeFrame(record.Header, record.Body)
		}
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.collect(record.Body); r.subscriber.sample > 1 {
		r.collector.sample(r.subscriber, record.Body)
	}
	// Each run is a frame of its own, so that the subscriber knows every message's offset.
	var sent tally
	first, h := record.Offset-record.Count, record.Header
	r.parts, r.heads = r.parts[:0], r.heads[:0]
	for _, run := range r.runs {
		if !r.plain {
			h.Count, h.Offset = run.messages, first+run.first+run.messages
			at := len(r.heads)
			r.heads = h.Append(r.heads, run.end-run.start)
			r.parts = append(r.parts, r.heads[at:])
		}
		r.parts = append(r.parts, record.Body[run.start:run.end])
		sent.add(run.tally)
	}
	if len(r.parts) > 0 {
		r.write(true, r.parts...) // only the log's own bytes are large enough to be kept
		r.x.router.countOut(r.subscriber, sent, 0)
	}
	clear(r.parts)
}

// countReader lists a reader among the subscribers until the returned function is called.
func (r *router) countReader(s *subscriber) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.reads = true
	r.subscribers[s] = struct{}{}
	r.news.Notify()
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.subscribers, s)
		r.news.Notify()
	}
}

func (r *router) countIn(p *publisher, taken tally) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.take(p, taken)
}

func (r *router) countOut(s *subscriber, sent tally, dropped int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.total.MessagesOut += sent.messages
	r.total.BytesOut += sent.bytes
	r.total.Dropped += dropped
	s.dropped += dropped
}
