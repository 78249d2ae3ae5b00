package exchange

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxDeparted bounds the names that are kept of publishers which have disconnected.
const maxDeparted = 256

// publisher is one publisher's connection. The lock of the clients guards it.
type publisher struct {
	conn *zmtp.Conn
	// name is empty for a plain publisher until its first message.
	name  string
	plain bool
	// sequence is set for a Go publisher of a transient Exchange.
	sequence *sequence
	// leaving is set once a plain publisher has said that it leaves. It is still read, but not reported.
	leaving bool
	// sent is its total, sampled that total at the last sample, and perSecond the rate before that sample.
	sent, sampled, perSecond tally
}

// clients lists an Exchange's publishers and subscribers, and counts their traffic.
type clients struct {
	changed notify.Signal // notified when a client comes or goes

	mu          sync.Mutex
	total       bsonproto.Traffic
	publishers  map[*publisher]struct{}
	subscribers map[*subscriber]struct{}
	// departed names the last publishers to disconnect, since some say only afterwards that they leave.
	// It omits those that a sequence remembers.
	departed      []string
	publisherLeft notify.Cond
	// sampled is the total at the time sampledAt, and perSecond the rate before that.
	sampled, perSecond bsonproto.Traffic
	sampledAt          time.Time
}

// change runs do under the lock, and has the result reported.
func (c *clients) change(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
	c.changed.Notify()
}

func (c *clients) addSubscriber(s *subscriber)       { c.change(func() { c.subscribers[s] = struct{}{} }) }
func (c *clients) removeSubscriber(s *subscriber)    { c.change(func() { delete(c.subscribers, s) }) }
func (c *clients) addPublisher(p *publisher)         { c.change(func() { c.publishers[p] = struct{}{} }) }
func (c *clients) setName(p *publisher, name string) { c.change(func() { p.name = name }) }

func (c *clients) removePublisher(p *publisher) {
	c.change(func() {
		delete(c.publishers, p)
		if p.sequence == nil && p.name != "" {
			c.departed = append(c.departed[max(0, len(c.departed)-maxDeparted+1):], p.name)
		}
		c.publisherLeft.Broadcast()
	})
}

// markLeaving reports whether a plain publisher of this name is connected, or the name has just departed.
func (c *clients) markLeaving(name string) (known bool) {
	c.change(func() {
		known = slices.Contains(c.departed, name)
		for p := range c.publishers {
			if p.plain && p.name == name && name != "" {
				p.leaving, known = true, true
			}
		}
	})
	return known
}

// awaitPublishers waits until the publishers, or only the plain ones, have left, and at most for limit.
// It reports whether some are still there, and messages came meanwhile.
func (c *clients) awaitPublishers(ctx context.Context, limit time.Duration, onlyPlain bool) (busy bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.total.MessagesIn
	err := c.publisherLeft.Until(ctx, &c.mu, func() bool {
		for p := range c.publishers {
			if p.plain || !onlyPlain {
				return false
			}
		}
		return true
	})
	return err != nil && c.total.MessagesIn != before
}

func (c *clients) countIn(p *publisher, received tally) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countInLocked(p, received)
}

func (c *clients) countInLocked(p *publisher, received tally) {
	p.sent.add(received)
	c.total.MessagesIn += received.messages
	c.total.BytesIn += received.bytes
}

// countOut counts the messages that a subscriber was sent, and those that it has missed.
func (c *clients) countOut(s *subscriber, sent tally, dropped int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countOutLocked(s, sent, dropped)
}

func (c *clients) countOutLocked(s *subscriber, sent tally, dropped int64) {
	c.total.MessagesOut += sent.messages
	c.total.BytesOut += sent.bytes
	c.total.Dropped += dropped
	s.dropped += dropped
}

// subscriber is one subscriber's connection.
type subscriber struct {
	conn  *zmtp.Conn
	id    string
	plain bool
	// isCurrent is false for a plain subscriber, and for a Go subscriber of level 1. Those know no attributes,
	// and no History or Stored frame.
	isCurrent bool
	prefixes  zmtp.Subscriptions
	// patterns has no repeats. Only a Go subscriber has any.
	patterns []string
	// sample, if above 1, asks for one matching message in so many. sampled counts toward the next.
	sample, sampled int
	// spans are its messages in the chunk that was collected last.
	spans []span
	// dropped counts the messages that it has missed. The lock of the clients guards it.
	dropped int64
	// unread, in a durable Exchange, returns the bytes of the stored messages that it has not reached.
	unread func() int64
	// live is used only by a transient Exchange.
	live liveState
}

func newPlainSubscriber(c *zmtp.Conn) *subscriber {
	return &subscriber{conn: c, id: c.RemoteAddr(), plain: true}
}

func newGoSubscriber(c *zmtp.Conn, hello wire.Hello) (*subscriber, error) {
	if err := message.CheckPatterns(hello.Patterns); err != nil {
		return nil, err
	}
	s := &subscriber{conn: c, id: fmt.Sprintf("%.16s", hello.Client), sample: hello.Sample, isCurrent: hello.Level > level.First}
	s.patterns = slices.Compact(slices.Sorted(slices.Values(hello.Patterns)))
	for _, prefix := range hello.Prefixes {
		if _, err := s.prefixes.Add(string(prefix)); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// write queues parts. If shared is set, nobody will change them, so they need not be copied.
func (s *subscriber) write(shared bool, parts ...[]byte) {
	// A broken connection also fails its next read, which reports the error and removes the subscriber.
	if shared {
		_ = s.conn.WriteShared(parts...)
	} else {
		_ = s.conn.Write(parts...)
	}
}

func (s *subscriber) writeFrame(f wire.Frame) { _ = f.Write(s.conn) } // See write about the error.

// readSubscription waits for a plain subscriber's next message, and applies it to s.prefixes.
func (x *Exchange) readSubscription(s *subscriber) (prefix string, change zmtp.Change, err error) {
	frames, err := s.conn.Receive(x.config.Server.Limits().Request)
	if err != nil {
		return "", zmtp.Unchanged, err
	}
	return s.prefixes.Apply(frames)
}

// readProgress waits for the only frame that a Go subscriber or a caller sends.
func readProgress(c *zmtp.Conn) error {
	f, err := wire.ReadFrame(c, wire.Overhead)
	if err == nil && f.Kind != wire.Progress {
		return f.Kind.Unexpected()
	}
	return err
}
