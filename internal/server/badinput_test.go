package server

import (
	"io"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/testkit/rawzmtp"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestBadInputEndsOnlyItsOwnConnection(t *testing.T) {
	t.Parallel()
	hello := rawzmtp.Greeting("\x01", "NULL")
	req := hello + rawzmtp.Ready("REQ")
	const huge = "\x40\x00\x00\x00\x00\x00\x00\x00"
	for _, c := range []struct {
		name, wire, logged string
		told, hangUp       bool
	}{
		{name: "silence", logged: "no ZMTP handshake within 5s"},
		{name: "HTTP", wire: "GET / HTTP/1.1\r\n\r\n", logged: "does not speak ZMTP"},
		{name: "a frame cut short", wire: req + "\x00\x09abc", hangUp: true, logged: "in the middle of a frame"},
		{name: "2^62 bytes", wire: req + "\x02" + huge, logged: "declares 4611686018427387904 bytes", told: true},
		{name: "2^62 bytes of READY", wire: hello + "\x06" + huge, logged: "message too large"},
		{name: "a million empty frames", wire: req + strings.Repeat("\x01\x00", 1e6), logged: "more than 16 frames", told: true},
		{name: "unknown socket type", wire: hello + rawzmtp.Ready("TOASTER"), logged: "TOASTER", told: true},
		{name: "unknown 2.0 socket type", wire: rawzmtp.Signature + "\x01\x63", logged: "number 99"},
		{name: "unknown mechanism", wire: rawzmtp.Greeting("\x01", "PLAIN"), logged: "is not offered here", told: true},
		{name: "no READY", wire: hello + rawzmtp.Message("x"), logged: "a message before READY"},
		{name: "broken READY", wire: hello + rawzmtp.Frame(4, "\x05READY\x01a\xff\xff\xff\xff"), logged: "READY is cut short"},
		{name: "reserved flags", wire: req + "\x80\x00", logged: "frame flags"},
		{name: "nameless command", wire: req + rawzmtp.Frame(4, ""), logged: "a command without a name"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newTestServer(DefaultLimits())
			l := s.start(t, s.echo())
			bystander, bad := join(t, l, "REQ", "REP"), connect(t, l)
			bad.Send(c.wire)
			join(t, l, "REQ", "REP").expectEcho()
			if c.hangUp {
				must(t, bad.Conn.(*net.TCPConn).CloseWrite())
			}
			if got := bad.rest(); c.told && !strings.Contains(got, c.logged) {
				t.Errorf("the peer was told %q, want %q in it", got, c.logged)
			}
			must(t, bad.Close())
			s.awaitLog(t, c.logged)
			bystander.expectEcho()
		})
	}
}

func TestTooManySubscriptions(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ count, size int }{{1e6, 0}, {10, 512 << 10}} {
		s, b := newTestServer(DefaultLimits()), new(Broadcast)
		l := s.start(t, b.Service("news"))
		bystander, greedy := subscribe(t, l, ""), join(t, l, "SUB", "PUB")
		var wire strings.Builder
		for i := range c.count {
			wire.WriteString(rawzmtp.Message("\x01" + strconv.Itoa(i) + strings.Repeat("x", c.size)))
		}
		if _, err := io.WriteString(greedy, wire.String()); err != nil && !zmtp.IsHangUp(err) {
			t.Fatal(err)
		}
		greedy.rest()
		s.awaitLog(t, zmtp.ErrTooManySubscriptions.Error())
		b.Publish([]byte("still here"))
		bystander.Expect(rawzmtp.Message("still here"))
	}
}
