package zmtp

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
)

const (
	blocksPerWrite = 32
	// progressInterval is how often a blocked write is tried again. The kernel wakes a writer only
	// when much of its buffer is free, which would make a slow reader look like a stalled one.
	progressInterval = 200 * time.Millisecond
)

// outbox holds what the socket has not taken yet. Its goroutine runs only while it holds something.
type outbox struct {
	conn    *Conn
	direct  *directIO
	limits  *BufferLimits
	secured *cipherSocket // nil unless the connection is secured
	pending atomic.Int64
	writer  sync.WaitGroup
	// holders counts the writers that wait in CatchUpHolding.
	holders atomic.Int32

	mu         sync.Mutex
	queue      blockList
	ciphertext blockList // bytes that are encrypted already, which are sent before queue
	writing    bool
	err        error
	progress   time.Time
	shrunk     notify.Cond

	// pins are the shared buffers in the queue, the oldest first. pinned is the sum of their sizes,
	// and copied is the size of the other pending bytes, as the pool counts it.
	pins           []pin
	pinned, copied int64
	// sent counts all bytes that the socket has taken.
	sent int64
}

// pin keeps a shared buffer counted in the memory pool, up to the moment when outbox.sent reaches until.
type pin struct {
	size, until int64
	large       bool
	unpin       func()
}

// Write queues bytes that are already framed, as a unit, and keeps no reference to them. The caller
// must bound the outbox, as pacing.go describes.
func (c *Conn) Write(parts ...[]byte) error { return c.out.write(parts, false) }

// WriteShared is Write for large parts that will never change, and so need not be copied. Parts of up to
// 32 KiB are always copied, and the caller may use their memory again.
func (c *Conn) WriteShared(parts ...[]byte) error { return c.out.write(parts, true) }

func (o *outbox) write(parts [][]byte, shared bool) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return o.err
	}
	written := 0
	switch {
	case o.writing || o.direct == nil: // All of it is left to the writer.
	case o.secured == nil:
		written, o.err = o.direct.tryWrite(parts)
	case encryptsAtOnce(parts, shared):
		o.err, parts = o.writeEncrypted(parts), nil
	}
	if o.err != nil {
		return o.err
	}
	for _, part := range parts {
		skip := min(written, len(part))
		written -= skip
		if shared && len(part)-skip > blockSize {
			o.pin(part, len(part)-skip)
		}
		o.enqueue(part[skip:], shared)
	}
	o.startWriter()
	return nil
}

func (o *outbox) startWriter() {
	if !o.writing && len(o.queue)+len(o.ciphertext) > 0 {
		o.writing, o.progress = true, time.Now()
		o.writer.Go(o.drain)
	}
}

// Pending returns the number of bytes in the outbox.
func (c *Conn) Pending() int64 { return c.out.pending.Load() }

func (o *outbox) enqueue(b []byte, shared bool) {
	if len(b) == 0 {
		return
	}
	o.account(int64(len(b)))
	for shared && len(b) > blockSize {
		n := len(b)
		if o.secured != nil {
			n = min(n, sharedPiece)
		}
		o.queue, b = append(o.queue, b[:n]), b[n:]
	}
	o.queue = o.queue.add(b)
}

// account counts bytes that were added, or with a negative number removed.
func (o *outbox) account(bytes int64) {
	o.recount(o.pending.Add(bytes))
	if o.limits != nil {
		o.limits.pending.Add(bytes)
	}
}

// drain is the goroutine that writes the outbox to the socket.
func (o *outbox) drain() {
	var taken, scratch [blocksPerWrite][]byte
	for {
		next, isPlaintext := o.nextBlocks(taken[:])
		if len(next) == 0 {
			return
		}
		if isPlaintext && o.secured != nil {
			var err error
			next, err = o.encryptBlocks(next)
			if err != nil {
				return
			}
		}
		// Writing consumes its list of buffers, so it gets a copy.
		for rest := net.Buffers(append(scratch[:0], next...)); len(rest) > 0; {
			_ = o.conn.socket.SetWriteDeadline(time.Now().Add(progressInterval)) // If the socket is closed, the write fails too.
			written, err := rest.WriteTo(o.conn.socket)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				err = o.checkStall(written)
			}
			o.wrote(written, err)
			if err != nil {
				if isEviction(err) {
					o.conn.Interrupt()
				}
				return
			}
		}
		next.recycle()
	}
}

// nextBlocks returns what is encrypted already, or else moves the first blocks into dst. When there is
// neither, it marks the writer as ended.
func (o *outbox) nextBlocks(dst blockList) (next blockList, isPlaintext bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.ciphertext) > 0 {
		next, o.ciphertext = o.ciphertext, nil
		return next, false
	}
	if o.secured != nil {
		dst = dst[:blocksPerEncrypt]
	}
	n := copy(dst, o.queue)
	clear(o.queue[:n])
	o.queue = o.queue[n:]
	if n == 0 {
		o.queue, o.writing = nil, false
		_ = o.conn.socket.SetWriteDeadline(time.Time{}) // If the socket is closed, the next write fails too.
	}
	return dst[:n], true
}

// wrote records the result of a write, and wakes those that wait for progress. An error empties the outbox.
func (o *outbox) wrote(bytes int64, err error) {
	if bytes == 0 && err == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		o.err, o.queue, o.ciphertext, bytes = err, nil, nil, o.pending.Load()
	}
	o.sent += bytes
	o.account(-bytes)
	o.progress = time.Now()
	o.shrunk.Broadcast()
}

// stop fails later writes, and waits for the writer. The socket must be closed, so that the writer fails.
func (o *outbox) stop() {
	o.mu.Lock()
	if o.err == nil {
		o.err = net.ErrClosed
	}
	o.mu.Unlock()
	o.writer.Wait()
}

// pin counts a shared part, whose last unsent bytes are about to be queued.
func (o *outbox) pin(part []byte, unsent int) {
	size := int64(unsent)
	o.pins = append(o.pins, pin{size, o.sent + o.pending.Load() + size, cap(part) > memory.Large, o.conn.profile.Out.Pin(part)})
	o.pinned += size
}

// recount brings the pool up to date, after the outbox has come to hold pending bytes.
func (o *outbox) recount(pending int64) {
	for len(o.pins) > 0 && (pending == 0 || o.pins[0].until <= o.sent) {
		o.pins[0].unpin()
		o.pinned -= o.pins[0].size
		o.pins[0], o.pins = pin{}, o.pins[1:]
	}
	if pool := o.conn.profile.Out; pool != nil {
		copied := max(pending-o.pinned, 0)
		pool.Count(copied - o.copied)
		o.copied = copied
	}
}

const blockSize = 32 << 10

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// blockList holds bytes on their way out. Each entry is the filled part of a block from the pool,
// or a longer part that is shared with others.
type blockList [][]byte

// add copies b to the end.
func (l blockList) add(b []byte) blockList {
	for len(b) > 0 {
		if len(l) == 0 || len(l[len(l)-1]) >= blockSize {
			l = append(l, blocks.Get().(*[blockSize]byte)[:0])
		}
		last := &l[len(l)-1]
		n := min(len(b), blockSize-len(*last))
		*last, b = append(*last, b[:n]...), b[n:]
	}
	return l
}

func (l blockList) size() (bytes int64) {
	for _, part := range l {
		bytes += int64(len(part))
	}
	return bytes
}

// recycle returns the blocks to the pool.
func (l blockList) recycle() {
	for _, block := range l {
		if len(block) <= blockSize {
			blocks.Put((*[blockSize]byte)(block[:blockSize]))
		}
	}
}
