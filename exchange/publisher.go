package exchange

import (
	"slices"
	"time"

	"github.com/roq-go/roq/exchange/internal/stored"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// maxAbsentSenders bounds the publishers that are remembered after they vanished without a goodbye.
const maxAbsentSenders = 100_000

// publisher is one publisher's connection. The router's lock guards it.
type publisher struct {
	// name is empty for a plain publisher until its first message.
	name  string
	plain bool
	// sender is set for a Go publisher of a transient queue.
	sender *sender
	// leaving is set once a plain publisher has said so. It is still forwarded, but not counted.
	leaving bool

	sent, sampled, perSecond tally
}

// sender is what is remembered of a Go publisher across its connections, to recognise resends.
type sender struct {
	id          stored.PublisherID
	next        int64 // the number of its next new message
	offset      int64 // of the stream, after its last message
	connections int
	lastSeen    time.Time
}

func (r *router) join(p *publisher) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.publishers[p] = struct{}{}
	r.news.Notify()
}

func (r *router) name(p *publisher, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p.name = name
	r.news.Notify()
}

// joinGo adds a Go publisher, and puts its fences into the stream ahead of its messages.
func (r *router) joinGo(id stored.PublisherID, hello wire.Hello) (*publisher, wire.Welcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, known := r.senders[id.Owned]
	if !known {
		s = &sender{id: id}
		r.senders[id.Owned] = s
	}
	s.next = max(s.next, hello.Next) // it may have sent the ones between elsewhere, or given them up
	s.connections++
	p := &publisher{name: hello.Client, sender: s}
	r.publishers[p] = struct{}{}
	if len(hello.Fences) > 0 {
		r.fences.add(hello.Fences)
		for subscriber := range r.subscribers {
			if !subscriber.plain {
				subscriber.fences.add(hello.Fences)
			}
		}
		r.settleAll()
	}
	r.news.Notify()
	return p, wire.Welcome{Known: known, MaxPayload: r.maxPayload, Subscribers: len(r.subscribers)}
}

func (r *router) confirmation(p *publisher) wire.Header {
	r.mu.Lock()
	defer r.mu.Unlock()
	return wire.Header{Kind: wire.Confirm, Seq: p.sender.next, Offset: p.sender.offset, Count: int64(len(r.subscribers))}
}

// leave removes p. After a goodbye there can be no resends, so there is nothing to remember.
func (r *router) leave(p *publisher, goodbye bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.publishers, p)
	if s := p.sender; s == nil {
		r.departed.add(p.name)
	} else {
		s.connections--
		s.lastSeen = time.Now()
		if s.connections == 0 && (goodbye || len(r.senders) > len(r.publishers)+maxAbsentSenders) {
			delete(r.senders, s.id.Owned)
		}
		r.settleAll() // subscribers that wait at its fence elsewhere need to hear this offset
	}
	r.left.Broadcast()
	r.news.Notify()
}

// announceLeaving reports whether a plain publisher of this name is here, or has just been.
func (r *router) announceLeaving(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := slices.Contains(r.departed, name)
	for p := range r.publishers {
		if p.plain && p.name == name && name != "" {
			p.leaving, known = true, true
		}
	}
	r.news.Notify()
	return known
}

func (r *router) forgetAbsentSenders(now time.Time) {
	for id, s := range r.senders {
		if s.connections == 0 && now.Sub(s.lastSeen) > wire.PublisherMemory {
			delete(r.senders, id)
		}
	}
}

// recentNames are the last plain publishers to leave: some close their socket before they say so.
type recentNames []string

func (names *recentNames) add(name string) {
	const keep = 256
	if name != "" {
		*names = append((*names)[max(0, len(*names)-keep+1):], name)
	}
}
