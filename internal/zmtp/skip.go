package zmtp

import (
	"bytes"
	"encoding/binary"
)

// SkipMessage reads past the next message, whatever its size, so that a connection can outlive one
// that is over a limit. It returns enough for an answer: the first [MaxFrames] frames, each cut
// to 256 bytes.
func (c *Conn) SkipMessage() (head [][]byte, err error) {
	const kept = 256
	for more := true; more; {
		var size uint64
		if size, more, err = c.readHeader(); err != nil {
			return nil, err
		}
		if len(head) < MaxFrames {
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

func (c *Conn) readHeader() (size uint64, more bool, err error) {
	b, err := c.peek(shortHeader)
	if err != nil {
		return 0, false, err
	}
	more = b[0]&flagMore != 0
	if b[0]&flagLong == 0 {
		size = uint64(b[1])
		c.Consume(shortHeader)
		return size, more, nil
	}
	if b, err = c.peek(longHeader); err != nil {
		return 0, false, err
	}
	size = binary.BigEndian.Uint64(b[1:])
	c.Consume(longHeader)
	return size, more, nil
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
