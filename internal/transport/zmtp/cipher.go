package zmtp

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// maxUnasked bounds what a cipher may write of its own accord, such as answers to key updates,
// while nothing is sent that would take it along.
const maxUnasked = 16 << 10

// errWouldBlock tells a cipher that no bytes have arrived. It is a timeout, which ciphers survive on reads.
var errWouldBlock = os.ErrDeadlineExceeded

// Throttle bounds how many handshakes compute at one time. A handshake acquires it before it works on
// the peer's bytes, and releases it before it waits for the peer. Both calls may be repeated.
type Throttle interface {
	Acquire() error
	Release()
}

// unthrottled is the [Throttle] of the dialling side.
type unthrottled struct{}

func (unthrottled) Acquire() error { return nil }
func (unthrottled) Release()       {}

// cipherSocket is the socket as a cipher, TLS or CURVE, sees it. During the handshake it blocks as a
// socket does. From then on it only moves bytes in memory, and all waiting is left to the inbox and the
// outbox: a cipher would keep their buffers while it waits, and does not survive a write that times out.
type cipherSocket struct {
	net.Conn
	// in holds the encrypted bytes that have arrived.
	in       inbox
	throttle Throttle
	// cipher is nil until the handshake is over.
	cipher  net.Conn
	readErr error
	// frame is the memory of a CURVE frame, which the cipher holds until all of it has arrived.
	frame reservation

	mu sync.Mutex // guards the rest, since a cipher also writes while it is read
	// sealed is the cipher's output. Unasked counts the bytes of it that no call of seal has caused.
	sealed  blockList
	sealing bool
	unasked int
}

// newCipherSocket takes over the reading of c's socket, with what is buffered.
func (c *Conn) newCipherSocket(throttle Throttle) *cipherSocket {
	s := &cipherSocket{Conn: c.socket, in: c.in, throttle: throttle}
	s.frame.init(c, c.in.budget)
	s.in.init(c, c.in.direct, nil)
	s.in.shrink()
	c.in = inbox{reservation: s.frame, secured: s}
	return s
}

// encrypt sends all further traffic of c through cipher, which runs on c's cipherSocket.
func (c *Conn) encrypt(cipher net.Conn) {
	c.out.writer.Wait() // A greeting in the clear must go first.
	s := c.in.secured
	s.cipher, s.in.small, c.out.secured = cipher, nil, s
}

func (s *cipherSocket) Read(p []byte) (int, error) {
	in := &s.in
	if s.cipher == nil {
		if err := s.awaitHandshake(); err != nil {
			return 0, err
		}
	}
	if in.start == in.end {
		return 0, errWouldBlock
	}
	n := copy(p, in.buf[in.start:in.end])
	in.start += n
	if in.start == in.end {
		in.shrink()
	}
	return n, nil
}

// awaitHandshake waits for bytes of the handshake, and then for the throttle.
func (s *cipherSocket) awaitHandshake() error {
	if s.in.start == s.in.end {
		s.throttle.Release()
		if err := s.in.readMore(); err != nil {
			return err
		}
		s.in.shrink()
	}
	return s.throttle.Acquire()
}

// readInto decrypts into the inbox all that has arrived. If that is nothing, it waits without holding a chunk.
func (s *cipherSocket) readInto(in *inbox) (int, error) {
	for s.readErr == nil {
		if n := s.open(in.space()); n > 0 {
			return n, nil
		}
		in.shrink()
		if s.readErr != nil {
			break
		}
		if err := s.fillFrame(); err != nil {
			return 0, err
		}
	}
	return 0, s.readErr
}

// fillFrame reads the socket, with the limits of time and memory that a large message has, if the cipher holds part of a CURVE frame.
func (s *cipherSocket) fillFrame() error {
	held, size := s.in.conn.partialFrame()
	if held == 0 {
		return s.in.readMore()
	}
	if held >= ChunkSize {
		if err := s.frame.reserveLarge(2 * size); err != nil { // The frame is held both encrypted and decrypted.
			return err
		}
	}
	return s.frame.inTime(held, s.in.readMore)
}

// partialFrame returns how much has arrived of a CURVE frame that is not whole, and the size that it declares.
func (c *Conn) partialFrame() (held, size int) {
	if c.curve == nil {
		return 0, 0
	}
	return c.curve.Unopened()
}

// open decrypts into dst. It reads the cipher many times, since each read yields one record at most.
func (s *cipherSocket) open(dst []byte) (total int) {
	for total < len(dst) {
		n, err := s.cipher.Read(dst[total:])
		total += n
		if err != nil {
			if !errors.Is(err, errWouldBlock) {
				s.readErr = err
			}
			break
		}
	}
	if cipher := s.in.conn.curve; cipher != nil && total > 0 {
		s.frame.begun = time.Time{}
		if cipher.Unread() == 0 { // The cipher has let go of the frame.
			s.frame.unreserve()
		}
	}
	return total
}

func (s *cipherSocket) Write(p []byte) (int, error) {
	if s.cipher == nil {
		s.throttle.Release()
		return s.Conn.Write(p)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.sealing {
		s.unasked += len(p)
		if s.unasked > maxUnasked {
			return 0, ErrBacklog
		}
	}
	s.sealed = s.sealed.add(p)
	return len(p), nil
}

// SetWriteDeadline keeps a cipher from touching the deadline, which is the outbox's.
func (s *cipherSocket) SetWriteDeadline(time.Time) error { return nil }

// seal encrypts parts, and appends to dst all that is ready for the socket.
func (s *cipherSocket) seal(dst blockList, parts ...[]byte) (_ blockList, err error) {
	s.mu.Lock()
	s.sealing = true
	s.mu.Unlock()
	for _, part := range parts {
		_, err = s.cipher.Write(part)
		if err != nil {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	dst = append(dst, s.sealed...)
	clear(s.sealed)
	s.sealed, s.sealing, s.unasked = s.sealed[:0], false, 0
	return dst, err
}

// A secured outbox encrypts late and little at a time, so that a message for many stalled peers is
// still held once: at most blocksPerSeal entries, of at most sharedPiece bytes each.
const (
	blocksPerSeal = 8
	sharedPiece   = 2 * blockSize
)

// sealsAtOnce reports whether a write is encrypted on the caller's goroutine, which saves a copy and
// a wake-up. Large shared parts need no copy, and are better encrypted for many peers side by side.
func sealsAtOnce(parts blockList, shared bool) bool {
	size := parts.size()
	return size <= blockSize || !shared && size <= ChunkSize
}

// writeSealed encrypts parts and tries the socket. What that does not take waits in o.sealed.
func (o *outbox) writeSealed(parts blockList) error {
	if len(parts) > 1 && (parts.size() <= blockSize || len(parts) > blocksPerSeal) { // Otherwise each would be a TLS record.
		chunk := chunks.Get().(*[ChunkSize]byte)
		defer chunks.Put(chunk)
		joined := chunk[:0]
		for _, part := range parts {
			joined = append(joined, part...)
		}
		parts = blockList{joined}
	}
	var room [blocksPerSeal][]byte
	sealed, err := o.secured.seal(room[:0], parts...)
	defer sealed.recycle()
	if err != nil || len(sealed) == 0 {
		return err
	}
	written, err := o.direct.tryWrite(sealed)
	if err != nil {
		return err
	}
	for _, part := range sealed {
		skip := min(written, len(part))
		written -= skip
		o.sealed = o.sealed.add(part[skip:])
	}
	o.account(o.sealed.size())
	return nil
}

// sealBatch turns plain blocks into encrypted ones, which then count as pending in their place.
func (o *outbox) sealBatch(plain blockList) (blockList, error) {
	defer plain.recycle()
	sealed, err := o.secured.seal(make(blockList, 0, len(plain)+1), plain...)
	o.wrote(plain.size()-sealed.size(), err)
	return sealed, err
}

// endCipher queues the record with which TLS ends a direction. CURVE has none.
func (o *outbox) endCipher() error {
	if o.secured == nil || o.conn.curve != nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return o.err
	}
	if err := o.secured.cipher.(*tls.Conn).CloseWrite(); err != nil {
		return err
	}
	last, err := o.secured.seal(nil)
	o.sealed = append(o.sealed, last...)
	o.account(last.size())
	o.startWriter()
	return err
}
