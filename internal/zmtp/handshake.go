package zmtp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// HandshakeTimeout is how long a peer has to introduce itself.
const HandshakeTimeout = 5 * time.Second

const (
	signatureSize = 10
	versionAt     = 10
	mechanismAt   = 12
	mechanismSize = 20
	greetingSize  = 64
	maxMetadata   = 8 << 10

	socketTypeProperty = "socket-type"
	// memberProperty marks a connection between the parts of a cluster, which is never "too busy".
	memberProperty = "x-roq-member"
)

// greeting announces ZMTP 3.1 with the NULL mechanism.
func greeting() []byte {
	g := make([]byte, greetingSize)
	g[0], g[8], g[9], g[versionAt], g[versionAt+1] = 0xff, 1, 0x7f, 3, 1
	copy(g[mechanismAt:], "NULL")
	return g
}

// hearPeer runs the listening side of a handshake up to the point where the peer has named its
// socket type and we have not. The caller goes on with welcome or refuse.
func (c *Conn) hearPeer() error {
	ours := greeting()
	// A 2.0 peer would misread what follows the major version.
	if err := c.Write(ours[:versionAt+1]); err != nil {
		return err
	}
	theirs, err := c.peekSignature()
	if err != nil {
		return err
	}
	if c.version2 = theirs[versionAt] < 3; c.version2 {
		return c.readVersion2Greeting()
	}
	if err := c.Write(ours[versionAt+1:]); err != nil {
		return err
	}
	return c.readGreetingAndReady()
}

func (c *Conn) peekSignature() ([]byte, error) {
	b, err := c.peek(1)
	if err == nil && b[0] == 0xff {
		b, err = c.peek(versionAt + 1)
	}
	if err != nil {
		return nil, err
	}
	if b[0] != 0xff || b[signatureSize-1]&1 == 0 {
		return nil, fmt.Errorf("%w: the peer does not speak ZMTP 2.0 or later; it sent %.16q", ErrMalformed, b)
	}
	return b, nil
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

func (c *Conn) readGreetingAndReady() error {
	b, err := c.peek(greetingSize)
	if err != nil {
		return err
	}
	mechanism := string(bytes.TrimRight(b[mechanismAt:mechanismAt+mechanismSize], "\x00"))
	c.Consume(greetingSize)
	if mechanism != "NULL" {
		return c.refuse(fmt.Errorf("security mechanism %q is not offered here", mechanism))
	}
	var layout Layout
	if b, err = c.next(&layout, maxMetadata); err != nil {
		return err
	}
	if !layout.Command {
		return fmt.Errorf("%w: a message before READY", ErrMalformed)
	}
	name, body, err := splitCommand(layout.Frame(b, 0))
	switch {
	case err != nil:
		return err
	case name == "ERROR" && len(body) > 0:
		return fmt.Errorf("the peer refused the connection: %q", body[1:])
	case name != "READY":
		return fmt.Errorf("%w: command %q in place of READY", ErrMalformed, name)
	}
	properties, err := parseMetadata(body)
	c.peer, c.member = SocketType(properties[socketTypeProperty]), properties[memberProperty] != ""
	return err
}

// welcome completes the handshake by naming the socket type that suits the peer.
func (c *Conn) welcome() error {
	ours := c.peer.counterpart()
	if !c.version2 {
		return c.Write(appendCommand(nil, "READY", appendProperty(nil, "Socket-Type", string(ours))))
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
	err := c.Write(appendCommand(nil, "ERROR", append([]byte{byte(len(text))}, text...)))
	c.Linger()
	return errors.Join(reason, err)
}

// introduce runs the dialling side of a handshake.
func (c *Conn) introduce(as SocketType, member bool) error {
	metadata := appendProperty(nil, "Socket-Type", string(as))
	if member {
		metadata = appendProperty(metadata, memberProperty, "1")
	}
	if err := c.Write(appendCommand(greeting(), "READY", metadata)); err != nil {
		return err
	}
	if _, err := c.peekSignature(); err != nil {
		return err
	}
	return c.readGreetingAndReady()
}

func appendProperty(dst []byte, name, value string) []byte {
	dst = append(append(dst, byte(len(name))), name...)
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
