// Package rawzmtp spells ZMTP out byte by byte, so that a test shares no mistake with package zmtp.
package rawzmtp

import (
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
)

// Signature begins every greeting.
const Signature = "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f"

// Greeting returns the greeting of version 3, with the byte of its minor version.
func Greeting(minor, mechanism string) string {
	return Signature + "\x03" + minor + mechanism + strings.Repeat("\x00", 52-len(mechanism))
}

// Frame returns a frame, which is a long one if body needs that.
func Frame(flags byte, body string) string {
	if len(body) > 255 {
		return string(binary.BigEndian.AppendUint64([]byte{flags | 2}, uint64(len(body)))) + body
	}
	return string([]byte{flags, byte(len(body))}) + body
}

// Message returns a message of one frame or more.
func Message(frames ...string) (wire string) {
	for _, frame := range frames[:len(frames)-1] {
		wire += Frame(1, frame)
	}
	return wire + Frame(0, frames[len(frames)-1])
}

// Ready returns the command that ends a handshake.
func Ready(socketType string) string {
	return Frame(4, "\x05READY\x0bSocket-Type\x00\x00\x00"+string([]byte{byte(len(socketType))})+socketType)
}

// Peer is a test's end of a connection. Its own methods fail the test on any error.
type Peer struct {
	net.Conn
	T *testing.T
}

// Send writes bytes as they are.
func (p Peer) Send(wire string) {
	p.T.Helper()
	if _, err := io.WriteString(p, wire); err != nil {
		p.T.Fatal(err)
	}
}

// Expect reads as many bytes as wire has, which must be those.
func (p Peer) Expect(wire string) {
	p.T.Helper()
	got := make([]byte, len(wire))
	if n, err := io.ReadFull(p, got); err != nil || string(got) != wire {
		p.T.Fatalf("read %.99q (%d bytes, error %v), want %.99q (%d bytes)", got[:n], n, err, wire, len(wire))
	}
}
