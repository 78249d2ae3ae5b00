package server

import (
	"context"
	"io"
	"path/filepath"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
	"github.com/roq-go/roq/internal/transport/curve"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const annsSecret = "what-only-ann-knows"

// securedServer knows an admin, and ann, who may publish to "orders".
type securedServer struct {
	*testServer
	annsKey auth.Key
}

func newGate(t *testing.T) *auth.Gate {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "security")
	must(t, pki.Init(dir, pki.Options{Hosts: []string{"a"}}))
	gate, err := auth.OpenGate(filepath.Join(dir, "a"))
	must(t, err)
	return gate
}

func newSecuredServer(t *testing.T, limits Limits) securedServer {
	t.Helper()
	s := securedServer{newTestServer(limits), auth.NewSecretKey()}
	s.Secure(newGate(t))
	s.gate.SetUsers(1, []auth.User{s.gate.FirstAdmin(), {
		Name: "ann", Rights: bsonproto.Rights{Publish: []string{"orders"}},
		SecretHash: auth.HashSecret(annsSecret), CurveKey: s.annsKey.Public().Z85(),
	}})
	return s
}

func (s securedServer) ann() wire.Dialer {
	return wire.Dialer{Credentials: s.gate.UserCredentials("ann", annsSecret)}
}

// whoAmI answers each request with the caller's name.
func (s *testServer) whoAmI(need auth.Need, queue string) Service {
	return Service{Name: "who", Peers: zmtp.Requesters, Need: need, Queue: queue, Busy: []byte("busy"), Serve: func(_ context.Context, c *zmtp.Conn) error {
		return Answer(c, func([]byte) []byte { return []byte(Caller(c).Name()) }, nil)
	}}
}

func dialAs(t *testing.T, d wire.Dialer, l *Listener) (*zmtp.Conn, error) {
	c, err := d.Dial(t.Context(), l.socket.Addr().String(), zmtp.Dealer)
	if err == nil {
		t.Cleanup(c.Close)
		c.SetReadDeadline(time.Now().Add(testTimeout))
	}
	return c, err
}

// dialCurve returns a DEALER that has logged in with key.
func (s securedServer) dialCurve(t *testing.T, key auth.Key, l *Listener) (rawPeer, error) {
	t.Helper()
	p := connect(t, l)
	p.Send(rawzmtp.Greeting("\x01", "CURVE"))
	_, err := io.ReadFull(p, make([]byte, 64))
	must(t, err)
	public, _ := s.gate.CurveKeys()
	cipher, err := curve.Dial(p.Conn, public, key, []byte("\x0bSocket-Type\x00\x00\x00\x06DEALER"))
	if err != nil {
		return rawPeer{}, err
	}
	return rawPeer{rawzmtp.Peer{Conn: cipher, T: t}}, nil
}

func expectAnswer(t *testing.T, c *zmtp.Conn, want string) {
	t.Helper()
	must(t, c.Send([]byte("?")))
	frames, err := c.Receive(zmtp.ChunkSize)
	must(t, err)
	if string(frames[0]) != want {
		t.Fatalf("the answer is %q, want %q", frames[0], want)
	}
}
