package relay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// maxLag is how many bytes of a durable queue may wait for a sink on the shared feed.
const maxLag = 1 << 20

// feed reads one queue for its subscriptions. It reads all keys and filters them here, so that a prefix
// can come or go without disturbing the order or the position of the others.
type feed struct {
	relay  *Relay
	queue  string
	router router
	// only is the one sink of a private feed, which may wait for that sink for ever. It is nil in a shared feed.
	only Sink
	stop context.CancelFunc
	done chan struct{}
	// attached is set while the feed reads its queue. The relay's lock guards it.
	attached bool

	// These fields decide where the next subscriber begins in a durable queue.
	since      time.Time // when the feed was made
	tried      bool      // an attempt to subscribe has failed
	wasMissing bool      // the queue did not exist at some time, so all that it holds now is new
	durable    bool
	queueID    string
	position   client.Position

	// These are the current subscriber, and what it has read and the feed has not yet written.
	sub     *client.Subscriber
	batch   Batch
	entries []entry
	matched []*selection
	parts   [][]byte
}

func newFeed(r *Relay, queue string) *feed {
	return &feed{relay: r, queue: queue, router: router{selections: map[*Subscription]*selection{}}, since: time.Now(), done: make(chan struct{})}
}

func (f *feed) start() {
	ctx, stop := context.WithCancel(f.relay.ctx)
	f.stop = stop
	f.relay.running.Go(func() {
		defer close(f.done)
		f.relay.Retry(ctx, func(c *client.Client) error { return f.run(ctx, c) }, f.noteFailure)
	})
}

func (f *feed) noteFailure(err error) {
	log := f.relay.config.Log.Debug
	if !f.tried {
		log = f.relay.config.Log.Info
	}
	log("a subscription at the gateway waits for its queue", "queue", f.queue, "cause", err)
	f.tried = true
	f.wasMissing = f.wasMissing || errors.Is(err, client.ErrNoQueue)
}

// from chooses where to begin in the durable queue with this ID, so that no message is lost by a wait for the queue.
func (f *feed) from(queueID string) client.Start {
	switch {
	case queueID == f.queueID:
		return f.position
	case f.wasMissing || f.queueID != "":
		return client.FromStart
	}
	return client.Since(f.since)
}

// run reads the queue until that fails. A private feed has a subscriber only while its sink keeps up.
func (f *feed) run(ctx context.Context, c *client.Client) error {
	for {
		if f.only != nil {
			if err := f.only.CatchUp(ctx); err != nil {
				return err
			}
		}
		if err := f.runSubscriber(ctx, c); !errors.Is(err, ErrBehind) {
			return err
		}
	}
}

// runSubscriber opens one subscriber, and passes its messages on until it ends.
func (f *feed) runSubscriber(ctx context.Context, c *client.Client) error {
	config := client.SubscriberConfig{Queue: f.queue, Borrow: true}
	queue, err := c.Queue(ctx, f.queue)
	switch {
	case IsAbsent(err):
		return err
	case err != nil && f.durable:
		config.From = f.position // No GCM answers, so the client will use the addresses that it has cached.
	case err != nil && f.tried:
		return err
	case queue.Storage != nil:
		config.From = f.from(queue.ID)
	}
	f.sub, err = c.SubscribeWith(ctx, config)
	if err != nil {
		return err
	}
	f.queueID, f.durable = cmp.Or(f.sub.Position().QueueID(), queue.ID), f.sub.Durable()
	f.setAttached(true)
	defer f.setAttached(false)
	err = f.sub.Handle(ctx, func(m client.Message, gap *client.Gap) error {
		if gap != nil {
			f.relay.CountGap(gap, len(f.router.subscriptions()), "queue", f.queue)
		} else {
			if err := f.relay.Reserve(ctx, &f.batch, m.Payload, f.sub.KeepAlive); err != nil {
				return err
			}
			start := len(f.batch.Bytes)
			keyEnd := f.batch.AddMessage(f.queue, m.Key, m.Payload, false)
			f.entries = append(f.entries, entry{whole: span{start, len(f.batch.Bytes)}, key: span{keyEnd - len(m.Key), keyEnd}})
		}
		if f.batch.IsFull() || !f.sub.Buffered() {
			return f.flush(ctx)
		}
		return nil
	})
	err = errors.Join(err, f.flush(ctx))
	f.position = f.sub.Position()
	return errors.Join(err, f.sub.Close())
}

func (f *feed) setAttached(attached bool) {
	f.relay.mu.Lock()
	defer f.relay.mu.Unlock()
	f.attached = attached
	if attached {
		for _, s := range f.router.subscriptions() {
			s.logAttached()
		}
	}
}

// flush gives each sink its selection of the batch, in one write. It can fail only in a private feed.
func (f *feed) flush(ctx context.Context) error {
	f.matched = f.router.route(f.matched[:0], f.batch.Bytes, f.entries)
	for _, s := range f.matched {
		switch sink := s.subscription.sink; {
		case f.only != nil:
			f.write(s)
		case f.durable: // A slow sink's later messages can wait in the log, where they slow nobody.
			lagging := sink.Pending() > maxLag // This precedes the write, or one large message would move every sink.
			f.write(s)
			if lagging || !sink.HasRoom() {
				s.subscription.moveToPrivateFeed(f, f.sub.Position())
			}
		case f.awaitRoom(ctx, sink):
			f.write(s)
		default:
			f.drop(s)
		}
		s.runs, s.messages = s.runs[:0], 0
	}
	clear(f.matched)
	f.entries = f.entries[:0]
	f.batch.Reset()
	if f.only == nil || len(f.matched) == 0 {
		return nil
	}
	return f.relay.KeepUp(ctx, f.only)
}

// awaitRoom waits for a sink that is full and still reads, which slows the queue's publishers. It
// reports whether the sink has room.
func (f *feed) awaitRoom(ctx context.Context, sink Sink) bool {
	for !f.relay.config.DropWhenSlow && !sink.HasRoom() && !sink.Stalled() && ctx.Err() == nil {
		f.sub.KeepAlive()                                  // An Exchange would otherwise drop the messages of all the feed's sinks.
		_ = sink.AwaitProgress(ctx, wire.ProgressInterval) // It fails only if ctx has ended.
	}
	return sink.HasRoom()
}

func (f *feed) write(s *selection) {
	for _, run := range s.runs {
		f.parts = append(f.parts, f.batch.Bytes[run.start:run.end])
	}
	write := Sink.Write
	if f.batch.IsOversize() {
		write = Sink.WriteShared
	}
	if write(s.subscription.sink, f.parts...) == nil { // The owner of a broken sink closes its subscription.
		f.relay.Out.Add(s.messages)
	}
	clear(f.parts)
	f.parts, s.dropping = f.parts[:0], false
}

func (f *feed) drop(s *selection) {
	if s.dropping {
		f.relay.Dropped.Add(s.messages)
		return
	}
	s.dropping = true
	f.relay.CountGap(&client.Gap{Dropped: s.messages}, 1, "queue", f.queue, "peer", s.subscription.sink.RemoteAddr())
}
