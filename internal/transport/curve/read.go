package curve

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/roq-go/roq/internal/message/framing"
)

// readAhead is the least room for a read in the middle of a MESSAGE.
const readAhead = 16 << 10

// reader turns MESSAGE commands into plain frames.
type reader struct {
	key     boxKey
	purpose string
	nonces  sequence
	limit   int    // bounds the body of a frame
	sealed  buffer // holds what has arrived and is not decrypted yet
	plain   buffer // holds the rest of a frame that did not fit the caller's buffer
	failed  error
	// small takes the first bytes of a new MESSAGE, if the caller's buffer is smaller.
	small [512]byte
}

// Read yields plain frames, as many as have arrived and fit. It yields no byte of a frame until the
// whole frame has proved authentic. A read that meets its deadline loses nothing.
func (c *Conn) Read(p []byte) (int, error) {
	for len(p) > 0 {
		// An error waits until the good frames before it are handed over.
		n, err := c.in.openArrived(p)
		if n > 0 {
			return n, nil
		}
		if err == nil {
			err = c.in.fill(c.Conn, p)
		}
		if err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// fill reads once. It waits for a new MESSAGE in scratch, so that an idle connection holds no
// buffer, and otherwise takes memory by what has arrived, never by what a header declares.
func (r *reader) fill(socket io.Reader, scratch []byte) (err error) {
	var n int
	if r.sealed.len() == 0 {
		if len(scratch) < len(r.small) {
			scratch = r.small[:]
		}
		n, err = socket.Read(scratch)
		r.sealed.append(scratch[:n])
	} else {
		n, err = socket.Read(r.sealed.room(readAhead))
		r.sealed.add(n)
	}
	switch {
	case n > 0:
		return nil // An error that lasts will come again.
	case errors.Is(err, io.EOF) && r.sealed.len() > 0:
		return fmt.Errorf("in the middle of a frame: %w", err)
	}
	return err
}

// openArrived fills p from the whole MESSAGEs that have arrived.
func (r *reader) openArrived(p []byte) (n int, _ error) {
	for r.failed == nil && n < len(p) {
		if r.plain.len() > 0 {
			copied := copy(p[n:], r.plain.bytes())
			r.plain.consume(copied)
			n += copied
			continue
		}
		message, wireSize, err := firstMessage(r.sealed.bytes(), r.limit)
		if message == nil {
			return n, err
		}
		size := len(message) - Overhead
		frameSize := headerLength(size) + size
		if frameSize <= len(p)-n {
			size, r.failed = r.open(p[n:], message)
			n += size
		} else {
			size, r.failed = r.open(r.plain.room(frameSize), message)
			r.plain.add(size)
		}
		r.sealed.consume(wireSize)
	}
	return n, r.failed
}

// firstMessage returns the body of the frame that b starts with, or nil until all of it is there.
func firstMessage(b []byte, limit int) (message []byte, wireSize int, _ error) {
	h, ok := framing.ParseHeader(b)
	switch {
	case !ok:
		return nil, 0, nil
	// The RFC makes MESSAGE a command, and libzmq sends it without that flag.
	case h.Flags&^framing.FlagCommand != 0 || h.Size < uint64(Overhead):
		return nil, 0, fmt.Errorf("%w: a frame of %d bytes with flags %#02x in place of MESSAGE", ErrInvalid, h.Size, h.Flags)
	case h.Size > uint64(limit+Overhead):
		return nil, 0, fmt.Errorf("%w: it declares %d bytes, and the limit is %d", ErrTooLarge, h.Size-uint64(Overhead), limit)
	}
	wireSize = h.Length + int(h.Size)
	if wireSize > len(b) {
		return nil, 0, nil
	}
	return b[h.Length:wireSize], wireSize, nil
}

// open writes the plain frame that message holds into frame, which has room for it, and returns its size.
func (r *reader) open(frame, message []byte) (int, error) {
	if !bytes.HasPrefix(message, []byte(messageName)) {
		return 0, fmt.Errorf("%w: another command in place of MESSAGE", ErrInvalid)
	}
	// The box holds a byte of flags and the body. Opened onto the header's last byte, the body is in place.
	size := len(message) - Overhead
	flagsAt := headerLength(size) - 1
	if _, err := r.nonces.open(frame[:flagsAt], message[len(messageName):], r.purpose, &r.key); err != nil {
		return 0, err
	}
	var flags byte
	switch boxed := frame[flagsAt]; boxed {
	case 0:
	case boxedMore:
		flags = framing.FlagMore
	case boxedCommand:
		flags = framing.FlagCommand
	default:
		return 0, fmt.Errorf("%w: a MESSAGE with flags %#02x", ErrInvalid, boxed)
	}
	return len(framing.AppendFlags(frame[:0], flags, size)) + size, nil
}
