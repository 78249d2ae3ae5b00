package server

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func serverForOne() *testServer {
	limits := DefaultLimits()
	limits.Connections = 1
	return newTestServer(limits)
}

func TestSoftLimit(t *testing.T) {
	t.Parallel()
	s := serverForOne()
	l := s.start(t, s.echo())
	first := join(t, l, "REQ", "REP")
	first.expectEcho()

	for _, request := range []string{"hello", strings.Repeat("x", 2<<20)} {
		late := join(t, l, "REQ", "REP")
		late.Send(rawzmtp.Message("", request))
		if got := late.rest(); got != rawzmtp.Message("", "busy") {
			t.Errorf("a late request of %d bytes got %q", len(request), got)
		}
	}
	s.awaitLog(t, "too busy")

	sub := connect(t, s.start(t, new(Broadcast).Service("news")))
	sub.Send(rawzmtp.Greeting("\x01", "NULL") + rawzmtp.Ready("SUB"))
	if got := sub.rest(); got != rawzmtp.Greeting("\x01", "NULL") {
		t.Errorf("a late subscriber got %q, want neither READY nor ERROR", got)
	}

	member, err := wire.Dialer{Member: true}.Dial(t.Context(), l.socket.Addr().String(), zmtp.Dealer)
	must(t, err)
	defer member.Close()
	expectAnswer(t, member, "?")
	member.Close()

	waiting := join(t, l, "REQ", "REP")
	must(t, first.Close())
	eventually(t, "room", func() bool { return s.admitted.Load() == 0 })
	waiting.expectEcho()
}

func TestHardLimit(t *testing.T) {
	t.Parallel()
	s := serverForOne()
	l := s.start(t, s.echo())
	first := join(t, l, "REQ", "REP")
	var silent rawPeer
	for range 64 {
		silent = connect(t, l)
		silent.Expect(rawzmtp.Signature + "\x03")
	}
	if got := connect(t, l).rest(); got != "" {
		t.Errorf("a peer past the hard limit got %q", got)
	}
	s.awaitLog(t, "hard connection limit")
	first.expectEcho()
	must(t, silent.Close())
	eventually(t, "room", func() bool { return s.open.Load() == 64 })
	connect(t, l).Expect(rawzmtp.Signature + "\x03")
}

func TestShutdownInPhases(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	entered := make(chan struct{})
	l := s.start(t, s.Answering("slow", func(ctx context.Context, request []byte) []byte {
		if string(request) == "hang" {
			close(entered)
			<-ctx.Done()
		}
		return request
	}, nil, nil))
	idle, hanging, silent := join(t, l, "REQ", "REP"), join(t, l, "REQ", "REP"), connect(t, l)
	silent.Expect(rawzmtp.Signature + "\x03")
	hanging.Send(rawzmtp.Message("", "hang"))
	<-entered

	l.StopAccepting()
	if _, err := l.socket.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the port is still open: %v", err)
	}
	idle.expectEcho()

	l.Close()
	if open, admitted := s.open.Load(), s.admitted.Load(); open != 0 || admitted != 0 {
		t.Errorf("%d connections open and %d admitted after Close", open, admitted)
	}
	for _, p := range []rawPeer{idle, hanging, silent} {
		p.rest()
	}
}

func TestAPortInUseIsNamed(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	taken := s.start(t, s.echo()).socket.Addr().String()
	_, err := s.ListenAll(map[string]Service{taken: {Name: "admin"}, "127.0.0.1:0": s.echo()})
	if !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), "admin port") {
		t.Errorf("got %v", err)
	}
}
