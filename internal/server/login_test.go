package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func expectRefusal(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, bsonproto.ErrRefused) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want a refusal that says %q", err, text)
	}
}

func TestASecuredPortKnowsItsCallers(t *testing.T) {
	t.Parallel()
	s := newSecuredServer(t, DefaultLimits())
	l := s.start(t, s.whoAmI(auth.Publish, "orders"))
	user, err := dialAs(t, s.ann(), l)
	must(t, err)
	expectAnswer(t, user, "ann")
	host, err := dialAs(t, s.Dialer(), l)
	must(t, err)
	expectAnswer(t, host, "host a")
	stock, err := s.dialCurve(t, s.annsKey, l)
	must(t, err)
	stock.Send(rawzmtp.Message("?"))
	stock.Expect(rawzmtp.Message("ann"))
}

func TestADialIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	s, open := newSecuredServer(t, DefaultLimits()), newTestServer(DefaultLimits())
	login := s.start(t, s.whoAmI(auth.Login, ""))
	byType := s.whoAmI(auth.Login, "orders")
	byType.NeedOf = func(zmtp.SocketType) auth.Need { return auth.Observe }
	as := func(user, secret string) wire.Dialer {
		return wire.Dialer{Credentials: s.gate.UserCredentials(user, secret)}
	}
	for _, test := range []struct {
		dialer wire.Dialer
		port   *Listener
		want   string
	}{
		{wire.Dialer{Member: true}, login, "this cluster is secured: give credentials"},
		{as("ann", annsSecret+"!"), login, "wrong user or secret"},
		{as(annsSecret, "ann"), login, "wrong user or secret"},
		{as("", ""), login, "give credentials"},
		{s.ann(), s.start(t, s.whoAmI(auth.Publish, "bills")), `lacks the right to publish on the queue "bills"`},
		{s.ann(), s.start(t, byType), "lacks the right to observe"},
		{s.ann(), s.start(t, s.echo()), "only a host"},
		{as("ann", strings.Repeat("x", 256)), login, "longer than 255"},
	} {
		_, err := dialAs(t, test.dialer, test.port)
		expectRefusal(t, err, test.want)
	}
	_, foreign := dialAs(t, wire.Dialer{Credentials: newGate(t).HostCredentials()}, login)
	_, unsecured := dialAs(t, s.ann(), open.start(t, open.echo()))
	for _, err := range []error{foreign, unsecured} {
		if !errors.Is(err, zmtp.ErrUntrusted) || errors.Is(err, bsonproto.ErrRefused) {
			t.Errorf("got %v, want a server that is not trusted", err)
		}
	}
	if _, err := s.dialCurve(t, auth.NewSecretKey(), login); err == nil || !strings.Contains(err.Error(), `"400"`) {
		t.Errorf("an unknown key got %v", err)
	}
	s.awaitLog(t, "no user has this CURVE key")
	const refusedByTheServer = 8
	eventually(t, "the refusals to be counted", func() bool { return s.Counts().Refused == refusedByTheServer && s.Counts().Open == 0 })
	s.mu.Lock()
	defer s.mu.Unlock()
	if strings.Contains(s.logged.String(), annsSecret) {
		t.Errorf("the log holds a secret:\n%s", s.logged.String())
	}
}

func TestNothingLogsInInTheClear(t *testing.T) {
	t.Parallel()
	s := newSecuredServer(t, DefaultLimits())
	l := s.start(t, s.whoAmI(auth.Login, ""))

	plain := connect(t, l)
	plain.Send(rawzmtp.Greeting("\x01", "PLAIN"))
	if got := plain.rest(); strings.Contains(got, "PLAIN") || !strings.Contains(got, "CURVE") || !strings.Contains(got, "ERROR") {
		t.Errorf("PLAIN in the clear got %q", got)
	}
	old := connect(t, l)
	old.Send(rawzmtp.Signature + "\x01\x03\x00\x00")
	if got := old.rest(); got != rawzmtp.Signature+"\x03" {
		t.Errorf("ZMTP 2.0 got %q", got)
	}
	s.awaitLog(t, "ZMTP 2.0 cannot be")
}

func TestTLSPeersThatDoNotFitAreTurnedAway(t *testing.T) {
	t.Parallel()
	s := newSecuredServer(t, DefaultLimits())
	l := s.start(t, s.whoAmI(auth.Login, ""))
	foreign := newGate(t).HostCredentials().TLS().Certificates
	for _, test := range []struct {
		change     func(*tls.Config)
		send, want string
	}{
		{func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS12, tls.VersionTLS12 }, "", "unsupported versions"},
		{func(c *tls.Config) { c.Certificates = foreign }, rawzmtp.Greeting("\x01", "NULL") + rawzmtp.Ready("REQ"), "not a certificate of this cluster"},
		{func(*tls.Config) {}, rawzmtp.Greeting("\x01", "CURVE"), "the security mechanism is PLAIN"},
		{func(*tls.Config) {}, rawzmtp.Greeting("\x01", "PLAIN") + rawzmtp.Frame(4, "\x05HELLO\x03ann\x40short"), "HELLO is not a user and a secret"},
		{func(*tls.Config) {}, rawzmtp.Greeting("\x01", "PLAIN") + rawzmtp.Ready("REQ"), "another command in place of HELLO"},
		{func(*tls.Config) {}, annsSecret, "does not speak ZMTP inside TLS"},
	} {
		config := s.ann().Credentials.TLS()
		test.change(config)
		peer := tls.Client(connect(t, l).Conn, config)
		_, _ = io.WriteString(peer, test.send) // the log tells how far it came
		if got, _ := io.ReadAll(peer); strings.Contains(string(got), "READY") {
			t.Errorf("admitted in place of %q", test.want)
		}
		s.awaitLog(t, test.want)
	}
}

func TestAHostThatKnowsNoUsersYetRefusesNobodyForGood(t *testing.T) {
	t.Parallel()
	s := securedServer{testServer: newTestServer(DefaultLimits())}
	s.Secure(newGate(t))
	if _, err := dialAs(t, s.ann(), s.start(t, s.whoAmI(auth.Login, ""))); !zmtp.IsHangUp(err) {
		t.Errorf("got %v, want a hang-up", err)
	}
}

func TestOnlyAHostPassesTheSoftLimit(t *testing.T) {
	t.Parallel()
	limits := DefaultLimits()
	limits.Connections = 0
	s := newSecuredServer(t, limits)
	l := s.start(t, s.whoAmI(auth.Login, ""))
	user, err := dialAs(t, wire.Dialer{Member: true, Credentials: s.ann().Credentials}, l)
	must(t, err)
	expectAnswer(t, user, "busy")
	host, err := dialAs(t, s.Dialer(), l)
	must(t, err)
	expectAnswer(t, host, "host a")
}

func TestRemovingAUserClosesItsConnections(t *testing.T) {
	t.Parallel()
	const size = 12 << 20
	s := newSecuredServer(t, DefaultLimits())
	accepted := make(chan *zmtp.Conn, 2)
	l := s.start(t, Service{Peers: zmtp.Requesters, Need: auth.Login, Serve: func(ctx context.Context, c *zmtp.Conn) error {
		err := c.WriteShared(framing.AppendMessage(nil, make([]byte, size))) // A blocked writer must not delay the close.
		accepted <- c
		<-ctx.Done()
		return err
	}})
	overTLS, err := dialAs(t, s.ann(), l)
	must(t, err)
	overCurve, err := s.dialCurve(t, s.annsKey, l)
	must(t, err)
	both := []*zmtp.Conn{<-accepted, <-accepted}

	s.gate.SetUsers(2, []auth.User{s.gate.FirstAdmin()})
	for _, c := range both {
		select {
		case <-c.Closed():
		case <-time.After(testTimeout):
			t.Fatal("a connection of the removed user stayed open")
		}
	}
	if _, err := overTLS.Receive(2 * size); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("over TLS, the removed user's read ended with %v", err)
	}
	if got := overCurve.rest(); got != "" {
		t.Errorf("over CURVE, the removed user got %d bytes", len(got))
	}
}
