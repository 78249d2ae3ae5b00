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
	defer m.step(func(time.Time) { m.machine.leave(c, hello.Client) })
	return c.Within(m.stopped, func() error {
		for {
			var status wire.Status
			if err := wire.Receive(c, m.config.Server.Limits().Request, &status); err != nil {
				return err
			}
			if status.KPI == nil || hello.Service != wire.MonitorSubscriber { // A publisher may lack the right to report KPIs.
				m.step(func(time.Time) { m.machine.publisherUses(c, hello.Client, status.Using) })
			} else if err := m.config.SubscriberReport(*status.KPI); err != nil {
				return err
			}
		}
	})
}

// join welcomes a client, unless the Monitor has stopped.
func (m *Monitor) join(c *zmtp.Conn, hello wire.Hello) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped.Err() != nil {
		return false
	}
	m.serving.Add(1)
	_ = wire.Accept(c, wire.Welcome{StatPeriod: m.config.StatPeriod}) // A failure also ends the session's reader.
	m.machine.join(c, hello, time.Now())
	return true
}
