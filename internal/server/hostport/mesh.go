// Package hostport carries messages from host to host, over one connection per direction that all
// queues share. Like a datagram, a message may be lost, so each must be safe to send again.
package hostport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// maxBacklog bounds the bytes that wait for one host.
	maxBacklog = 32 << 20
	// The receiver sends a sign of life every pulse. After silence the sender dials again, which
	// recovers from a partition far sooner than TCP's retransmissions would.
	pulse   = 500 * time.Millisecond
	silence = 3 * time.Second
)

// Topic says what a message is.
type Topic byte

// The topics.
const (
	Report Topic = iota + 1 // a cluster.Report
	Open                    // a cluster.OpenOrder
	Raft                    // an envelope of package replica
)

// Port is one roqd's own port, and its connections to the others.
type Port struct {
	name    string
	local   string // the address that the port is bound to
	hostID  string
	cluster func() string
	level   func() int
	port    *server.Listener
	limits  server.Limits
	dialer  wire.Dialer
	topics  map[Topic]func([]byte) error
	clients func(context.Context, *zmtp.Conn, wire.Hello) error
	log     *slog.Logger
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex
	links map[string]*link
}

// link is the way to one host. It has a connection, or is dialling and keeps what is sent meanwhile.
type link struct {
	conn    *zmtp.Conn
	waiting []byte
}

// Close frees the port, ends all connections, and waits for their goroutines.
func (m *Port) Close() {
	m.port.Close()
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.workers.Wait()
}

// Send queues a message for the host of this name, without blocking. It reports false if the
// message is sure to be lost.
func (m *Port) Send(host string, topic Topic, body []byte) bool {
	head := append(zmtp.AppendHeader(nil, 1+len(body), false), byte(topic))
	m.mu.Lock()
	l := m.links[host]
	if l == nil && m.ctx.Err() == nil {
		l = new(link)
		m.links[host] = l
		m.workers.Go(func() { m.keep(host, l) })
	}
	if l == nil || l.conn == nil {
		defer m.mu.Unlock()
		if l == nil || len(l.waiting) > maxBacklog {
			return false
		}
		l.waiting = append(append(l.waiting, head...), body...)
		return true
	}
	c := l.conn
	m.mu.Unlock()
	return c.Pending() < maxBacklog && c.Write(head, body) == nil
}

// keep dials for as long as there is something to send, and holds the connection while it lasts.
func (m *Port) keep(host string, l *link) {
	for retry := backoff.Reconnect(); ; {
		c, welcome, err := wire.Open(m.ctx, m.dialer, host, wire.Hello{Service: wire.Mesh, Cluster: m.cluster()})
		if err == nil {
			retry.Reset()
			err = c.Within(m.ctx, func() error { return m.use(l, c, welcome.Level) })
			c.Close()
		}
		if !zmtp.IsHangUp(err) {
			m.log.Warn("cannot reach another host", "host", host, "cause", err)
		}
		m.mu.Lock()
		l.conn, l.waiting = nil, nil
		m.mu.Unlock()

		retry.Wait(m.ctx)
		if m.dropIfUnused(host, l) {
			return
		}
	}
}

func (m *Port) dropIfUnused(host string, l *link) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	unused := len(l.waiting) == 0 || m.ctx.Err() != nil
	if unused {
		delete(m.links, host)
	}
	return unused
}

func (m *Port) use(l *link, c *zmtp.Conn, theirs int) error {
	if err := level.Admit(m.level(), theirs); err != nil {
		return err
	}
	m.mu.Lock()
	err := c.Write(l.waiting)
	l.conn, l.waiting = c, nil
	m.mu.Unlock()
	for err == nil {
		c.SetReadDeadline(time.Now().Add(silence))
		_, err = c.Receive(wire.MaxDocument)
		err = cmp.Or(err, level.Admit(m.level(), theirs))
	}
	return err
}

func (m *Port) serveHost(c *zmtp.Conn, hello wire.Hello) error {
	if err := Authorize(c, hello, auth.WholeCluster); err != nil {
		return err
	}
	if ours := m.cluster(); ours != "" && hello.Cluster != "" && hello.Cluster != ours {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%s belongs to cluster %s, not %.16s", m.name, ours, hello.Cluster)
	}
	if err := level.Admit(m.level(), hello.Level); err != nil {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
	}
	if err := wire.Accept(c, wire.Welcome{Host: m.hostID}); err != nil {
		return err
	}
	defer c.Close()
	defer c.StartPulse(pulse, func() error { return c.Send(nil) })()
	for {
		frames, err := c.Receive(cluster.MaxDocument + m.limits.Message)
		if err != nil {
			return err
		}
		if len(frames) != 1 || len(frames[0]) == 0 {
			return errors.New("a message between hosts is one frame that starts with its topic")
		}
		if err := m.deliver(Topic(frames[0][0]), frames[0][1:]); err != nil {
			return err
		}
	}
}

func (m *Port) deliver(topic Topic, body []byte) error {
	switch receive := m.topics[topic]; {
	case receive != nil:
		return receive(body)
	case topic == Report || topic == Open:
		return nil // These are for a host, and this roqd runs only a GCM.
	default:
		return fmt.Errorf("the topic %d is unknown to this version of RoQ", topic)
	}
}
