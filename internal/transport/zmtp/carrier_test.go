package zmtp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/security/auth"
)

func TestCiphersCarryEverySizeInOrderAndHalfClose(t *testing.T) {
	onBothCiphers(t, func(t *testing.T, s securedServer, accepted, dialled *Conn) {
		sizes := []int{1, 0, 255, 256, 16 << 10, blockSize - longHeader, blockSize, 3, sharedPiece + 1, ChunkSize, 5 << 20, 7}
		for _, ends := range [][2]*Conn{{accepted, dialled}, {dialled, accepted}} {
			from, to := ends[0], ends[1]
			for i, size := range sizes {
				must(t, from.out.write([][]byte{AppendHeader(nil, size, false), noise(byte(i), size)}, i%2 == 0))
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
		if pending := s.budget.pending.Load(); pending != 0 {
			t.Errorf("%d bytes are still counted", pending)
		}
	})
}

func TestCiphersSurviveAReaderThatStalls(t *testing.T) {
	onBothCiphers(t, func(t *testing.T, _ securedServer, accepted, dialled *Conn) {
		sent := 0
		for ; accepted.Pending() < 4<<20; sent++ {
			must(t, accepted.Write(AppendMessage(nil, noise(byte(sent), 5000))))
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
	onBothCiphers(t, func(t *testing.T, _ securedServer, accepted, dialled *Conn) {
		for range 2 {
			must(t, dialled.Send(noise(1, 100<<10)))
			accepted.SetReadDeadline(time.Now().Add(patience))
			_, err := accepted.Receive(ChunkSize)
			must(t, err)
			accepted.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
			if _, err := accepted.Receive(ChunkSize); !isTimeout(err) {
				t.Fatalf("got %v, want a timeout", err)
			}
			if accepted.in.chunk != nil || accepted.in.carrier.in.chunk != nil {
				t.Fatal("it waited with a chunk")
			}
		}
	})
}

func TestHalfAFrameCountsAgainstTheBudgetUntilItsConnectionEnds(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	s := newSecuredServer(t, DefaultLimits())
	c, err := s.dialCurve(t, s.annsKey, s.start(t, Service{Peers: Requesters, Need: auth.Login, Serve: func(_ context.Context, c *Conn) error {
		_, err := c.Receive(2 * size)
		return err
	}}))
	must(t, err)
	_, err = c.socket.Write(AppendFrame(nil, noise(1, size), false)[:size/2]) // past the cipher
	must(t, err)
	eventually(t, "the frame to be counted", func() bool { return held(s.Memory()) >= size })
	c.Close()
	eventually(t, "its memory to be free", func() bool { return held(s.Memory()) == 0 })
}
