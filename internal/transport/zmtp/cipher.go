package zmtp

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// maxUnsolicited bounds what a cipher may write of its own accord, such as answers to key updates,
// while nothing is sent that would take it along.
const maxUnsolicited = 16 << 10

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
	// ciphertext is the cipher's output. unsolicited counts the bytes of it that no call of encrypt has caused.
	ciphertext  blockList
	encrypting  bool
	unsolicited int
}

// newCipherSocket takes over the reading of c's socket, with what is buffered.
func (c *Conn) newCipherSocket(throttle Throttle) *cipherSocket {
	s := &cipherSocket{Conn: c.socket, in: c.in, throttle: throttle}
	s.frame.init(c, c.in.limits)
	s.in.init(c, c.in.direct, nil)
	s.in.shrink()
	c.in = inbox{reservation: s.frame, secured: s}
	return s
}

// useCipher sends all further traffic of c through cipher, which runs on c's cipherSocket.
func (c *Conn) useCipher(cipher net.Conn) {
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
		if n := s.decrypt(in.space()); n > 0 {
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

// decrypt decrypts into dst. It reads the cipher many times, since each read yields one record at most.
func (s *cipherSocket) decrypt(dst []byte) (total int) {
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
	if !s.encrypting {
		s.unsolicited += len(p)
		if s.unsolicited > maxUnsolicited {
			return 0, ErrBacklog
		}
	}
	s.ciphertext = s.ciphertext.add(p)
	return len(p), nil
}

// SetWriteDeadline keeps a cipher from touching the deadline, which is the outbox's.
func (s *cipherSocket) SetWriteDeadline(time.Time) error { return nil }

// encrypt encrypts parts, and appends to dst all that is ready for the socket.
func (s *cipherSocket) encrypt(dst blockList, parts ...[]byte) (_ blockList, err error) {
	s.mu.Lock()
	s.encrypting = true
	s.mu.Unlock()
	for _, part := range parts {
		_, err = s.cipher.Write(part)
		if err != nil {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	dst = append(dst, s.ciphertext...)
	clear(s.ciphertext)
	s.ciphertext, s.encrypting, s.unsolicited = s.ciphertext[:0], false, 0
	return dst, err
}

// A secured outbox encrypts late and little at a time, so that a message for many stalled peers is
// still held once: at most blocksPerEncrypt entries, of at most sharedPiece bytes each.
const (
	blocksPerEncrypt = 8
	sharedPiece      = 2 * blockSize
)

// encryptsAtOnce reports whether a write is encrypted on the caller's goroutine, which saves a copy and
// a wake-up. Large shared parts need no copy, and are better encrypted for many peers side by side.
func encryptsAtOnce(parts blockList, shared bool) bool {
	size := parts.size()
	return size <= blockSize || !shared && size <= ChunkSize
}

// writeEncrypted encrypts parts and tries the socket. What that does not take waits in o.ciphertext.
func (o *outbox) writeEncrypted(parts blockList) error {
	if len(parts) > 1 && (parts.size() <= blockSize || len(parts) > blocksPerEncrypt) { // Otherwise each would be a TLS record.
		chunk := chunks.Get().(*[ChunkSize]byte)
		defer chunks.Put(chunk)
		joined := chunk[:0]
		for _, part := range parts {
			joined = append(joined, part...)
		}
		parts = blockList{joined}
	}
	var room [blocksPerEncrypt][]byte
	ciphertext, err := o.secured.encrypt(room[:0], parts...)
	defer ciphertext.recycle()
	if err != nil || len(ciphertext) == 0 {
		return err
	}
	written, err := o.direct.tryWrite(ciphertext)
	if err != nil {
		return err
	}
	for _, part := range ciphertext {
		skip := min(written, len(part))
		written -= skip
		o.ciphertext = o.ciphertext.add(part[skip:])
	}
	o.account(o.ciphertext.size())
	return nil
}

// encryptBlocks turns plaintext blocks into encrypted ones, which then count as pending in their place.
func (o *outbox) encryptBlocks(plaintext blockList) (blockList, error) {
	defer plaintext.recycle()
	ciphertext, err := o.secured.encrypt(make(blockList, 0, len(plaintext)+1), plaintext...)
	o.wrote(plaintext.size()-ciphertext.size(), err)
	return ciphertext, err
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
	last, err := o.secured.encrypt(nil)
	o.ciphertext = append(o.ciphertext, last...)
	o.account(last.size())
	o.startWriter()
	return err
}
