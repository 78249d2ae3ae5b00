package memnet

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/roq-go/roq/internal/notify"
)

// window bounds the bytes that are written to a stream and not yet read.
const window = 256 << 10

// conn is one end of a stream. The network's lock guards it.
type conn struct {
	owner          *Process
	peer           *conn
	local          netip.AddrPort
	dialer, server netip.Addr

	link Link
	// cutSince is when the link was cut, and timedOut says that it stayed so for too long.
	cutSince time.Time
	timedOut bool

	// incoming has what the peer wrote, in order. A packet without data ends the stream.
	incoming []packet
	unread   int

	closed, writeClosed         bool
	readDeadline, writeDeadline time.Time
	readable, writable          notify.Cond
}

type packet struct {
	data []byte
	due  time.Time
}

func (c *conn) setLink(link Link) {
	c.checkTimeout()
	if link.Cut && !c.link.Cut {
		c.cutSince = time.Now()
	}
	c.link = link
	c.wake()
}

func (c *conn) checkTimeout() {
	c.timedOut = c.timedOut || c.link.Cut && time.Since(c.cutSince) >= keepAlive
}

func (c *conn) wake() {
	c.readable.Broadcast()
	c.writable.Broadcast()
}

func (c *conn) lock() (unlock func()) {
	c.owner.net.mu.Lock()
	return c.owner.net.mu.Unlock
}

// failure returns why a call with this deadline cannot go on, or nil.
func (c *conn) failure(deadline time.Time) error {
	c.checkTimeout()
	switch {
	case c.closed:
		return net.ErrClosed
	case c.timedOut:
		return syscall.ETIMEDOUT
	case !deadline.IsZero() && !time.Now().Before(deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

// wait releases the lock until changed is broadcast, or the earliest of the times that are not zero.
func (c *conn) wait(changed *notify.Cond, deadline, due time.Time) {
	if c.link.Cut {
		due = c.cutSince.Add(keepAlive)
	}
	if due.IsZero() || !deadline.IsZero() && deadline.Before(due) {
		due = deadline
	}
	next := changed.Next()
	c.owner.net.mu.Unlock()
	defer c.owner.net.mu.Lock()
	if due.IsZero() {
		<-next
		return
	}
	timer := time.NewTimer(time.Until(due))
	defer timer.Stop()
	select {
	case <-next:
	case <-timer.C:
	}
}

func (c *conn) hasArrived() bool {
	return len(c.incoming) > 0 && !c.link.Cut && !time.Now().Before(c.incoming[0].due)
}

func (c *conn) Read(buffer []byte) (n int, err error) {
	defer c.lock()()
	for {
		if err := c.failure(c.readDeadline); err != nil {
			return 0, c.opError("read", err)
		}
		if c.hasArrived() {
			break
		}
		var due time.Time
		if len(c.incoming) > 0 {
			due = c.incoming[0].due
		}
		c.wait(&c.readable, c.readDeadline, due)
	}
	if c.incoming[0].data == nil {
		return 0, io.EOF
	}
	for n < len(buffer) && c.hasArrived() && c.incoming[0].data != nil {
		first := &c.incoming[0]
		copied := copy(buffer[n:], first.data)
		n += copied
		first.data = first.data[copied:]
		if len(first.data) == 0 {
			c.incoming = c.incoming[1:]
		}
	}
	c.unread -= n
	c.peer.writable.Broadcast()
	return n, nil
}

func (c *conn) Write(data []byte) (n int, err error) {
	defer c.lock()()
	for n < len(data) {
		err := c.failure(c.writeDeadline)
		if err == nil && (c.writeClosed || c.peer.closed && !c.link.Cut) {
			err = syscall.EPIPE
		}
		if err != nil {
			return n, c.opError("write", err)
		}
		room := min(window-c.peer.unread, len(data)-n)
		if room == 0 {
			c.wait(&c.writable, c.writeDeadline, time.Time{})
			continue
		}
		c.send(bytes.Clone(data[n : n+room]))
		n += room
	}
	return n, nil
}

func (c *conn) send(data []byte) {
	c.peer.incoming = append(c.peer.incoming, packet{data, time.Now().Add(c.link.Delay)})
	c.peer.unread += len(data)
	c.peer.readable.Broadcast()
}

// CloseWrite ends the stream toward the peer.
func (c *conn) CloseWrite() error {
	defer c.lock()()
	c.closeWrite()
	return nil
}

func (c *conn) closeWrite() {
	if !c.writeClosed {
		c.writeClosed = true
		c.send(nil)
	}
}

func (c *conn) Close() error {
	defer c.lock()()
	c.close()
	return nil
}

func (c *conn) close() {
	c.closeWrite()
	c.closed = true
	delete(c.owner.net.conns, c)
	c.wake()
	c.peer.wake()
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr { return c.peer.LocalAddr() }

func (c *conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: c.RemoteAddr(), Err: err}
}

func (c *conn) SetDeadline(t time.Time) error {
	defer c.lock()()
	c.readDeadline, c.writeDeadline = t, t
	c.wake()
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	defer c.lock()()
	c.readDeadline = t
	c.readable.Broadcast()
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	defer c.lock()()
	c.writeDeadline = t
	c.writable.Broadcast()
	return nil
}
