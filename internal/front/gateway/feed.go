package gateway

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxLag is how much of a durable queue may wait for a socket on the shared feed.
const maxLag = 1 << 20

// feed brings one queue's messages to its taps. It reads the whole queue and filters here, so that
// one prefix can come or go without disturbing the order or the position of the others.
type feed struct {
	g        *Gateway
	queue    string
	audience *audience
	// private is set if it is one tap's own, and so may wait for that socket for ever.
	private  bool
	cancel   context.CancelFunc
	done     chan struct{}
	attached bool // guarded by the lock of all feeds

	// Where the next attempt begins, in a durable queue.
	since    time.Time
	tried    bool
	missed   bool // the queue did not exist at some time, so all of the present one is news
	queueID  string
	position client.Position

	// The attempt at hand, and what it has read and not yet written.
	sub     *client.Subscriber
	durable bool
	batch   batch
	entries []entry
	matched []*share
	parts   [][]byte
}

func (f *feed) noteFailure(err error) {
	log := f.g.config.Log.Debug
	if !f.tried {
		log = f.g.config.Log.Info
	}
	log("a subscription at the gateway waits for its queue", "queue", f.queue, "cause", err)
	f.tried = true
	f.missed = f.missed || errors.Is(err, client.ErrNoQueue)
}

// start chooses where to begin in the durable queue with this ID, so that no wait loses a message.
func (f *feed) start(queueID string) client.Start {
	switch {
	case queueID == f.queueID:
		return f.position
	case f.missed || f.queueID != "":
		return client.FromStart
	}
	return client.Since(f.since)
}

// relay feeds the taps until the subscription fails. A private feed reads only while its socket does.
func (f *feed) relay(ctx context.Context, c *client.Client) error {
	for {
		if f.private {
			for _, t := range f.audience.taps() {
				if err := t.conn.AwaitPending(ctx, f.g.pendingLimit()); err != nil {
					return err
				}
			}
		}
		if err := f.runSubscriber(ctx, c); !errors.Is(err, errStalled) {
			return err
		}
	}
}

// runSubscriber runs one subscriber to its end.
func (f *feed) runSubscriber(ctx context.Context, c *client.Client) error {
	config := client.SubscriberConfig{Queue: f.queue, Borrow: true}
	queue, err := c.Queue(ctx, f.queue)
	switch {
	case isAbsent(err):
		return err
	case err != nil && f.durable:
		config.From = f.position // without a GCM, the client's cache must do
	case err != nil && f.tried:
		return err
	case queue.Storage != nil:
		config.From = f.start(queue.ID)
	}
	if f.sub, err = c.SubscribeWith(ctx, config); err != nil {
		return err
	}
	storedIn, _, durable := strings.Cut(f.sub.Position().String(), "/") // it has the ID even without a GCM
	f.queueID, f.durable = cmp.Or(storedIn, queue.ID), durable
	f.g.feeds.setAttached(f, true)
	defer f.g.feeds.setAttached(f, false)
	err = f.sub.Handle(ctx, func(m client.Message, gap *client.Gap) error {
		if gap != nil {
			f.g.counts.gap(gap, f.audience.size(), "queue", f.queue)
		} else {
			if err := f.g.makeRoom(ctx, &f.batch, m.Payload, f.sub.KeepAlive); err != nil {
				return err
			}
			f.entries = append(f.entries, f.batch.addMessage(f.queue, m.Key, m.Payload, false))
		}
		if len(f.batch.bytes) >= batchSize || !f.sub.Buffered() {
			return f.flush(ctx)
		}
		return nil
	})
	err = errors.Join(err, f.flush(ctx))
	f.position = f.sub.Position()
	return errors.Join(err, f.sub.Close())
}

// flush gives each socket its share of the batch, in one write. Only a private feed can fail.
func (f *feed) flush(ctx context.Context) error {
	var own *zmtp.Conn
	f.matched = f.audience.divide(f.matched[:0], f.batch.bytes, f.entries)
	for _, s := range f.matched {
		switch c := s.tap.conn; {
		case f.private:
			f.write(s)
			own = c
		case f.durable: // the rest can wait in the log, where it slows nobody
			lags := c.Pending() > maxLag // judged first, or one large message would split off every socket
			if f.write(s); lags || !c.HasRoom() {
				f.g.feeds.split(s.tap, f, f.sub.Position())
			}
		case f.pace(ctx, c):
			f.write(s)
		default:
			f.drop(s)
		}
		s.reset()
	}
	clear(f.matched)
	f.entries = f.entries[:0]
	f.batch.reset()
	if own == nil {
		return nil
	}
	return f.g.keepUp(ctx, own)
}

// pace waits for a socket that is full and still reads, which slows the queue's publishers, and
// reports whether it has room.
func (f *feed) pace(ctx context.Context, c *zmtp.Conn) (room bool) {
	for !f.g.config.DropWhenSlow && !c.HasRoom() && ctx.Err() == nil {
		last, next := c.Progress()
		if time.Since(last) >= zmtp.StockStall || c.HasRoom() {
			break
		}
		f.sub.KeepAlive() // An Exchange would otherwise drop the messages of all the feed's sockets.
		select {
		case <-next:
		case <-time.After(wire.ProgressInterval):
		case <-ctx.Done():
		}
	}
	return c.HasRoom()
}

func (f *feed) write(s *share) {
	for _, run := range s.runs {
		f.parts = append(f.parts, f.batch.bytes[run.start:run.end])
	}
	write := s.tap.conn.Write
	if f.batch.isOversize() { // it is not used again, so one copy serves all sockets
		write = s.tap.conn.WriteShared
	}
	if write(f.parts...) == nil { // a broken connection also fails its reader, which closes the tap
		f.g.counts.out.Add(s.messages)
	}
	clear(f.parts)
	f.parts, s.losing = f.parts[:0], false
}

func (f *feed) drop(s *share) {
	if s.losing {
		f.g.counts.dropped.Add(s.messages)
		return
	}
	s.losing = true
	f.g.counts.gap(&client.Gap{Dropped: s.messages}, 1, "queue", f.queue, "peer", s.tap.conn.RemoteAddr())
}
