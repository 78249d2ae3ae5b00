package server

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/testkit/rawzmtp"
	"github.com/roq-go/roq/internal/transport/zmtp"
	"go.uber.org/goleak"
)

const testTimeout = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	tick := time.NewTicker(time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(testTimeout); !holds(); <-tick.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func noise(seed byte, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b) // never fails
	return b
}

// testServer is a Server whose log can be read.
type testServer struct {
	*Server
	mu     sync.Mutex
	logged strings.Builder
}

func newTestServer(limits Limits) *testServer {
	s := new(testServer)
	s.Server = New(limits, slog.New(slog.NewTextHandler(s, nil)))
	return s
}

func (s *testServer) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logged.Write(b)
}

func (s *testServer) awaitLog(t *testing.T, text string) {
	t.Helper()
	eventually(t, "the log to say "+text, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return strings.Contains(s.logged.String(), text)
	})
}

func (s *testServer) start(t *testing.T, service Service) *Listener {
	t.Helper()
	l, err := s.Listen("127.0.0.1:0", service)
	must(t, err)
	l.Start()
	t.Cleanup(l.Close)
	return l
}

func (s *testServer) echo() Service {
	return s.Answering("echo",
		func(_ context.Context, request []byte) []byte { return request },
		func(err error) []byte { return []byte("refused: " + err.Error()) },
		[]byte("busy"))
}

// rawPeer also knows the services of these tests.
type rawPeer struct{ rawzmtp.Peer }

func connect(t *testing.T, l *Listener) rawPeer {
	t.Helper()
	socket, err := net.DialTCP("tcp", nil, l.socket.Addr().(*net.TCPAddr))
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() }) // the test may have closed it
	must(t, socket.SetDeadline(time.Now().Add(testTimeout)))
	return rawPeer{rawzmtp.Peer{Conn: socket, T: t}}
}

// join connects and completes a ZMTP 3.1 handshake.
func join(t *testing.T, l *Listener, as, wantServer string) rawPeer {
	t.Helper()
	p := connect(t, l)
	p.Send(rawzmtp.Greeting("\x01", "NULL") + rawzmtp.Ready(as))
	p.Expect(rawzmtp.Greeting("\x01", "NULL") + rawzmtp.Ready(wantServer))
	return p
}

func (p rawPeer) expectEcho() {
	p.T.Helper()
	p.Send(rawzmtp.Message("", "hello"))
	p.Expect(rawzmtp.Message("", "hello"))
}

// sync returns when the server has acted on all that was sent, and has sent nothing unexpected.
func (p rawPeer) sync() {
	p.T.Helper()
	p.Send(rawzmtp.Frame(4, "\x04PING\x00\x00sync"))
	p.Expect(rawzmtp.Frame(4, "\x04PONGsync"))
}

// rest returns all that arrives until the server closes the connection.
func (p rawPeer) rest() string {
	p.T.Helper()
	var got bytes.Buffer
	if _, err := got.ReadFrom(p); err != nil && !zmtp.IsHangUp(err) {
		p.T.Fatalf("the connection was not closed: %v", err)
	}
	return got.String()
}
