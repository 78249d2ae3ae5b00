package zmtp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
)

// HandshakeTimeout is how long a peer has to introduce itself.
const HandshakeTimeout = 5 * time.Second

const (
	signatureStart = 0xff
	signatureSize  = 10
	versionAt      = 10
	mechanismAt    = 12
	mechanismSize  = 20
	asServerAt     = 32
	greetingSize   = 64
	maxMetadata    = 8 << 10

	// tlsHandshake is the first byte that a TLS client sends.
	tlsHandshake = 0x16

	socketTypeProperty = "socket-type"
	// memberProperty marks a connection between the parts of a cluster, which is never "too busy".
	memberProperty = "x-roq-member"
)

// Mechanism is a security mechanism of ZMTP 3.
type Mechanism string

// The mechanisms.
const (
	Null  Mechanism = "NULL"
	Plain Mechanism = "PLAIN"
	Curve Mechanism = "CURVE"
)

// Refusal is the error of a handshake that is not worth trying again.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// ParseRefusal returns the [Refusal] that the body of an ERROR command stands for.
func ParseRefusal(body []byte) error {
	text, _, _ := cutShortString(body) // Without a reason it is still a refusal.
	printable := func(r rune) rune {   // The text may reach a terminal.
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}
	return Refusal("the peer refused the connection: " + strings.Map(printable, text))
}

// greeting announces ZMTP 3.1 with a security mechanism.
func greeting(mechanism Mechanism) []byte {
	g := make([]byte, greetingSize)
	g[0], g[8], g[9], g[versionAt], g[versionAt+1] = signatureStart, 1, 0x7f, 3, 1
	copy(g[mechanismAt:], mechanism)
	return g
}

func (c *Conn) peekSignature() ([]byte, error) {
	b, err := c.peek(1)
	if err == nil && b[0] == signatureStart {
		b, err = c.peek(versionAt + 1)
	}
	switch {
	case err != nil:
		return nil, err
	case b[0] == signatureStart && b[signatureSize-1]&1 != 0:
		return b, nil
	case c.in.secured != nil: // What came encrypted must not reach the log.
		return nil, fmt.Errorf("%w: the peer does not speak ZMTP inside TLS", ErrMalformed)
	case b[0] == tlsHandshake:
		return nil, fmt.Errorf("%w: the peer speaks TLS, and this cluster runs without security", ErrMalformed)
	}
	return nil, fmt.Errorf("%w: the peer does not speak ZMTP 2.0 or later; it sent %.16q", ErrMalformed, b)
}

// readMechanism consumes the peer's greeting.
func (c *Conn) readMechanism() (Mechanism, error) {
	b, err := c.peek(greetingSize)
	if err != nil {
		return "", err
	}
	c.Consume(greetingSize)
	c.takesPings = b[versionAt] > 3 || b[versionAt+1] > 0
	return Mechanism(bytes.TrimRight(b[mechanismAt:mechanismAt+mechanismSize], "\x00")), nil
}

func (c *Conn) expectMechanism(ours Mechanism) error {
	theirs, err := c.readMechanism()
	if err == nil && theirs != ours {
		err = fmt.Errorf("security mechanism %q is not offered here", theirs)
		return c.refuse(err, err.Error())
	}
	return err
}

// readCommand reads the next command of a handshake, which must have the name want, and returns its body.
func (c *Conn) readCommand(want string) ([]byte, error) {
	var layout Layout
	b, err := c.next(&layout, maxMetadata)
	if err != nil {
		return nil, err
	}
	if !layout.Command {
		return nil, fmt.Errorf("%w: a message before %s", ErrMalformed, want)
	}
	name, body, err := splitCommand(layout.Frame(b, 0))
	switch {
	case err != nil || name == want:
		return body, err
	case name == "ERROR" && len(body) > 0:
		return nil, ParseRefusal(body)
	case c.in.secured != nil: // With a wrong length, the name could run into a secret.
		return nil, fmt.Errorf("%w: another command in place of %s", ErrMalformed, want)
	}
	return nil, fmt.Errorf("%w: command %q in place of %s", ErrMalformed, name, want)
}

func (c *Conn) readMetadata(command string) error {
	body, err := c.readCommand(command)
	if err != nil {
		return err
	}
	return c.applyMetadata(body)
}

// applyMetadata notes the properties that matter here. The case of their names does not.
func (c *Conn) applyMetadata(properties []byte) error {
	for len(properties) > 0 {
		name, rest, ok := cutShortString(properties)
		if !ok || len(rest) < 4 || uint64(binary.BigEndian.Uint32(rest)) > uint64(len(rest)-4) {
			return fmt.Errorf("%w: READY is cut short", ErrMalformed)
		}
		value := rest[4:][:binary.BigEndian.Uint32(rest)]
		switch strings.ToLower(name) {
		case socketTypeProperty:
			c.peer = SocketType(value)
		case memberProperty:
			c.claimsMember = len(value) > 0
		}
		properties = rest[4+len(value):]
	}
	return nil
}

// refuse sends an ERROR with this text, lets the peer read it, and returns reason.
func (c *Conn) refuse(reason error, text string) error {
	if c.version2 {
		return reason // ZMTP 2.0 has no way to say why.
	}
	text = fmt.Sprintf("%.250s", strings.ToValidUTF8(text, "?"))
	err := c.Write(appendCommand(nil, "ERROR", appendShortString(nil, text[:min(len(text), 255)])))
	c.Linger()
	return errors.Join(reason, err)
}

func appendShortString(dst []byte, s string) []byte { return append(append(dst, byte(len(s))), s...) }

// cutShortString takes a string that has its length in the byte before it.
func cutShortString(b []byte) (s string, rest []byte, ok bool) {
	if len(b) == 0 || int(b[0]) >= len(b) {
		return "", nil, false
	}
	end := 1 + int(b[0])
	return string(b[1:end]), b[end:], true
}

func appendProperty(dst []byte, name, value string) []byte {
	dst = appendShortString(dst, name)
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
}
