package zmtp

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	blockSize      = 32 << 10
	blocksPerWrite = 32
	// progressInterval is how often a blocked write is tried again. The kernel wakes a writer only
	// when much of its buffer is free, which would make a slow reader look like a stalled one.
	progressInterval = 200 * time.Millisecond
)

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// outbox holds what the socket has not taken yet. Its goroutine runs only while it holds something.
type outbox struct {
	conn    *Conn
	direct  *directIO
	budget  *budget
	pending atomic.Int64
	writer  sync.WaitGroup

	mu       sync.Mutex
	queue    [][]byte // each the filled part of a block, or a longer shared part
	writing  bool
	err      error
	progress time.Time
	shrunk   chan struct{}
}

func (o *outbox) init(c *Conn, direct *directIO, b *budget) {
	o.conn, o.direct, o.budget = c, direct, b
}

// Write queues bytes that are already framed, as a unit, and keeps no reference to them. It is
// for the caller to bound the outbox, with HasRoom or AwaitPending.
func (c *Conn) Write(parts ...[]byte) error { return c.out.write(parts, false) }

// WriteShared is Write for bytes that will never change, so that large parts need not be copied.
func (c *Conn) WriteShared(parts ...[]byte) error { return c.out.write(parts, true) }

func (o *outbox) write(parts [][]byte, shared bool) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return o.err
	}
	written := 0
	if !o.writing && o.direct != nil {
		if written, o.err = o.direct.tryWrite(parts); o.err != nil {
			return o.err
		}
	}
	for _, part := range parts {
		skip := min(written, len(part))
		written -= skip
		o.enqueue(part[skip:], shared)
	}
	if !o.writing && len(o.queue) > 0 {
		o.writing, o.progress = true, time.Now()
		o.writer.Go(o.drain)
	}
	return nil
}

// Pending returns the number of bytes in the outbox.
func (c *Conn) Pending() int64 { return c.out.pending.Load() }

// HasRoom reports whether the outbox is within the server's limits, for one peer and for all.
func (c *Conn) HasRoom() bool { return c.out.budget.allows(c.Pending()) }

// Progress returns when the socket last took bytes from the outbox, and a channel that is closed
// when it next does, or fails.
func (c *Conn) Progress() (last time.Time, next <-chan struct{}) {
	o := &c.out
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.shrunk == nil {
		o.shrunk = make(chan struct{})
	}
	return o.progress, o.shrunk
}

// AwaitPending waits until the outbox holds at most limit bytes.
func (c *Conn) AwaitPending(ctx context.Context, limit int64) error {
	for c.Pending() > limit {
		_, next := c.Progress()
		if c.Pending() <= limit {
			break
		}
		select {
		case <-next:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	return c.out.err
}

func (o *outbox) enqueue(b []byte, shared bool) {
	if len(b) == 0 {
		return
	}
	o.account(int64(len(b)))
	if shared && len(b) > blockSize {
		o.queue = append(o.queue, b)
		return
	}
	for len(b) > 0 {
		if len(o.queue) == 0 || len(o.queue[len(o.queue)-1]) >= blockSize {
			o.queue = append(o.queue, blocks.Get().(*[blockSize]byte)[:0])
		}
		last := &o.queue[len(o.queue)-1]
		n := min(len(b), blockSize-len(*last))
		*last, b = append(*last, b[:n]...), b[n:]
	}
}

func (o *outbox) account(bytes int64) {
	o.pending.Add(bytes)
	if o.budget != nil {
		o.budget.pending.Add(bytes)
	}
}

func (o *outbox) drain() {
	var taken, scratch [blocksPerWrite][]byte
	for {
		n := o.take(taken[:])
		if n == 0 {
			return
		}
		// Writing consumes its list of buffers, so it gets a copy.
		for rest := net.Buffers(append(scratch[:0], taken[:n]...)); len(rest) > 0; {
			_ = o.conn.socket.SetWriteDeadline(time.Now().Add(progressInterval)) // if closed, the write fails too
			written, err := rest.WriteTo(o.conn.socket)
			if isTimeout(err) {
				err = nil
			}
			if o.wrote(written, err); err != nil {
				return
			}
		}
		for _, block := range taken[:n] {
			if len(block) <= blockSize {
				blocks.Put((*[blockSize]byte)(block[:blockSize]))
			}
		}
	}
}

// take moves the first blocks into dst. When there are none, the writer's work is over.
func (o *outbox) take(dst [][]byte) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := copy(dst, o.queue)
	clear(o.queue[:n])
	o.queue = o.queue[n:]
	if n == 0 {
		o.queue, o.writing = nil, false
		_ = o.conn.socket.SetWriteDeadline(time.Time{}) // if closed, the next write fails too
	}
	return n
}

func (o *outbox) wrote(bytes int64, err error) {
	if bytes == 0 && err == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		o.err, o.queue, bytes = err, nil, o.pending.Load()
	}
	o.account(-bytes)
	o.progress = time.Now()
	if o.shrunk != nil {
		close(o.shrunk)
		o.shrunk = nil
	}
}

// stop follows the closing of the socket, which makes the writer fail.
func (o *outbox) stop() {
	o.mu.Lock()
	if o.err == nil {
		o.err = net.ErrClosed
	}
	o.mu.Unlock()
	o.writer.Wait()
}
