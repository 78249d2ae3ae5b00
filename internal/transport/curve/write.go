package curve

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/roq-go/roq/internal/message/framing"
)

// batchSize is how many plain bytes are boxed for one write on the socket.
const batchSize = 128 << 10

// writer turns plain frames into MESSAGE commands.
type writer struct {
	mu      sync.Mutex
	key     boxKey
	purpose string
	nonces  sequence
	plain   buffer // holds, between writes, the start of a frame whose rest is to come
	sealed  buffer
	failed  error
}

// Write takes plain frames, cut anywhere, and sends those that are whole. Any error is final.
func (c *Conn) Write(p []byte) (n int, _ error) {
	w := &c.out
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed != nil {
		return 0, w.failed
	}
	for batch := range slices.Chunk(p, batchSize) {
		w.plain.append(batch)
		w.failed = w.sealWholeFrames()
		if w.failed == nil && w.sealed.len() > 0 {
			_, w.failed = c.Conn.Write(w.sealed.bytes())
		}
		w.sealed.release()
		if w.failed != nil {
			w.plain.release()
			return n, w.failed
		}
		n += len(batch)
	}
	return n, nil
}

func (w *writer) sealWholeFrames() error {
	for {
		b := w.plain.bytes()
		h, ok := framing.ParseHeader(b)
		if ok && h.Size > largestFrame {
			return fmt.Errorf("%w: cannot send %d bytes, and the limit is %d", ErrTooLarge, h.Size, largestFrame)
		}
		end := h.Length + int(h.Size)
		if !ok || end > len(b) {
			return nil
		}
		if w.nonces.last == math.MaxUint64 {
			return errNoncesExhausted
		}
		// The box holds a byte of flags and the body, so the flags replace the header's last byte.
		contents := b[h.Length-1 : end]
		contents[0] = 0
		if h.Flags&framing.FlagMore != 0 {
			contents[0] |= boxedMore
		}
		if h.Flags&framing.FlagCommand != 0 {
			contents[0] |= boxedCommand
		}
		// The frame around the box has no flags: libzmq would add them to those inside.
		size := Overhead + int(h.Size)
		message := append(framing.AppendFlags(w.sealed.room(framing.LongHeader + size)[:0], 0, size), messageName...)
		w.sealed.add(len(w.nonces.seal(message, contents, w.purpose, &w.key)))
		w.plain.consume(end)
	}
}
