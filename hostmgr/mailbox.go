package hostmgr

import (
	"bytes"
	"context"
	"log/slog"
	"sync"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/transport/mesh"
)

// maxMailboxBytes has room for a few reports of each of 10,000 Exchanges.
const maxMailboxBytes = 16 << 20

// mailbox holds the documents that other hosts have sent to the components here. They share a connection with Raft's
// heartbeats, which must not wait while thousands of reports are decoded.
type mailbox struct {
	arrived notify.Signal

	mu      sync.Mutex
	letters []letter
	bytes   int
}

type letter struct {
	body   []byte
	handle func(body []byte) error
}

// put drops a letter if the mailbox is full. Like any message of the mesh, it is sent again if it still matters.
func (m *mailbox) put(body []byte, handle func([]byte) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bytes < maxMailboxBytes {
		m.letters, m.bytes = append(m.letters, letter{bytes.Clone(body), handle}), m.bytes+len(body)
		m.arrived.Notify()
	}
}

// deliver handles the letters in order, until ctx ends.
func (m *mailbox) deliver(ctx context.Context, logger *slog.Logger) {
	for m.arrived.Wait(ctx) {
		m.mu.Lock()
		letters := m.letters
		m.letters, m.bytes = nil, 0
		m.mu.Unlock()
		for _, l := range letters {
			if err := l.handle(l.body); err != nil {
				logger.Warn("cannot read a message from another host", "cause", err)
			}
		}
	}
}

// route has handle called with the documents of one topic that are sent to this host. It returns the function that
// sends one to any host, this one included.
func route[T any](port *hostport.Port, box *mailbox, topic mesh.Topic, handle func(T)) (send func(host string, doc T)) {
	decodeAndHandle := func(body []byte) error {
		var doc T
		if err := bsonproto.Unmarshal(body, &doc); err != nil {
			return err
		}
		handle(doc)
		return nil
	}
	port.Handle(topic, func(body []byte) error {
		box.put(body, decodeAndHandle)
		return nil
	})
	return func(host string, doc T) {
		if host == port.Name() {
			handle(doc)
		} else {
			port.Send(host, topic, bsonproto.Marshal(doc))
		}
	}
}
