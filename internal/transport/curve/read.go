package curve

import (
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
	sealed  buffer // holds what has arrived and is not decrypted yet
	plain   buffer // holds the rest of a frame that did not fit the caller's buffer
	failed  error
	// small takes the first bytes of a new MESSAGE, if the caller's buffer is smaller.
	small [512]byte
}

func (r *reader) read(socket io.Reader, p []byte, limit int) (int, error) {
	for len(p) > 0 {
		// An error waits until the good frames before it are handed over.
		n, err := r.openArrived(p, limit)
		if n > 0 {
			return n, nil
		}
		if err == nil {
			err = r.fill(socket, p)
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
func (r *reader) openArrived(p []byte, limit int) (n int, _ error) {
	for r.failed == nil && n < len(p) {
		if r.plain.len() > 0 {
			copied := copy(p[n:], r.plain.bytes())
			r.plain.consume(copied)
			n += copied
			continue
		}
		// This error is not kept: the frames before it may lead the caller to raise the limit.
		message, wireSize, err := firstMessage(r.sealed.bytes(), limit)
		if message == nil {
			return n, err
		}
		size := len(message) - messageOverhead
		frameSize := headerLength(size) + size
		if frameSize <= len(p)-n {
			r.failed = r.open(p[n:n+frameSize], message)
			if r.failed == nil {
				n += frameSize
			}
		} else {
			r.failed = r.open(r.plain.room(frameSize)[:frameSize], message)
			if r.failed == nil {
				r.plain.add(frameSize)
			}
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
	case h.Flags&^framing.FlagCommand != 0 || h.Size < uint64(messageOverhead):
		return nil, 0, fmt.Errorf("%w: a frame of %d bytes with flags %#02x in place of MESSAGE", ErrInvalid, h.Size, h.Flags)
	case h.Size > uint64(limit+messageOverhead):
		return nil, 0, fmt.Errorf("%w: it declares %d bytes, and the limit is %d", ErrTooLarge, h.Size-uint64(messageOverhead), limit)
	}
	wireSize = h.Length + int(h.Size)
	if wireSize > len(b) {
		return nil, 0, nil
	}
	return b[h.Length:wireSize], wireSize, nil
}

// open writes the plain frame that message holds into frame, which has exactly its size.
func (r *reader) open(frame, message []byte) error {
	if !hasName(message, messageName) {
		return fmt.Errorf("%w: another command in place of MESSAGE", ErrInvalid)
	}
	// The box holds a byte of flags and the body. Opened onto the header's last byte, the body is in place.
	size := len(message) - messageOverhead
	flagsAt := headerLength(size) - 1
	if _, err := r.nonces.open(frame[:flagsAt], message[len(messageName):], r.purpose, &r.key); err != nil {
		return err
	}
	var flags byte
	switch boxed := frame[flagsAt]; boxed {
	case 0:
	case boxedMore:
		flags = framing.FlagMore
	case boxedCommand:
		flags = framing.FlagCommand
	default:
		return fmt.Errorf("%w: a MESSAGE with flags %#02x", ErrInvalid, boxed)
	}
	framing.AppendFlags(frame[:0], flags, size)
	return nil
}
