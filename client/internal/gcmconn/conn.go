// Package gcmconn is the dialling side of RoQ's public protocol: requests to the GCMs, and
// subscriptions to broadcasts. It speaks through zmq4, so that every call tries the servers against
// a second implementation of ZMTP, and adds what zmq4 lacks: deadlines, bounds and failover.
package gcmconn

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/go-zeromq/zmq4"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// dialTimeout covers the TCP and the ZMTP handshake.
	dialTimeout = time.Second
	// A secured handshake may queue behind thousands of others, and has as long as the server gives it.
	// Its TCP connection has less, so that a machine that is off is soon passed over.
	securedConnectTimeout = 2 * time.Second
)

// conn is one connection, for one goroutine at a time. It is closed by its first error.
type conn struct {
	socket net.Conn // lies below TLS, so closing it never blocks
	zmq    *zmq4.Conn
}

// dial connects to addr once the limiter of dials allows it.
func dial(ctx context.Context, addr string, as zmq4.SocketType, dialer wire.Dialer) (c *conn, err error) {
	login, err := dialer.Login()
	if err != nil {
		return nil, err
	}
	err = Dial(ctx, addr, func() (err error) {
		c, err = connect(ctx, addr, as, dialer, login)
		return err
	})
	return c, err
}

func connect(ctx context.Context, addr string, as zmq4.SocketType, dialer wire.Dialer, login zmtp.Login) (*conn, error) {
	connectLimit, totalLimit := dialTimeout, dialTimeout
	if login.TLS != nil {
		connectLimit, totalLimit = securedConnectTimeout, zmtp.HandshakeTimeout
	}
	ctx, cancel := withTimeout(ctx, totalLimit)
	defer cancel()
	connecting, cancelConnecting := withTimeout(ctx, connectLimit)
	defer cancelConnecting()
	socket, err := dialer.OpenSocket(connecting, addr)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket}
	err = c.runOrClose(ctx, func() (err error) {
		stream := socket
		if login.TLS != nil {
			stream, err = zmtp.StartTLS(socket, login.TLS)
			if err != nil {
				return err
			}
		}
		c.zmq, err = zmq4.Open(newGuard(stream), mechanism{login.Hello}, as, nil, false, nil)
		return err
	})
	if err != nil {
		return nil, wire.HandshakeError(addr, err)
	}
	return c, nil
}

// withTimeout is a timeout whose error cannot be taken for the end of the caller's own context.
func withTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w within %v", errNoAnswer, limit))
}

// runOrClose runs a step of zmq4, and closes the connection if that fails or ctx ends. zmq4 panics on some
// handshakes, such as one that names an unknown socket type.
func (c *conn) runOrClose(ctx context.Context, step func() error) (err error) {
	stop := context.AfterFunc(ctx, c.close)
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %v", zmtp.ErrMalformed, p)
		}
		if !stop() {
			err = context.Cause(ctx)
		}
		if err != nil {
			c.close()
		}
	}()
	return step()
}

// roundTrip sends a request as a REQ socket does, behind an empty frame, and returns the reply.
func (c *conn) roundTrip(ctx context.Context, request []byte) (reply []byte, err error) {
	err = c.runOrClose(ctx, func() error {
		if err := c.zmq.SendMsg(zmq4.NewMsgFrom(nil, request)); err != nil {
			return err
		}
		frames, err := c.receive()
		if err != nil {
			return err
		}
		if len(frames) != 2 || len(frames[0]) != 0 {
			return fmt.Errorf("%w: a reply is one frame behind an empty one", zmtp.ErrMalformed)
		}
		reply = frames[1]
		return nil
	})
	return reply, err
}

// receive returns the next message that is not a command.
func (c *conn) receive() ([][]byte, error) {
	for {
		msg, err := c.zmq.RecvMsg()
		if err != nil || msg.Type != zmq4.CmdMsg {
			return msg.Frames, err
		}
	}
}

func (c *conn) close() {
	_ = c.socket.Close() // Nothing is left to write, and it may be closed already.
}

// Feed is a subscription to everything that one port broadcasts.
type Feed struct {
	addr string
	conn *conn
}

// OpenFeed subscribes at addr.
func OpenFeed(ctx context.Context, addr string, dialer wire.Dialer) (*Feed, error) {
	c, err := dial(ctx, addr, zmq4.Sub, dialer)
	if err != nil {
		return nil, err
	}
	subscribeToAll := zmq4.NewMsg([]byte{1})
	if err := c.runOrClose(ctx, func() error { return c.zmq.SendMsg(subscribeToAll) }); err != nil {
		return nil, fmt.Errorf("subscribe at %s: %w", addr, err)
	}
	return &Feed{addr: addr, conn: c}, nil
}

// Next waits for a message, which has at least one frame. The feed is of no use after an error.
func (f *Feed) Next(ctx context.Context) (frames [][]byte, err error) {
	err = f.conn.runOrClose(ctx, func() (err error) {
		frames, err = f.conn.receive()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("lost the connection to %s: %w", f.addr, err)
	}
	return frames, nil
}

// Close ends the subscription.
func (f *Feed) Close() { f.conn.close() }
