// Package curve speaks CurveZMQ (ZeroMQ RFC 25 and 26) on a socket whose ZMTP greetings are over.
// A [Conn] turns it into the plain ZMTP 3.1 byte stream and back.
package curve

import (
	"errors"
	"net"
	"sync/atomic"

	"github.com/roq-go/roq/internal/message/framing"
)

// defaultLimit holds until SetLimit is called.
const defaultLimit = 1 << 20

// Overhead is how much longer the body of a frame is on the wire.
const Overhead = messageOverhead

// Errors for what a peer has sent. The stream cannot go on past either.
var (
	ErrInvalid  = errors.New("invalid CURVE traffic")
	ErrTooLarge = errors.New("CURVE frame too large")
)

// Conn is a connection whose peer has proved its key. One goroutine may read while others write.
type Conn struct {
	net.Conn
	clientKey Key
	metadata  []byte
	limit     atomic.Int64
	in        reader
	out       writer
}

func newConn(socket net.Conn) *Conn {
	c := &Conn{Conn: socket}
	c.limit.Store(defaultLimit)
	return c
}

// ClientKey returns the permanent public key of the side that dialled.
func (c *Conn) ClientKey() Key { return c.clientKey }

// Metadata returns the peer's ZMTP properties, as a plain READY would carry them.
func (c *Conn) Metadata() []byte { return c.metadata }

// Unopened returns how much has arrived of a frame that is not yet whole, and the size that it
// declares, which is within the limit. It is for the reader, after a Read that returned nothing.
func (c *Conn) Unopened() (held, size int) {
	h, _ := framing.ParseHeader(c.in.sealed.bytes()) // Half a header gives the size 0.
	return c.in.sealed.len(), int(h.Size)
}

// Unread returns how much of an opened frame Read has yet to yield. It is for the reader.
func (c *Conn) Unread() int { return c.in.plain.len() }

// SetLimit sets the most bytes that the body of a frame from the peer may have. It is 1 MiB at first.
func (c *Conn) SetLimit(maxFrame int) { c.limit.Store(int64(min(max(maxFrame, 0), largestFrame))) }

// Read yields plain frames, as many as have arrived and fit. It yields no byte of a frame until the
// whole frame has proved authentic. A read that meets its deadline loses nothing.
func (c *Conn) Read(p []byte) (int, error) { return c.in.read(c.Conn, p, int(c.limit.Load())) }

// Write takes plain frames, cut anywhere, and sends those that are whole. Any error is final.
func (c *Conn) Write(p []byte) (int, error) { return c.out.write(c.Conn, p) }
