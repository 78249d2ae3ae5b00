package zmtp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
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

	mechanismNull  = "NULL"
	mechanismPlain = "PLAIN"
	mechanismCurve = "CURVE"

	// statusDenied is ZAP's code for a failed login. As the whole reason of an ERROR it makes libzmq
	// raise its authentication event, and libzmq shows no other reason to its program.
	statusDenied = "400"

	socketTypeProperty = "socket-type"
	// memberProperty marks a connection between the parts of a cluster, which is never "too busy".
	memberProperty = "x-roq-member"
)

// greeting announces ZMTP 3.1 with a security mechanism.
func greeting(mechanism string) []byte {
	g := make([]byte, greetingSize)
	g[0], g[8], g[9], g[versionAt], g[versionAt+1] = signatureStart, 1, 0x7f, 3, 1
	copy(g[mechanismAt:], mechanism)
	return g
}

// hearPeer runs the listening side of a handshake up to the point where the peer has named its
// socket type and we have not. The caller goes on with welcome or refuse.
func (c *Conn) hearPeer() error {
	if err := c.exchangeVersions(); err != nil {
		return err
	}
	if c.version2 {
		return c.readVersion2Greeting()
	}
	if err := c.Write(greeting(mechanismNull)[versionAt+1:]); err != nil {
		return err
	}
	if err := c.expectMechanism(mechanismNull); err != nil {
		return err
	}
	return c.readMetadata("READY")
}

// exchangeVersions stops after the major version, since a 2.0 peer would misread what follows.
func (c *Conn) exchangeVersions() error {
	if err := c.Write(greeting(mechanismNull)[:versionAt+1]); err != nil {
		return err
	}
	theirs, err := c.peekSignature()
	c.version2 = err == nil && theirs[versionAt] < 3
	return err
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
	case c.in.carrier != nil: // what came encrypted is not for the log
		return nil, fmt.Errorf("%w: the peer does not speak ZMTP inside TLS", ErrMalformed)
	case b[0] == tlsHandshake:
		return nil, fmt.Errorf("%w: the peer speaks TLS, and this cluster runs without security", ErrMalformed)
	}
	return nil, fmt.Errorf("%w: the peer does not speak ZMTP 2.0 or later; it sent %.16q", ErrMalformed, b)
}

func (c *Conn) readVersion2Greeting() error {
	b, err := c.peek(versionAt + 2)
	if err != nil {
		return err
	}
	number := int(b[versionAt+1])
	c.Consume(versionAt + 2)
	c.peer = SocketType(fmt.Sprintf("number %d", number))
	if number < len(version2Types) {
		c.peer = version2Types[number]
	}
	return nil
}

// readMechanism consumes the peer's greeting.
func (c *Conn) readMechanism() (string, error) {
	b, err := c.peek(greetingSize)
	if err != nil {
		return "", err
	}
	c.Consume(greetingSize)
	c.takesPings = b[versionAt] > 3 || b[versionAt+1] > 0
	return string(bytes.TrimRight(b[mechanismAt:mechanismAt+mechanismSize], "\x00")), nil
}

func (c *Conn) expectMechanism(ours string) error {
	theirs, err := c.readMechanism()
	if err == nil && theirs != ours {
		return c.refuse(fmt.Errorf("security mechanism %q is not offered here", theirs))
	}
	return err
}

// readCommand returns the body of the command that a handshake has come to.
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
		return nil, Refusal(body)
	case c.in.carrier != nil: // with a wrong length, the name could run into a secret
		return nil, fmt.Errorf("%w: another command in place of %s", ErrMalformed, want)
	}
	return nil, fmt.Errorf("%w: command %q in place of %s", ErrMalformed, name, want)
}

func (c *Conn) readMetadata(command string) error {
	body, err := c.readCommand(command)
	if err != nil {
		return err
	}
	return c.takeMetadata(body)
}

func (c *Conn) takeMetadata(body []byte) error {
	properties, err := parseMetadata(body)
	c.peer, c.member = SocketType(properties[socketTypeProperty]), properties[memberProperty] != ""
	return err
}

// welcome completes the handshake by naming the socket type that suits the peer.
func (c *Conn) welcome() error {
	ours := c.peer.counterpart()
	metadata := appendProperty(nil, "Socket-Type", string(ours))
	if c.curve != nil {
		err := c.curve.Ready(metadata)
		c.encrypt(c.curve)
		return err
	}
	if !c.version2 {
		return c.Write(appendCommand(nil, "READY", metadata))
	}
	if err := c.Write(AppendFrame([]byte{byte(slices.Index(version2Types, ours))}, nil, false)); err != nil {
		return err
	}
	_, err := c.next(new(Layout), maxMetadata) // its identity, which we have no use for
	return err
}

// refuse ends a handshake for good: libzmq never reconnects after an ERROR. It returns reason.
func (c *Conn) refuse(reason error) error {
	if c.version2 {
		return reason // 2.0 has no way to say why
	}
	text := fmt.Sprintf("%.250s", strings.ToValidUTF8(reason.Error(), "?"))
	text = text[:min(len(text), 255)]
	if c.curve != nil && isRefusal(reason) {
		text = statusDenied
	}
	err := c.Write(appendCommand(nil, "ERROR", appendShortString(nil, text)))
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
