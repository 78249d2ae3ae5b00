package wire

import (
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"
)

// Codec says how a batch's body is compressed.
type Codec byte

const (
	// Raw is a body that is not compressed.
	Raw Codec = 0
	// S2 is a body that is one S2 block.
	S2 Codec = 1
)

// minCompressed is the size under which a body fits one packet anyway.
const minCompressed = 512

// Compressor compresses one body after another. The zero value is ready for use.
type Compressor struct{ buffer []byte }

// Compress returns the form of body to send, which is valid until the next call. A body that is
// small, or would shrink by less than an eighth, stays as it is.
func (c *Compressor) Compress(body []byte) (Codec, []byte) {
	room := s2.MaxEncodedLen(len(body))
	if len(body) < minCompressed || room < 0 {
		return Raw, body
	}
	buffer := slices.Grow(c.buffer, room)
	if len(body) <= MaxBatch { // the memory for one large message is not worth keeping
		c.buffer = buffer
	}
	if block := s2.Encode(buffer[:room], body); len(block) <= len(body)-len(body)/8 {
		return S2, block
	}
	return Raw, body
}

// DecodedSize returns the size that a compressed body declares, if that is within limit.
func DecodedSize(codec Codec, body []byte, limit int) (int, error) {
	if codec != S2 {
		return 0, fmt.Errorf("a batch has the unknown codec %d: upgrade roqd, or publish without compression", codec)
	}
	size, err := s2.DecodedLen(body)
	if err != nil {
		return 0, corrupt(err)
	}
	if size > limit {
		return 0, fmt.Errorf("a compressed batch declares %d bytes, and the limit is %d: see --max-message", size, limit)
	}
	return size, nil
}

// Decode decompresses body into dst, whose length is its [DecodedSize].
func Decode(dst, body []byte) error {
	if _, err := s2.Decode(dst, body); err != nil {
		return corrupt(err)
	}
	return nil
}

func corrupt(err error) error { return fmt.Errorf("a compressed batch is corrupt: %w", err) }
