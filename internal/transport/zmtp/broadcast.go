package zmtp

import (
	"context"
	"sync"
)

// Broadcast is a PUB socket for reports and notices. A subscriber that falls far behind is
// disconnected, and starts again from the latest when it is back. The zero value is ready for use.
type Broadcast struct {
	// Latest, if set, returns the messages that a new subscriber gets at once. It runs with the
	// broadcast locked, so no newer message can overtake them, and must not call Publish.
	Latest func() [][][]byte

	mu    sync.Mutex
	peers map[*Conn]*Subscriptions
}

// Service returns the service that subscribers connect to.
func (b *Broadcast) Service(name string) Service {
	return Service{Name: name, Peers: Subscribers, Serve: b.Serve}
}

// Serve follows one subscriber until it leaves.
func (b *Broadcast) Serve(_ context.Context, c *Conn) error {
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.peers, c)
	}()
	subscriptions := new(Subscriptions)
	for {
		frames, err := c.Receive(c.in.budget.limits.Request)
		if err != nil {
			return err
		}
		if err := b.subscribe(c, subscriptions, frames); err != nil {
			return err
		}
	}
}

func (b *Broadcast) subscribe(c *Conn, subscriptions *Subscriptions, frames [][]byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	prefix, change, err := subscriptions.Apply(frames)
	if len(subscriptions.prefixes) == 0 {
		delete(b.peers, c)
	}
	if change != Added {
		return err
	}
	if b.peers == nil {
		b.peers = map[*Conn]*Subscriptions{}
	}
	b.peers[c] = subscriptions
	if b.Latest == nil {
		return nil
	}
	for _, message := range b.Latest() {
		if hasPrefix(message[0], prefix) {
			if err := c.Send(message...); err != nil {
				return err
			}
		}
	}
	return nil
}

// Publish sends a message to every subscriber whose prefix matches its first frame.
func (b *Broadcast) Publish(frames ...[]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for c, subscriptions := range b.peers {
		for prefix := range subscriptions.All {
			if hasPrefix(frames[0], prefix) {
				if !c.HasRoom() || c.Send(frames...) != nil {
					c.interrupt()
				}
				break
			}
		}
	}
}

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}
