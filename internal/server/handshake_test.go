package server

import (
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestVersion3PeersGetTheirCounterpart(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	service := s.echo()
	service.Peers = slices.Concat(zmtp.Requesters, zmtp.Publishers, zmtp.Subscribers)
	l := s.start(t, service)
	for _, minor := range []string{"\x00", "\x01"} {
		for theirs, ours := range map[string]string{
			"REQ": "REP", "DEALER": "ROUTER", "PUB": "SUB", "XPUB": "SUB", "SUB": "PUB", "XSUB": "PUB", "PUSH": "PULL",
		} {
			p := connect(t, l)
			p.Send(rawzmtp.Signature)
			p.Expect(rawzmtp.Signature + "\x03")
			p.Send(rawzmtp.Greeting(minor, "NULL")[len(rawzmtp.Signature):] + rawzmtp.Ready(theirs))
			p.Expect(rawzmtp.Greeting("\x01", "NULL")[len(rawzmtp.Signature)+1:] + rawzmtp.Ready(ours))
			p.expectEcho()
		}
	}
}

func TestVersion2Peer(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	p := connect(t, s.start(t, s.echo()))
	p.Send(rawzmtp.Signature)
	p.Expect(rawzmtp.Signature + "\x03")
	p.Send("\x01\x03") // revision 1, REQ
	p.Expect("\x04" + rawzmtp.Message(""))
	p.Send(rawzmtp.Message("my identity"))
	p.expectEcho()
}

func TestPingIsAnsweredAndOtherCommandsAreIgnored(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	p := join(t, s.start(t, s.echo()), "REQ", "REP")
	p.Send(rawzmtp.Frame(4, "\x05OTHER") + rawzmtp.Frame(4, "\x04PING\x00\x0a0123456789abcdef and more"))
	p.Expect(rawzmtp.Frame(4, "\x04PONG0123456789abcdef"))
	p.expectEcho()
}

func TestDialReportsARefusal(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	_, err := wire.Dialer{}.Dial(t.Context(), s.start(t, s.echo()).socket.Addr().String(), zmtp.Sub)
	if err == nil || !strings.Contains(err.Error(), "the echo port takes [REQ DEALER] sockets") {
		t.Fatalf("got %v, want the server's reason", err)
	}
}
