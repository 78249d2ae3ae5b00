package zmtp

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	// ChunkSize is the most that one read takes, unless a single message is larger.
	ChunkSize = 256 << 10
	// restingSize is the most that a connection keeps to itself while it waits for its peer.
	restingSize = 4 << 10
)

var chunks = sync.Pool{New: func() any { return new([ChunkSize]byte) }}

// inbox holds what was read and not yet consumed. It borrows a chunk only while bytes are arriving.
type inbox struct {
	lease
	direct *directIO
	// carrier is set on a secured connection, and reads the socket in place of direct.
	carrier *carrier

	buf        []byte // resting, or a chunk, or the memory of one large message
	start, end int
	resting    []byte
	chunk      *[ChunkSize]byte
}

func (in *inbox) init(c *Conn, direct *directIO, b *budget) {
	in.conn, in.direct, in.budget = c, direct, b
	if direct != nil {
		direct.space, direct.idle = in.space, in.rest
	}
}

// Buffered returns the bytes that were read and not consumed. They are valid until the next Fill.
func (c *Conn) Buffered() []byte { return c.in.buf[c.in.start:c.in.end] }

// Consume drops the first n buffered bytes.
func (c *Conn) Consume(n int) { c.in.start, c.in.begun = c.in.start+n, time.Time{} }

// Fill waits for more bytes. Need is the least size of the message that the buffered bytes begin,
// and the caller has checked it against its limit.
func (c *Conn) Fill(need int) error {
	in := &c.in
	if held := in.end - in.start; held >= ChunkSize && need > len(in.buf)-in.start {
		if err := in.enlarge(need); err != nil {
			return err
		}
	}
	n, err := in.readInTime()
	in.end += n
	switch {
	case n > 0:
		return nil
	case errors.Is(err, io.EOF) && in.end > in.start:
		return fmt.Errorf("the peer left in the middle of a frame: %w", io.ErrUnexpectedEOF)
	}
	return err
}

func (in *inbox) readInTime() (int, error) {
	if held := in.end - in.start; held > restingSize {
		return in.inTime(held, in.read)
	}
	return in.read()
}

func (in *inbox) read() (int, error) {
	if in.direct != nil {
		return in.direct.read()
	}
	if in.carrier != nil {
		return in.carrier.readFor(in)
	}
	// After a short read the next may block for days, with no way to hand a chunk back meanwhile.
	if held := in.end - in.start; held == 0 || held < restingSize && in.end < len(in.buf) {
		if in.resting == nil {
			in.resting = make([]byte, restingSize)
		}
		in.moveTo(in.resting, nil)
		return in.conn.socket.Read(in.buf[in.end:])
	}
	return in.conn.socket.Read(in.space())
}

// space returns room to read into, behind the bytes that are held.
func (in *inbox) space() []byte {
	switch held := in.buf[in.start:in.end]; {
	case len(held) >= ChunkSize:
	case in.chunk != nil:
		in.start, in.end = 0, copy(in.buf, held)
	default:
		chunk := chunks.Get().(*[ChunkSize]byte)
		in.moveTo(chunk[:], chunk)
	}
	return in.buf[in.end:]
}

// rest gives the chunk back before a wait, unless much of a message is in it.
func (in *inbox) rest() {
	held := in.end - in.start
	if held > restingSize {
		return
	}
	if held > len(in.resting) {
		in.resting = make([]byte, restingSize)
	}
	in.moveTo(in.resting, nil)
}

// enlarge makes room for a large message. By now its sender has paid for it with a whole chunk.
func (in *inbox) enlarge(need int) error {
	size := need + restingSize // for the small frames that may follow
	if err := in.reserve(size); err != nil {
		return err
	}
	reserved := in.reserved
	in.reserved = 0 // it passes to the new buffer
	in.moveTo(make([]byte, size), nil)
	in.reserved = reserved
	return nil
}

// moveTo carries the held bytes over to buf, and frees what held them.
func (in *inbox) moveTo(buf []byte, chunk *[ChunkSize]byte) {
	held := copy(buf, in.buf[in.start:in.end])
	if in.chunk != nil {
		chunks.Put(in.chunk)
	}
	in.unreserve()
	in.buf, in.chunk, in.start, in.end = buf, chunk, 0, held
}

// release frees the memory of a connection that is over.
func (in *inbox) release() {
	in.moveTo(nil, nil)
	if in.carrier != nil {
		in.carrier.in.release()
		in.carrier.unopened.unreserve()
	}
}
