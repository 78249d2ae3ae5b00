package zmtp

import (
	"bytes"
	"encoding/binary"

	"github.com/roq-go/roq/internal/message/framing"
)

// SkipMessage reads past the next message, whatever its size, so that a connection can outlive one
// that is over a limit. It returns enough for an answer: the first [MaxFrames] frames, each cut
// to 256 bytes.
func (c *Conn) SkipMessage() (head [][]byte, err error) {
	const kept = 256
	for more := true; more; {
		size, flags, err := c.readHeader()
		if err != nil {
			return nil, err
		}
		inner := flags&framing.FlagCommand != 0 && len(head) > 0 // libzmq puts heartbeats between frames.
		more = inner || flags&framing.FlagMore != 0
		if !inner && len(head) < MaxFrames {
			n := int(min(size, kept))
			b, err := c.peek(n)
			if err != nil {
				return nil, err
			}
			head = append(head, bytes.Clone(b[:n]))
		}
		if err := c.skip(size); err != nil {
			return nil, err
		}
	}
	return head, nil
}

func (c *Conn) readHeader() (size uint64, flags byte, err error) {
	b, err := c.peek(framing.ShortHeader)
	if err != nil {
		return 0, 0, err
	}
	flags = b[0]
	if flags&framing.FlagLong == 0 {
		size = uint64(b[1])
		c.Consume(framing.ShortHeader)
		return size, flags, nil
	}
	if b, err = c.peek(framing.LongHeader); err != nil {
		return 0, 0, err
	}
	size = binary.BigEndian.Uint64(b[1:])
	c.Consume(framing.LongHeader)
	return size, flags, nil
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
