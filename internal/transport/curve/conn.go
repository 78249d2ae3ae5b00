// Package curve speaks CurveZMQ (ZeroMQ RFC 25 and 26) on a socket whose ZMTP greetings are over.
// A [Conn] turns it into the plain ZMTP 3.1 byte stream and back.
package curve

import (
	"errors"
	"net"

	"github.com/roq-go/roq/internal/message/framing"
)

// Errors for what a peer has sent. The stream cannot go on past either.
var (
	ErrInvalid  = errors.New("invalid CURVE traffic")
	ErrTooLarge = errors.New("CURVE frame too large")
)

// Conn is a connection whose peer has proved its key. One goroutine may read while others write.
type Conn struct {
	net.Conn
	// ClientKey is the permanent public key of the side that dialled.
	ClientKey Key
	// Metadata is the peer's ZMTP properties, as a plain READY would carry them.
	Metadata []byte

	in  reader
	out writer
}

// Unopened returns how much has arrived of a frame that is not yet whole, and the size that it
// declares, which is within the limit. It is for the reader, after a Read that returned nothing.
func (c *Conn) Unopened() (held, size int) {
	h, _ := framing.ParseHeader(c.in.sealed.bytes()) // Half a header gives the size 0.
	return c.in.sealed.len(), int(h.Size)
}

// Unread returns how much of an opened frame Read has yet to yield. It is for the reader.
func (c *Conn) Unread() int { return c.in.plain.len() }
