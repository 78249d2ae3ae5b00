package zmtp

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/transport/curve"
)

// maxUnasked bounds what a cipher may write of its own accord, such as answers to key updates,
// while nothing is sent that would take it along.
const maxUnasked = 16 << 10

// errDry tells a cipher that no bytes are at hand. It is a timeout, which ciphers survive on reads.
var errDry = os.ErrDeadlineExceeded

// carrier is the socket as a cipher, TLS or CURVE, sees it. During the handshake it blocks as a socket
// does. From then on it only moves bytes in memory, and all waiting is left to the inbox and the
// outbox: a cipher would keep their buffers while it waits, and does not survive a write that times out.
type carrier struct {
	net.Conn
	in   inbox
	turn *turn
	// cipher is nil until the handshake is over.
	cipher  net.Conn
	readErr error
	// unopened is for a CURVE frame, which the cipher holds until it is whole.
	unopened lease

	mu      sync.Mutex // a cipher also writes while it is read
	sealed  blockList
	sealing bool
	unasked int
}

// newCarrier takes over the reading of c's socket, with what is buffered. A dialler has no turn.
func (c *Conn) newCarrier(turn *turn) *carrier {
	k := &carrier{Conn: c.socket, in: c.in, turn: turn, unopened: lease{conn: c, budget: c.in.budget}}
	k.unopened.drawOn(c.in.budget.pool(memory.Incoming))
	k.in.init(c, c.in.direct, nil)
	k.in.rest()
	c.in = inbox{lease: k.unopened, carrier: k}
	return k
}

// encrypt sends all further traffic of c through cipher, which runs on c's carrier.
func (c *Conn) encrypt(cipher net.Conn) {
	c.out.writer.Wait() // for a greeting in the clear
	k := c.in.carrier
	k.cipher, k.in.resting, c.out.carrier = cipher, nil, k
}

func (k *carrier) Read(p []byte) (int, error) {
	if k.cipher == nil {
		if err := k.awaitHandshake(); err != nil {
			return 0, err
		}
	}
	in := &k.in
	if in.start == in.end {
		return 0, errDry
	}
	n := copy(p, in.buf[in.start:in.end])
	if in.start += n; in.start == in.end {
		in.rest()
	}
	return n, nil
}

func (k *carrier) awaitHandshake() error {
	if k.in.start == k.in.end {
		k.turn.yield()
		if err := k.fill(); err != nil {
			return err
		}
		k.in.rest()
	}
	return k.turn.take()
}

// fill waits for bytes from the socket.
func (k *carrier) fill() error {
	n, err := k.in.read()
	if k.in.end += n; n > 0 {
		return nil
	}
	return err
}

// readFor decrypts into the inbox all that is at hand. If that is nothing, it waits without a chunk.
func (k *carrier) readFor(in *inbox) (int, error) {
	for k.readErr == nil {
		if n := k.open(in.space()); n > 0 {
			k.noteOpened()
			return n, nil
		}
		if in.rest(); k.readErr != nil {
			break
		}
		if err := k.fillFrame(); err != nil {
			return 0, err
		}
	}
	return 0, k.readErr
}

// noteOpened frees the memory of a CURVE frame, once the cipher has handed all of it over.
func (k *carrier) noteOpened() {
	k.unopened.begun = time.Time{}
	if boxes, ok := k.cipher.(*curve.Conn); ok && boxes.Unread() == 0 {
		k.unopened.unreserve()
	}
}

// fillFrame is fill, with the bounds of a large message for one that the cipher holds.
func (k *carrier) fillFrame() error {
	var held, size int
	if boxes, ok := k.cipher.(*curve.Conn); ok {
		held, size = boxes.Unopened()
	}
	if held == 0 {
		return k.fill()
	}
	if held >= ChunkSize {
		if err := k.unopened.reserveLarge(2 * size); err != nil { // as it came, and opened
			return err
		}
	}
	_, err := k.unopened.inTime(held, func() (int, error) { return 0, k.fill() })
	return err
}

// open gathers many reads, since each yields one record at most.
func (k *carrier) open(dst []byte) (total int) {
	for total < len(dst) {
		n, err := k.cipher.Read(dst[total:])
		if total += n; err != nil {
			if !errors.Is(err, errDry) {
				k.readErr = err
			}
			break
		}
	}
	return total
}

func (k *carrier) Write(p []byte) (int, error) {
	if k.cipher == nil {
		k.turn.yield()
		return k.Conn.Write(p)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.sealing {
		if k.unasked += len(p); k.unasked > maxUnasked {
			return 0, ErrBacklog
		}
	}
	k.sealed = k.sealed.add(p)
	return len(p), nil
}

// SetWriteDeadline keeps a cipher from touching the deadline, which is the outbox's.
func (k *carrier) SetWriteDeadline(time.Time) error { return nil }

// seal encrypts parts, and appends to dst all that is ready for the socket.
func (k *carrier) seal(dst blockList, parts ...[]byte) (_ blockList, err error) {
	k.mu.Lock()
	k.sealing = true
	k.mu.Unlock()
	for _, part := range parts {
		if _, err = k.cipher.Write(part); err != nil {
			break
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	dst = append(dst, k.sealed...)
	clear(k.sealed)
	k.sealed, k.sealing, k.unasked = k.sealed[:0], false, 0
	return dst, err
}
