package zmtp

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/memory"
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

// rawPeer spells the protocol out by itself, so that it shares no mistake with the package.
type rawPeer struct {
	*net.TCPConn
	t *testing.T
}

const signature = "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f"

func greeting3(minor, mechanism string) string {
	return signature + "\x03" + minor + mechanism + strings.Repeat("\x00", 52-len(mechanism))
}

func rawFrame(flags byte, body string) string {
	if len(body) > 255 {
		return string(binary.BigEndian.AppendUint64([]byte{flags | 2}, uint64(len(body)))) + body
	}
	return string([]byte{flags, byte(len(body))}) + body
}

func rawMessage(frames ...string) (wire string) {
	for _, frame := range frames[:len(frames)-1] {
		wire += rawFrame(1, frame)
	}
	return wire + rawFrame(0, frames[len(frames)-1])
}

func ready(socketType string) string {
	return rawFrame(4, "\x05READY\x0bSocket-Type\x00\x00\x00"+string([]byte{byte(len(socketType))})+socketType)
}

// newBufferLimits has the limits that suit most machines.
func newBufferLimits() *BufferLimits {
	all := memory.NewBudget(4<<30, 16<<20)
	return &BufferLimits{PerPeer: DefaultPerPeer, Total: 1 << 30, Memory: all, Handshakes: all.Pool(memory.Incoming), Serving: context.Background()}
}

// connect returns the two ends of a TCP connection.
func connect(t *testing.T) (net.Conn, rawPeer) {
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
	return socket, rawPeer{peer, t}
}

func (p rawPeer) send(wire string) {
	p.t.Helper()
	_, err := io.WriteString(p, wire)
	must(p.t, err)
}

func (p rawPeer) expect(wire string) {
	p.t.Helper()
	got := make([]byte, len(wire))
	if n, err := io.ReadFull(p, got); err != nil || string(got) != wire {
		p.t.Fatalf("read %.99q (%d bytes, error %v), want %.99q (%d bytes)", got[:n], n, err, wire, len(wire))
	}
}

// onBothPaths runs test on a connection past its handshake, with directIO and without.
func onBothPaths(t *testing.T, test func(*testing.T, *Conn, rawPeer)) {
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
