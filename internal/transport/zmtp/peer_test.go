package zmtp

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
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

// newBufferLimits has the limits that suit most machines.
func newBufferLimits() *BufferLimits {
	all := memory.NewBudget(4<<30, 16<<20)
	return &BufferLimits{PerPeer: DefaultPerPeer, Total: 1 << 30, Memory: all, Handshakes: all.Pool(memory.Incoming), Serving: context.Background()}
}

// connect returns the two ends of a TCP connection.
func connect(t *testing.T) (net.Conn, rawzmtp.Peer) {
	t.Helper()
	l, err := TCP{}.Listen("127.0.0.1:0")
	must(t, err)
	defer l.Close()
	peer, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
	must(t, err)
	t.Cleanup(func() { _ = peer.Close() }) // The test may have closed it.
	must(t, peer.SetDeadline(time.Now().Add(testTimeout)))
	socket, err := l.Accept()
	must(t, err)
	return socket, rawzmtp.Peer{Conn: peer, T: t}
}

// onBothPaths runs test on a connection past its handshake, with directIO and without.
func onBothPaths(t *testing.T, test func(*testing.T, *Conn, rawzmtp.Peer)) {
	t.Parallel()
	for _, path := range []string{"direct", "portable"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			socket, p := connect(t)
			must(t, socket.(*net.TCPConn).SetWriteBuffer(128<<10))
			if path == "portable" {
				socket = struct{ net.Conn }{socket}
			}
			c := newConn(socket, newBufferLimits())
			defer c.Close()
			c.SetReadDeadline(time.Now().Add(testTimeout))
			test(t, c, p)
		})
	}
}

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
