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
	return Refusal("the peer refused the connection: " + printable(text))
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

func (c *Conn) applyMetadata(body []byte) error {
	properties, err := parseMetadata(body)
	c.peer, c.claimsMember = SocketType(properties[socketTypeProperty]), properties[memberProperty] != ""
	return err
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

// printable makes a peer's text safe for a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}

func appendProperty(dst []byte, name, value string) []byte {
	dst = appendShortString(dst, name)
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
}

// parseMetadata returns the properties by their names in lower case.
func parseMetadata(b []byte) (map[string]string, error) {
	properties := map[string]string{}
	for len(b) > 0 {
		nameEnd := 1 + int(b[0])
		valueAt := nameEnd + 4
		if len(b) < valueAt || uint64(binary.BigEndian.Uint32(b[nameEnd:])) > uint64(len(b)-valueAt) {
			return nil, fmt.Errorf("%w: READY is cut short", ErrMalformed)
		}
		end := valueAt + int(binary.BigEndian.Uint32(b[nameEnd:]))
		properties[strings.ToLower(string(b[1:nameEnd]))] = string(b[valueAt:end])
		b = b[end:]
	}
	return properties, nil
}
