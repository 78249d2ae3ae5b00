package zmtp

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/transport/curve"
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

func (s securedServer) ann() Dialer {
	return Dialer{Credentials: s.gate.UserCredentials("ann", annsSecret)}
}

// whoAmI answers each request with the caller's name.
func (s *testServer) whoAmI(need auth.Need, queue string) Service {
	service := s.Answering("who", func(ctx context.Context, _ []byte) []byte { return []byte(CallerOf(ctx).Name()) }, nil, []byte("busy"))
	service.Need, service.Queue = need, queue
	return service
}

func dialAs(t *testing.T, d Dialer, l *Listener) (*Conn, error) {
	c, err := d.Dial(t.Context(), l.socket.Addr().String(), Dealer)
	if err == nil {
		t.Cleanup(c.Close)
		c.SetReadDeadline(time.Now().Add(patience))
	}
	return c, err
}

func (s securedServer) dialCurve(t *testing.T, key auth.Key, l *Listener) (*Conn, error) {
	t.Helper()
	p := connect(t, l)
	p.send(greeting3("\x01", "CURVE"))
	_, err := io.ReadFull(p, make([]byte, greetingSize))
	must(t, err)
	c := newConn(net.Conn(p.TCPConn), nil)
	t.Cleanup(c.Close)
	public, _ := s.gate.CurveKeys()
	cipher, err := curve.Dial(c.newCarrier(nil), public, key, appendProperty(nil, "Socket-Type", "DEALER"))
	if err != nil {
		return nil, err
	}
	cipher.SetLimit(s.Limits().Message)
	c.encrypt(cipher)
	return c, nil
}

func expectAnswer(t *testing.T, c *Conn, want string) {
	t.Helper()
	must(t, c.Send([]byte("?")))
	frames, err := c.Receive(ChunkSize)
	must(t, err)
	if string(frames[0]) != want {
		t.Fatalf("the answer is %q, want %q", frames[0], want)
	}
}

// onBothCiphers runs test on the two ends of one of ann's connections, with TLS and with CURVE.
func onBothCiphers(t *testing.T, test func(t *testing.T, s securedServer, accepted, dialled *Conn)) {
	t.Parallel()
	for _, cipher := range []string{"TLS", "CURVE"} {
		t.Run(cipher, func(t *testing.T) {
			t.Parallel()
			s := newSecuredServer(t, DefaultLimits())
			accepted := make(chan *Conn, 1)
			l := s.start(t, Service{Peers: Requesters, Need: auth.Login, Serve: func(ctx context.Context, c *Conn) error {
				accepted <- c
				<-ctx.Done()
				return nil
			}})
			var dialled *Conn
			var err error
			if cipher == "TLS" {
				dialled, err = dialAs(t, s.ann(), l)
			} else {
				dialled, err = s.dialCurve(t, s.annsKey, l)
			}
			must(t, err)
			c := <-accepted
			c.SetReadDeadline(time.Now().Add(patience))
			must(t, c.socket.(*net.TCPConn).SetWriteBuffer(128<<10))
			test(t, s, c, dialled)
		})
	}
}
