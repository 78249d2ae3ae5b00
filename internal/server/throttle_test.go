package server

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

// deaf is a socket on which a TLS client gets no further than its ClientHello.
type deaf struct{ net.Conn }

func (deaf) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

func TestPeersThatFallSilentHoldNoSlot(t *testing.T) {
	t.Parallel()
	s := newSecuredServer(t, DefaultLimits())
	s.clientHandshakes = newLimiter(1)
	l := s.start(t, s.whoAmI(auth.Login, ""))
	openings := []string{"", "\x16\x03\x01", rawzmtp.Greeting("\x01", "CURVE") + "\x04\xc8\x05HELLO"}
	for _, opening := range openings {
		connect(t, l).Send(opening)
	}
	p := connect(t, l)
	if err := tls.Client(deaf{p}, s.ann().Credentials.TLS()).Handshake(); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatal(err)
	}
	p.Expect("\x16")

	c, err := dialAs(t, s.ann(), l)
	must(t, err)
	expectAnswer(t, c, "ann")
	if open := s.Counts().Open; open != int64(len(openings))+2 {
		t.Errorf("%d connections are open: the login had to outwait the silent ones", open)
	}
}

func TestHostsGetInWhileClientsWaitForASlot(t *testing.T) {
	t.Parallel()
	s := newSecuredServer(t, DefaultLimits())
	s.clientHandshakes = newLimiter(1)
	must(t, s.clientHandshakes.slots.Acquire(t.Context(), 1))
	l := s.start(t, s.whoAmI(auth.Login, ""))

	host, err := dialAs(t, s.Dialer(), l)
	must(t, err)
	expectAnswer(t, host, "host a")
	if _, err := dialAs(t, s.ann(), l); err == nil || errors.Is(err, bsonproto.ErrRefused) {
		t.Fatalf("a client without a slot got %v, want an error that it would retry", err)
	}
	eventually(t, "it to count as busy", func() bool { return s.Counts().Busy == 1 })

	s.clientHandshakes.slots.Release(1)
	user, err := dialAs(t, s.ann(), l)
	must(t, err)
	expectAnswer(t, user, "ann")
}
