// Package mesh carries messages from host to host, over one connection per direction that all
// queues share. Like a datagram, a message may be lost, so each must be safe to send again.
package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// maxBacklog bounds the bytes that wait for one host.
	maxBacklog = 32 << 20
	// The receiver sends an empty message every pulseInterval. After maxSilence without one the sender
	// dials again, which recovers from a partition far sooner than TCP's retransmissions would.
	pulseInterval = 500 * time.Millisecond
	maxSilence    = 3 * time.Second
)

// Topic is the first byte of a message, and chooses its handler.
type Topic byte

// Config describes one host's end of the mesh.
type Config struct {
	// Dial opens a connection that the other host hands to [Mesh.Serve]. The connection is used for as
	// long as check returns nil, which is asked at first and after each pulse.
	Dial func(ctx context.Context, host string) (c *zmtp.Conn, check func() error, err error)
	// MaxMessage bounds what is received, in bytes.
	MaxMessage int
	Log        *slog.Logger
}

// Mesh is one host's connections to the others.
type Mesh struct {
	config   Config
	handlers map[Topic]func([]byte) error
	ctx      context.Context
	stop     context.CancelFunc
	dialers  sync.WaitGroup

	mu    sync.Mutex
	links map[string]*link
}

// link is the way to one host. It has a connection, or is dialling and keeps what is sent meanwhile.
type link struct {
	conn    *zmtp.Conn
	waiting []byte
}

// New returns a mesh, which dials a host when it first has a message for it.
func New(config Config) *Mesh {
	m := &Mesh{config: config, handlers: map[Topic]func([]byte) error{}, links: map[string]*link{}}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m
}

// Handle hands the messages of a topic to receive, which must not keep the bytes. It must come before Serve.
func (m *Mesh) Handle(topic Topic, receive func([]byte) error) { m.handlers[topic] = receive }

// Close ends the connections that were dialled, and waits for their goroutines.
func (m *Mesh) Close() {
	m.mu.Lock() // Send must not start a goroutine after this.
	m.stop()
	m.mu.Unlock()
	m.dialers.Wait()
}

// Send queues a message for the host of this name, without blocking. It reports false if the
// message is sure to be lost.
func (m *Mesh) Send(host string, topic Topic, body []byte) bool {
	head := append(framing.AppendHeader(nil, 1+len(body), false), byte(topic))
	m.mu.Lock()
	l := m.links[host]
	if l == nil && m.ctx.Err() == nil {
		l = new(link)
		m.links[host] = l
		m.dialers.Go(func() { m.runLink(host, l) })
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

// runLink dials for as long as there is something to send, and holds each connection while it lasts.
func (m *Mesh) runLink(host string, l *link) {
	for retry := backoff.Reconnect(); ; {
		c, check, err := m.config.Dial(m.ctx, host)
		if err == nil {
			retry.Reset()
			err = c.RunOrClose(m.ctx, func() error { return m.useConn(l, c, check) })
			c.Close()
		}
		if !zmtp.IsHangUp(err) {
			m.config.Log.Warn("cannot reach another host", "host", host, "cause", err)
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

func (m *Mesh) dropIfUnused(host string, l *link) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	unused := len(l.waiting) == 0 || m.ctx.Err() != nil
	if unused {
		delete(m.links, host)
	}
	return unused
}

// useConn lets Send write to c, and returns when the other host's pulses stop or check fails.
func (m *Mesh) useConn(l *link, c *zmtp.Conn, check func() error) error {
	if err := check(); err != nil {
		return err
	}
	m.mu.Lock()
	err := c.Write(l.waiting)
	l.conn, l.waiting = c, nil
	m.mu.Unlock()
	for err == nil {
		c.SetReadDeadline(time.Now().Add(maxSilence))
		_, err = c.Receive(m.config.MaxMessage)
		err = cmp.Or(err, check())
	}
	return err
}

// Serve delivers the messages of a connection that another host has dialled, until it or a handler fails.
func (m *Mesh) Serve(c *zmtp.Conn) error {
	defer c.Close()
	defer c.StartPulse(pulseInterval, func() error { return c.Send(nil) })()
	for {
		frames, err := c.Receive(m.config.MaxMessage)
		if err != nil {
			return err
		}
		if len(frames) != 1 || len(frames[0]) == 0 {
			return errors.New("a message between hosts is one frame that starts with its topic")
		}
		topic, body := Topic(frames[0][0]), frames[0][1:]
		receive := m.handlers[topic]
		if receive == nil {
			return fmt.Errorf("the topic %d is unknown to this version of RoQ", topic)
		}
		if err := receive(body); err != nil {
			return err
		}
	}
}
