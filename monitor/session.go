package monitor

import (
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Serve takes over a Go client's connection to the host's own port, and returns when it has ended.
func (m *Monitor) Serve(c *zmtp.Conn, hello wire.Hello) error {
	if hello.Client == "" || len(hello.Client) > maxPublisherID {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "a client needs an ID of 1 to %d bytes", maxPublisherID)
	}
	if !m.join(c, hello) {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "the Monitor has stopped")
	}
	defer m.serving.Done()
	defer m.leave(c, hello.Client)
	return c.Within(m.stopped, func() error {
		for {
			var status wire.Status
			if err := wire.Receive(c, m.config.Server.Limits().Request, &status); err != nil {
				return err
			}
			if err := m.takeStatus(c, hello, status); err != nil {
				return err
			}
		}
	})
}

func (m *Monitor) join(c *zmtp.Conn, hello wire.Hello) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped.Err() != nil {
		return false
	}
	m.serving.Add(1)
	_ = wire.Accept(c, wire.Welcome{StatPeriod: m.config.StatPeriod}) // A failure also ends the session's reader.
	sendNotice(c, bsonproto.Marshal(wire.Notice{Queue: &m.roster.queue}))
	if hello.Service == wire.MonitorSubscriber {
		m.subscribers[c] = struct{}{}
		return true
	}
	m.publishers[hello.Client] = c
	if !m.adopt(hello.Client, hello.Epoch) {
		m.assign(hello.Client, c, time.Now())
	}
	return true
}

func (m *Monitor) leave(c *zmtp.Conn, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.subscribers, c)
	if m.publishers[id] == c {
		delete(m.publishers, id)
		m.roster.forget(id)
	}
}

func (m *Monitor) takeStatus(c *zmtp.Conn, hello wire.Hello, status wire.Status) error {
	if status.KPI != nil && hello.Service == wire.MonitorSubscriber { // a publisher may lack the right
		return m.config.SubscriberReport(*status.KPI)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.publishers[hello.Client] == c && m.adopt(hello.Client, status.Using) {
		// An order that crossed this status would otherwise have the last word there, and not here.
		sendNotice(c, bsonproto.Marshal(wire.Notice{Assigned: status.Using}))
	}
	return nil
}

// adopt accepts the Exchange that a publisher is already using, if the queue has it.
func (m *Monitor) adopt(id string, epoch int64) bool {
	if !m.roster.has(epoch) {
		return false
	}
	m.roster.place(id, placement{epoch: epoch})
	return true
}

func (m *Monitor) assign(id string, c *zmtp.Conn, now time.Time) {
	if x, ok := m.roster.assign(id, false, now); ok {
		sendNotice(c, bsonproto.Marshal(wire.Notice{Assigned: x.Epoch}))
	}
}

func (m *Monitor) notifyAll(notice wire.Notice) {
	if len(m.publishers)+len(m.subscribers) == 0 {
		return
	}
	doc := bsonproto.Marshal(notice)
	for _, c := range m.publishers {
		sendNotice(c, doc)
	}
	for c := range m.subscribers {
		sendNotice(c, doc)
	}
}

func sendNotice(c *zmtp.Conn, doc []byte) {
	_ = c.Send(doc) // a failure also ends the session's reader, and the client comes back for the news
}
