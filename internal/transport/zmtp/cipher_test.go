package zmtp

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
	"github.com/roq-go/roq/internal/transport/curve"
)

func TestCiphersCarryEverySizeInOrderAndHalfClose(t *testing.T) {
	onBothCiphers(t, func(t *testing.T, accepted, dialled *Conn) {
		sizes := []int{1, 0, 255, 256, 16 << 10, blockSize - framing.LongHeader, blockSize, 3, sharedPiece + 1, ChunkSize, 5 << 20, 7}
		for _, ends := range [][2]*Conn{{accepted, dialled}, {dialled, accepted}} {
			from, to := ends[0], ends[1]
			for i, size := range sizes {
				must(t, from.out.write([][]byte{framing.AppendHeader(nil, size, false), noise(byte(i), size)}, i%2 == 0))
			}
			var ending sync.WaitGroup
			ending.Go(func() {
				if err := from.EndWrites(t.Context()); err != nil {
					t.Error(err)
				}
			})
			for i, size := range sizes {
				frames, err := to.Receive(8 << 20)
				must(t, err)
				if !bytes.Equal(frames[0], noise(byte(i), size)) {
					t.Fatalf("the message of %d bytes changed", size)
				}
			}
			if _, err := to.Receive(1); !errors.Is(err, io.EOF) {
				t.Fatalf("after the last message: %v", err)
			}
			ending.Wait()
		}
		if pending := accepted.out.limits.Pending(); pending != 0 {
			t.Errorf("%d bytes are still counted", pending)
		}
	})
}

func TestCiphersSurviveAReaderThatStalls(t *testing.T) {
	onBothCiphers(t, func(t *testing.T, accepted, dialled *Conn) {
		sent := 0
		for ; accepted.Pending() < 4<<20; sent++ {
			must(t, accepted.Write(framing.AppendMessage(nil, noise(byte(sent), 5000))))
		}
		var stalled time.Time
		eventually(t, "write deadlines to pass", func() bool {
			stalled, _ = accepted.Progress()
			return time.Since(stalled) > 3*progressInterval
		})
		for i := range sent {
			frames, err := dialled.Receive(ChunkSize)
			must(t, err)
			if !bytes.Equal(frames[0], noise(byte(i), 5000)) {
				t.Fatalf("message %d changed", i)
			}
		}
		must(t, accepted.AwaitPending(t.Context(), 0))
		if last, _ := accepted.Progress(); !last.After(stalled) {
			t.Error("the reading left no mark of progress")
		}
	})
}

func TestASecuredConnectionWaitsWithoutAChunkAndOutlivesADeadline(t *testing.T) {
	onBothCiphers(t, func(t *testing.T, accepted, dialled *Conn) {
		for range 2 {
			must(t, dialled.Send(noise(1, 100<<10)))
			accepted.SetReadDeadline(time.Now().Add(testTimeout))
			_, err := accepted.Receive(ChunkSize)
			must(t, err)
			accepted.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
			if _, err := accepted.Receive(ChunkSize); !isTimeout(err) {
				t.Fatalf("got %v, want a timeout", err)
			}
			if accepted.in.chunk != nil || accepted.in.secured.in.chunk != nil {
				t.Fatal("it waited with a chunk")
			}
		}
	})
}

func TestHalfAFrameCountsAgainstTheBudgetUntilItsConnectionEnds(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	accepted, dialled := curvePair(t)
	budget := accepted.in.limits.Memory
	go func() {
		defer accepted.Release()
		_, _ = accepted.Receive(2 * size) // It ends when the peer leaves.
	}()
	_, err := dialled.socket.Write(framing.AppendFrame(nil, noise(1, size), false)[:size/2]) // This bypasses the cipher.
	must(t, err)
	eventually(t, "the frame to be counted", func() bool { return held(budget) >= size })
	dialled.Close()
	eventually(t, "its memory to be free", func() bool { return held(budget) == 0 })
}

// shakeHands runs both sides of a handshake. Login is the listening side's steps up to ReadMetadata.
func shakeHands(t *testing.T, login func(*Accepted) error, dial func(rawzmtp.Peer) *Conn) (*Accepted, *Conn) {
	t.Helper()
	socket, p := connect(t)
	must(t, socket.(*net.TCPConn).SetWriteBuffer(128<<10))
	accepted, done := Accept(socket, newBufferLimits()), make(chan error, 1)
	t.Cleanup(accepted.Close)
	accepted.SetReadDeadline(time.Now().Add(testTimeout))
	go func() {
		err := login(accepted)
		if err == nil {
			err = cmp.Or(accepted.ReadMetadata(), accepted.Ready())
		}
		done <- err
	}()
	dialled := dial(p)
	t.Cleanup(dialled.Close)
	must(t, <-done)
	return accepted, dialled
}

func tlsPair(t *testing.T) (*Accepted, *Conn) {
	public, secret, err := ed25519.GenerateKey(nil)
	must(t, err)
	certificate, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, secret)
	must(t, err)
	config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: secret}}}
	return shakeHands(t, func(a *Accepted) error {
		if _, err := a.StartTLS(config, unthrottled{}); err != nil {
			return err
		}
		_, err := a.Greet(Plain)
		return err
	}, func(p rawzmtp.Peer) *Conn {
		c, err := Open(t.Context(), p.Conn, Dealer, Login{TLS: &tls.Config{InsecureSkipVerify: true}}, Profile{})
		must(t, err)
		return c
	})
}

func curvePair(t *testing.T) (*Accepted, *Conn) {
	const maxFrame = 16 << 20
	secret := curve.NewSecretKey()
	public := curve.PublicKey(secret)
	return shakeHands(t, func(a *Accepted) error {
		if _, err := a.Greet(Curve); err != nil {
			return err
		}
		_, err := a.ReadCurveKey(public, secret, maxFrame, unthrottled{})
		return err
	}, func(p rawzmtp.Peer) *Conn {
		p.Send(rawzmtp.Greeting("\x01", "CURVE"))
		_, err := io.ReadFull(p, make([]byte, greetingSize))
		must(t, err)
		c := newConn(p.Conn, nil)
		cipher, err := curve.Dial(c.newCipherSocket(unthrottled{}), public, curve.NewSecretKey(), appendProperty(nil, "Socket-Type", "DEALER"))
		must(t, err)
		c.curve = cipher
		c.useCipher(cipher)
		return c
	})
}

// onBothCiphers runs test on the two ends of a connection, with TLS and with CURVE.
func onBothCiphers(t *testing.T, test func(t *testing.T, accepted, dialled *Conn)) {
	t.Parallel()
	for name, pair := range map[string]func(*testing.T) (*Accepted, *Conn){"TLS": tlsPair, "CURVE": curvePair} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			accepted, dialled := pair(t)
			test(t, accepted.Conn, dialled)
		})
	}
}

func TestAPeerThatLeavesInsideAFirstCURVEFrameHasNotJustHungUp(t *testing.T) {
	t.Parallel()
	accepted, dialled := curvePair(t)
	_, err := dialled.socket.Write(framing.AppendFrame(nil, noise(1, 100), false)[:20]) // This bypasses the cipher.
	must(t, err)
	dialled.Close()
	if _, err := accepted.Receive(ChunkSize); !errors.Is(err, io.ErrUnexpectedEOF) || IsHangUp(err) {
		t.Errorf("got %v, want the loss of a frame", err)
	}
}
