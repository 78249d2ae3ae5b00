package zmtp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

func TestOutboxKeepsBytesExactUnderPartialWrites(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, p rawzmtp.Peer) {
		must(t, p.Conn.(*net.TCPConn).SetReadBuffer(128<<10)) // or the kernel may grow it to hold a whole write
		for i, partSize := range []int{4 << 20, 1<<20 + 1, 512 << 10, blockSize - 1, 1000} {
			want := noise(byte(i), 4<<20)
			lent := slices.Clone(want)
			must(t, c.Write(slices.Collect(slices.Chunk(lent, partSize))...))
			clear(lent)
			must(t, c.Write(nil, []byte("end"), nil))
			if c.Pending() == 0 {
				t.Fatal("the write was not partial")
			}
			p.Expect(string(want) + "end")
			must(t, c.AwaitPending(t.Context(), 0))
		}
	})
}

func TestConcurrentWritesStayWholeAndInOrder(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, p rawzmtp.Peer) {
		const writers, each, size = 8, 200, 3001
		var wg sync.WaitGroup
		defer wg.Wait()
		for w := range byte(writers) {
			wg.Go(func() {
				for i := range byte(each) {
					if err := c.Write([]byte{w, i}, noise(w+i, size)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		var next [writers]byte
		record := make([]byte, 2+size)
		for range writers * each {
			_, err := io.ReadFull(p, record)
			must(t, err)
			w, i := record[0], record[1]
			if w >= writers || i != next[w] || !bytes.Equal(record[2:], noise(w+i, size)) {
				t.Fatalf("record %d of writer %d is damaged or out of order", i, w)
			}
			next[w]++
		}
	})
}

func TestCloseEmptiesTheBudgetAndWakesWaiters(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, _ rawzmtp.Peer) {
		c.out.limits.PerPeer = 1 << 20
		must(t, c.Write(make([]byte, 16<<20)))
		if c.HasRoom() || c.out.limits.pending.Load() < 1<<20 {
			t.Fatal("the backlog is not counted")
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := c.AwaitPending(ctx, 0); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled wait returned %v", err)
		}
		woken := make(chan error)
		go func() { woken <- c.AwaitPending(t.Context(), 0) }()
		c.Close()
		<-c.Closed()
		if waited, wrote := <-woken, c.Write([]byte("late")); !IsHangUp(waited) || !IsHangUp(wrote) {
			t.Errorf("the wait returned %v, and a write %v", waited, wrote)
		}
		if own, all := c.Pending(), c.out.limits.pending.Load(); own != 0 || all != 0 {
			t.Errorf("%d bytes pending, and %d in the budget", own, all)
		}
	})
}

func TestBudgetKeepsRoomForHealthyPeers(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		totalMiB, pending int64
		want              bool
	}{{0, 64<<20 - 1, true}, {0, 64 << 20, false}, {768, 1 << 20, false}, {768, 1, true}, {896, 1, false}, {1024, 0, true}} {
		b := newBufferLimits()
		b.pending.Store(c.totalMiB << 20)
		if b.allows(c.pending, 0) != c.want {
			t.Errorf("%+v does not hold", c)
		}
	}
	var dialled *BufferLimits
	if !dialled.allows(1, 0) || dialled.allows(64<<20, 0) {
		t.Error("a dialled connection does not have the default limit")
	}
}

func TestARoundDoesNotGiveTheSameRoomTwice(t *testing.T) {
	t.Parallel()
	b := newBufferLimits()
	b.pending.Store(760 << 20)
	var behind, healthy Conn
	behind.out.limits, healthy.out.limits = b, b
	behind.out.pending.Store(modestBacklog)
	var round Round
	admitted := 0
	for range 100 {
		if round.Admit(&behind, 1<<20) {
			admitted++
		}
	}
	if admitted != 8 || !round.Admit(&healthy, 1<<20) {
		t.Errorf("%d writes of 1 MiB went into 8 MiB, or an empty outbox has no room", admitted)
	}
}

func TestAStalledPeerIsClosedWhileTheTotalIsPassed(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, _ rawzmtp.Peer) {
		c.out.limits.Total = 1 << 20
		must(t, c.Write(make([]byte, 16<<20)))
		if err := c.AwaitPending(t.Context(), 0); !errors.Is(err, ErrOverTotal) {
			t.Fatalf("the wait returned %v", err)
		}
		<-c.Closed()
		if held := c.out.limits.pending.Load(); held != 0 {
			t.Errorf("%d bytes are still pending", held)
		}
	})
}
