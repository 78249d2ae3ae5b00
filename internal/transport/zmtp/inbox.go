package zmtp

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"
)

const (
	// ChunkSize is the most that one read takes, unless a single message is larger.
	ChunkSize = 256 << 10
	// smallSize is the size of the buffer that a connection keeps while it waits for its peer.
	smallSize = 4 << 10
)

var chunks = sync.Pool{New: func() any { return new([ChunkSize]byte) }}

// inbox holds what was read and not yet consumed. It holds a chunk, a buffer from a shared pool, only
// while bytes are arriving.
type inbox struct {
	reservation
	direct *directIO
	// secured is set on a secured connection, and reads the socket in place of direct.
	secured *cipherSocket

	buf        []byte // the small buffer, a chunk, or the memory of one large message
	start, end int
	small      []byte
	chunk      *[ChunkSize]byte
}

func (in *inbox) init(c *Conn, direct *directIO, limits *BufferLimits) {
	in.reservation.init(c, limits)
	in.direct = direct
	if direct != nil {
		direct.space, direct.idle = in.space, in.shrink
	}
}

// Buffered returns the bytes that were read and not consumed. They are valid until the next Fill.
func (c *Conn) Buffered() []byte { return c.in.buf[c.in.start:c.in.end] }

// Consume drops the first n buffered bytes.
func (c *Conn) Consume(n int) { c.in.start, c.in.begun = c.in.start+n, time.Time{} }

// Fill waits for more bytes. need is the least size of the message that the buffered bytes begin,
// and the caller has checked it against its limit.
func (c *Conn) Fill(need int) error {
	if c.heartbeats != nil {
		return c.heartbeats.fill(need)
	}
	return c.in.fill(need, nil)
}

// fill adds bytes to the buffer: those that have been read ahead, if any, or else from the socket.
func (in *inbox) fill(need int, ahead *heartbeats) (err error) {
	if err := in.makeRoom(need); err != nil {
		return err
	}
	if ahead != nil && ahead.held > 0 {
		n := ahead.moveInto(in.space())
		in.end += n
		return nil
	}
	if held := in.end - in.start; held >= smallSize {
		err = in.inTime(held, in.readMore)
	} else {
		err = in.readMore()
	}
	if errors.Is(err, io.EOF) {
		if encrypted, _ := in.conn.partialFrame(); encrypted > 0 || in.end > in.start {
			return fmt.Errorf("the peer left in the middle of a frame: %w", io.ErrUnexpectedEOF)
		}
	}
	return err
}

// readMore waits for bytes from the socket, and adds them to the buffer.
func (in *inbox) readMore() error {
	n, err := in.read()
	in.end += n
	if n > 0 {
		return nil
	}
	return err
}

func (in *inbox) read() (int, error) {
	if in.direct != nil {
		return in.direct.read()
	}
	if in.secured != nil {
		return in.secured.readInto(in)
	}
	// After a short read the next may block for days, with no way to hand a chunk back meanwhile.
	if held := in.end - in.start; held == 0 || held < smallSize && in.end < len(in.buf) {
		in.moveToSmall()
		return in.conn.socket.Read(in.buf[in.end:])
	}
	return in.conn.socket.Read(in.space())
}

// makeRoom waits for the memory that the arriving message needs.
func (in *inbox) makeRoom(need int) error {
	held := in.end - in.start
	in.dropLarge()
	switch {
	case in.fillsLarge() || held >= ChunkSize:
		if need > len(in.buf)-in.start {
			return in.enlarge(need)
		}
	case held < smallSize || in.chunk != nil || in.tryChunk():
	case need > ChunkSize:
		return in.enlarge(need)
	default:
		if err := in.reserve(ChunkSize); err != nil {
			return err
		}
		in.moveToChunk()
	}
	return nil
}

func (in *inbox) isLarge() bool { return len(in.buf) > ChunkSize }

// fillsLarge reports whether the message for which a large buffer was made is still in it.
func (in *inbox) fillsLarge() bool {
	return in.isLarge() && (in.start == 0 || in.end-in.start > smallSize)
}

// ReleaseMessage frees the buffer of a large message that was received last, which the next read would otherwise do. It
// is for a goroutine that reads several connections in turn.
func (c *Conn) ReleaseMessage() { c.in.dropLarge() }

// dropLarge frees a large buffer whose message has been consumed.
func (in *inbox) dropLarge() {
	if in.isLarge() && !in.fillsLarge() {
		in.moveToSmall()
	}
}

// space returns room to read into, behind the bytes that are held. While memory is short that is
// only the small buffer, so that a sender which is held back holds no chunk.
func (in *inbox) space() []byte {
	switch {
	case in.isLarge():
	case in.chunk != nil:
		in.start, in.end = 0, copy(in.buf, in.buf[in.start:in.end])
	case !in.tryChunk():
		in.moveToSmall()
	}
	return in.buf[in.end:]
}

// tryChunk moves to a chunk, if the memory budget can spare one, and reports whether it did.
func (in *inbox) tryChunk() bool {
	if !in.memory.TryOptional(ChunkSize) {
		return false
	}
	in.reserved = ChunkSize
	in.moveToChunk()
	return true
}

// shrink gives the chunk back before a wait, unless much of a message is in it.
func (in *inbox) shrink() {
	switch held := in.end - in.start; {
	case held == 0:
		in.moveTo(in.small, nil)
		in.unreserve()
	case held < smallSize:
		in.moveToSmall()
	}
}

// enlarge makes room for a large message. Its sender has filled a buffer by now, so a header alone
// cannot make the process allocate.
func (in *inbox) enlarge(need int) error {
	size := need + smallSize // Small frames may follow the large one.
	if in.secured != nil && in.secured.frame.reserved > 0 {
		// The cipher holds the whole frame already, and lets go of it only when that is read.
		in.reserved = size
		in.memory.Set(size)
	} else if err := in.reserveLarge(size); err != nil {
		return err
	}
	in.moveTo(make([]byte, size), nil)
	return nil
}

func (in *inbox) moveToChunk() {
	chunk := chunks.Get().(*[ChunkSize]byte)
	in.moveTo(chunk[:], chunk)
}

func (in *inbox) moveToSmall() {
	if in.small == nil {
		in.small = make([]byte, smallSize)
	}
	in.moveTo(in.small, nil)
	in.unreserve()
}

// moveTo carries the held bytes over to buf, and frees the chunk that held them.
func (in *inbox) moveTo(buf []byte, chunk *[ChunkSize]byte) {
	held := copy(buf, in.buf[in.start:in.end])
	if in.chunk != nil {
		chunks.Put(in.chunk)
	}
	in.buf, in.chunk, in.start, in.end = buf, chunk, 0, held
}

// release frees the memory of a connection that is over.
func (in *inbox) release() {
	in.moveTo(nil, nil)
	in.unreserve()
	if in.secured != nil {
		in.secured.in.release()
		in.secured.frame.unreserve()
	}
}

// Retain returns bytes that a connection has received, in memory that its next read will not change.
// Those beyond a chunk need no copy, since each large message has a buffer of its own.
func Retain(received []byte) []byte {
	if len(received) > ChunkSize {
		return received
	}
	return slices.Clone(received)
}
