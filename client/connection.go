package client

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client/internal/gcmconn"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// ConnectionEvent says that a connection to a part of a queue has opened or ended. Each connection
// has one event of each kind, in that order. A dial that fails has none.
type ConnectionEvent struct {
	// Connected is true if the connection has opened, and false if it has ended.
	Connected bool
	Queue     string
	// Host is the name of the host at the other end.
	Host string
	// Exchange is the ID of the Exchange at the other end, or 0 for the queue's Monitor.
	Exchange int
	// Cause says why the connection was lost. It is nil if the connection was no longer needed, as
	// after Close or a publisher's move to another Exchange.
	Cause error
}

// connection is an open connection to an Exchange or a Monitor. It must end by serve or disconnect.
type connection struct {
	*zmtp.Conn
	// welcome is the host's answer to the hello.
	welcome wire.Welcome
	client  *Client
	event   ConnectionEvent
}

// dial connects to a host and sends it hello. A process makes only a few dials to one address at a
// time, and the wait for a turn does not count against timeout.
func (c *Client) dial(ctx context.Context, host string, timeout time.Duration, hello wire.Hello) (*zmtp.Conn, wire.Welcome, error) {
	var conn *zmtp.Conn
	var deadline time.Time
	addr := address.OfHost(host)
	dialQueue := addr
	if timeout < zmtp.HandshakeTimeout {
		dialQueue = "probes of " + addr // A short dial must not wait behind long ones to a dead host.
	}
	if err := gcmconn.Dial(ctx, dialQueue, func() (err error) {
		deadline = time.Now().Add(timeout)
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		conn, err = c.dialer.Dial(ctx, addr, zmtp.Dealer)
		return err
	}); err != nil {
		return nil, wire.Welcome{}, err
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	conn, welcome, err := wire.Greet(ctx, conn, hello)
	if err == nil && len(hello.Patterns) > 0 && level.Of(welcome.Level) == level.First { // That host has ignored them.
		conn.Close()
		return nil, welcome, bsonproto.Failf(ReasonInvalid,
			"patterns need level 2, and this host runs an older roqd: upgrade the hosts that 'roqctl cluster status' names, or use prefixes")
	}
	return conn, welcome, err
}

// connect dials the Exchange or Monitor that target names, and reports the outcome to the program.
// If the host refuses, leader is the host that it says leads the Exchange, if any.
func (c *Client) connect(ctx context.Context, target ConnectionEvent, timeout time.Duration, hello wire.Hello) (_ *connection, leader string, err error) {
	conn, welcome, err := c.dial(ctx, target.Host, timeout, hello)
	if err != nil {
		c.log.Debug("cannot connect", "queue", target.Queue, "host", target.Host, "exchange", target.Exchange, "cause", err)
		return nil, welcome.Leader, err
	}
	opened := target
	opened.Connected = true
	c.report(opened)
	return &connection{Conn: conn, welcome: welcome, client: c, event: target}, "", nil
}

// serve runs session and then disconnects. If ctx ends first, it closes the socket, so that session fails.
func (c *connection) serve(ctx context.Context, session func() error) error {
	defer context.AfterFunc(ctx, c.Close)()
	err := session()
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	c.disconnect(err)
	return err
}

func (c *connection) disconnect(cause error) {
	c.Close()
	if !errors.Is(cause, context.Canceled) && !errors.Is(cause, ErrClosed) {
		c.event.Cause = cause
	}
	c.client.report(c.event)
}

func (c *Client) report(e ConnectionEvent) {
	switch attrs := []any{"queue", e.Queue, "host", e.Host, "exchange", e.Exchange}; {
	case e.Connected:
		c.log.Debug("connected", attrs...)
	case e.Cause == nil:
		c.log.Debug("disconnected", attrs...)
	default:
		c.log.Warn("lost a connection", append(attrs, "cause", e.Cause)...)
	}
	if c.onConnection != nil {
		c.onConnection(e)
	}
}
