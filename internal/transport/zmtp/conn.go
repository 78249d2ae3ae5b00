package zmtp

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/curve"
)

const (
	// maxControlBacklog is how far a peer may fall behind on what Send queues for it.
	maxControlBacklog = 8 << 20
	lingerTimeout     = time.Second
)

// ErrBacklog means that a peer has stopped reading.
var ErrBacklog = errors.New("the peer does not read what it is sent")

// Conn is one ZMTP connection. One goroutine reads it, and any number write. Writing never blocks:
// what the socket does not take at once waits in the connection's outbox.
type Conn struct {
	// Attachment is for whoever accepted the connection, to keep what it knows of the peer.
	Attachment any

	socket     net.Conn // the raw socket below any cipher, so closing it never blocks
	in         inbox
	out        outbox
	profile    Profile
	heartbeats *heartbeats     // nil until AnswerPings is called
	life       context.Context // ends when the connection is closed
	end        context.CancelFunc
	// gotMessage is set once Receive has seen a message.
	gotMessage bool

	// The handshake sets the rest.
	curve        *curve.Conn
	peer         SocketType
	takesPings   bool // The peer speaks ZMTP 3.1.
	version2     bool
	claimsMember bool
}

func newConn(socket net.Conn, limits *BufferLimits) *Conn {
	c := &Conn{socket: socket}
	c.life, c.end = context.WithCancel(context.Background())
	direct := newDirectIO(socket)
	c.in.init(c, direct, limits)
	c.out.conn, c.out.direct, c.out.limits = c, direct, limits
	return c
}

// RunOrClose runs step, and closes the connection if ctx ends first.
func (c *Conn) RunOrClose(ctx context.Context, step func() error) error {
	stop := context.AfterFunc(ctx, c.Interrupt)
	err := step()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// Peer returns the socket type of the other end.
func (c *Conn) Peer() SocketType { return c.peer }

// RemoteAddr returns the address of the other end.
func (c *Conn) RemoteAddr() string { return c.socket.RemoteAddr().String() }

// Closed returns a channel that is closed once the connection is.
func (c *Conn) Closed() <-chan struct{} { return c.life.Done() }

// Close discards what is not yet written, and waits for the writer. It may be called many times.
func (c *Conn) Close() {
	c.Interrupt()
	c.out.stop()
}

// Interrupt is Close without the wait, so it may be called from anywhere.
func (c *Conn) Interrupt() {
	c.end()
	_ = c.socket.Close() // It is closed already, or nothing can be done about it.
}

// Linger lets the peer read what was sent last, which an early close could destroy with a reset. It
// waits a second at most, and only the reading goroutine may call it.
func (c *Conn) Linger() {
	ctx, cancel := context.WithTimeout(context.Background(), lingerTimeout)
	defer cancel()
	// Every outcome means the same here: the connection is over.
	_ = c.RunOrClose(ctx, func() error {
		if err := c.EndWrites(ctx); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, c.socket)
		return err
	})
}

// EndWrites empties the outbox, then tells the peer that nothing more will come.
func (c *Conn) EndWrites(ctx context.Context) error {
	if err := c.AwaitPending(ctx, 0); err != nil {
		return err
	}
	if err := c.out.endCipher(); err != nil {
		return err
	}
	if err := c.AwaitPending(ctx, 0); err != nil {
		return err
	}
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// SetReadDeadline bounds the reads that follow, and one in progress. The zero time lifts the bound.
func (c *Conn) SetReadDeadline(t time.Time) {
	_ = c.socket.SetReadDeadline(t) // It fails only on a closed socket, which the next read reports.
}

// Send queues one message. It closes a connection whose peer is far behind.
func (c *Conn) Send(frames ...[]byte) error {
	if c.Pending() > maxControlBacklog {
		c.Interrupt()
		return ErrBacklog
	}
	return c.Write(framing.AppendMessage(nil, frames...))
}

// SubscribeToAll makes a PUB or XPUB peer start sending. It does nothing to other peers.
func (c *Conn) SubscribeToAll() error {
	if c.peer != Pub && c.peer != XPub {
		return nil
	}
	return c.Send([]byte{subscribe})
}

// IsHangUp reports whether err only says that one side has closed the connection.
func IsHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) || errors.Is(err, context.Canceled) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// Pulse calls beat once in each interval, to show the peer that this side is alive. It returns nil when
// until is closed, and an error when beat fails or ctx ends.
func Pulse(ctx context.Context, until <-chan struct{}, interval time.Duration, beat func() error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if err := beat(); err != nil {
				return err
			}
		case <-until:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// StartPulse runs [Pulse] in the background, until the connection is closed or stop is called.
func (c *Conn) StartPulse(interval time.Duration, beat func() error) (stop func()) {
	stopped := make(chan struct{})
	var pulsing sync.WaitGroup
	pulsing.Go(func() { _ = Pulse(c.life, stopped, interval, beat) }) // The reader reports a broken connection.
	return func() {
		close(stopped)
		pulsing.Wait()
	}
}
