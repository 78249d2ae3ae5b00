package zmtp

import (
	"bytes"

	"github.com/roq-go/roq/internal/message/framing"
)

// SkipMessage reads past the next message, whatever its size, so that a connection can outlive one
// that is over a limit. It returns enough for an answer: the first [framing.MaxFrames] frames, each cut
// to 256 bytes.
func (c *Conn) SkipMessage() (head [][]byte, err error) {
	const kept = 256
	for more := true; more; {
		h, err := c.readHeader()
		if err != nil {
			return nil, err
		}
		inner := h.Flags&framing.FlagCommand != 0 && len(head) > 0 // libzmq puts heartbeats between frames.
		more = inner || h.Flags&framing.FlagMore != 0
		if !inner && len(head) < framing.MaxFrames {
			n := int(min(h.Size, kept))
			b, err := c.peek(n)
			if err != nil {
				return nil, err
			}
			head = append(head, bytes.Clone(b[:n]))
		}
		if err := c.skip(h.Size); err != nil {
			return nil, err
		}
	}
	return head, nil
}

func (c *Conn) readHeader() (framing.Header, error) {
	for {
		if h, ok := framing.ParseHeader(c.Buffered()); ok {
			c.Consume(h.Length)
			return h, nil
		}
		if err := c.Fill(framing.LongHeader); err != nil {
			return framing.Header{}, err
		}
	}
}

func (c *Conn) skip(size uint64) error {
	for size > 0 {
		b, err := c.peek(1)
		if err != nil {
			return err
		}
		n := min(size, uint64(len(b)))
		c.Consume(int(n))
		size -= n
	}
	return nil
}
