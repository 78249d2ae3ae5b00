package server

import (
	"context"
	"sync"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Broadcast is a PUB socket for reports and notices. A subscriber that falls far behind is
// disconnected, and starts again from the latest when it is back. The zero value is ready for use.
type Broadcast struct {
	// Latest, if set, returns the messages that a new subscriber gets at once. It runs with the
	// broadcast locked, so no newer message can overtake them, and must not call Publish.
	Latest func() [][][]byte

	mu        sync.Mutex
	filter    message.Filter[*subscriber]
	published int64
}

// subscriber is one peer of a [Broadcast], whose lock guards it.
type subscriber struct {
	conn     *zmtp.Conn
	prefixes zmtp.Subscriptions
	// last is the number of the last message that it got, so that it gets each once, however many prefixes match.
	last int64
}

// Service returns the service that subscribers connect to.
func (b *Broadcast) Service(name string) Service {
	return Service{Name: name, Peers: zmtp.Subscribers, Serve: b.Serve}
}

// Serve follows the subscriptions of one peer until it leaves.
func (b *Broadcast) Serve(_ context.Context, c *zmtp.Conn) error {
	s := &subscriber{conn: c}
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		for prefix := range s.prefixes.All {
			b.filter.Remove(prefix, s)
		}
	}()
	for {
		frames, err := c.Receive(peerOf(c).maxRequest)
		if err != nil {
			return err
		}
		if err := b.apply(s, frames); err != nil {
			return err
		}
	}
}

// apply acts on a message from a subscriber.
func (b *Broadcast) apply(s *subscriber, frames [][]byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	prefix, change, err := s.prefixes.Apply(frames)
	switch change {
	case zmtp.Added:
		b.filter.Add(prefix, s)
		return b.sendLatest(s, prefix)
	case zmtp.Removed:
		b.filter.Remove(prefix, s)
	}
	return err
}

// sendLatest sends those of the latest messages that match a new prefix.
func (b *Broadcast) sendLatest(s *subscriber, prefix string) error {
	if b.Latest == nil {
		return nil
	}
	var added message.Filter[*subscriber]
	added.Add(prefix, s)
	for _, frames := range b.Latest() {
		if added.Matches(frames[0]) {
			if err := s.conn.Send(frames...); err != nil {
				return err
			}
		}
	}
	return nil
}

// Publish sends a message to every subscriber with a prefix that matches its first frame.
func (b *Broadcast) Publish(frames ...[]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.published++
	for s := range b.filter.Find(frames[0]).Node.Subscribers {
		if s.last != b.published && (!s.conn.HasRoom() || s.conn.Send(frames...) != nil) {
			s.conn.Interrupt()
		}
		s.last = b.published
	}
}
