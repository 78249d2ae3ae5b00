package zmtp

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/memory"
)

// hoard takes all of a budget, reserves included, until the returned function is called.
func hoard(b *memory.Budget, use memory.Use) (release func()) {
	pool := b.Pool(use)
	large := pool.Lease()
	large.Set(int(b.Shared()))
	var spares []*memory.Lease
	for l := new(pool.Lease()); l.TrySpare(ChunkSize); l = new(pool.Lease()) {
		spares = append(spares, l)
	}
	return func() {
		for _, l := range append(spares, &large) {
			l.Release()
		}
	}
}

func TestWithoutMemorySmallMessagesPassAndALargeOneWaits(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, p rawPeer) {
		budget := c.in.budget.memory
		release := hoard(budget, memory.Incoming)
		body := string(noise(5, 1<<20))
		sizes := []int{10, restingSize - longHeader, restingSize, 100_000, 1, ChunkSize - longHeader}
		var wire string
		for _, size := range sizes {
			wire += rawMessage(body[:size])
		}
		defer sendBehind(p, wire+rawMessage(body)+rawMessage("last"))()
		for _, size := range sizes {
			expectMessage(t, c, body[:size])
		}
		received := make(chan bool)
		go func() {
			frames, err := c.Receive(16 << 20)
			received <- err == nil && string(frames[0]) == body
		}()
		eventually(t, "the large message to wait", func() bool { _, large := budget.Pool(memory.Incoming).Waiting(); return large == 1 })
		release()
		if !<-received {
			t.Fatal("the large message did not arrive whole")
		}
		expectMessage(t, c, "last")
	})
}

func TestAHostsFrameGetsThroughWhateverIsHeld(t *testing.T) {
	t.Parallel()
	const size = 100 << 20
	limits := DefaultLimits()
	limits.Memory = memory.Least(int64(limits.Message))
	s := newTestServer(limits)
	defer hoard(s.Memory(), memory.Incoming)()
	defer hoard(s.Memory(), memory.Hosts)()
	l := s.start(t, Service{Peers: Requesters, Role: HostPort, Serve: func(_ context.Context, c *Conn) error {
		frames, err := c.Receive(2 * size)
		if err == nil {
			err = c.WriteShared(AppendHeader(nil, size, false), frames[0])
		}
		_, _ = c.Receive(0) // It ends when the peer leaves.
		return err
	}})
	c, err := s.Dialer().Dial(t.Context(), l.socket.Addr().String(), Dealer)
	must(t, err)
	defer c.Close()
	must(t, c.WriteShared(AppendHeader(nil, size, false), make([]byte, size)))
	c.SetReadDeadline(time.Now().Add(2 * patience))
	frames, err := c.Receive(2 * size)
	if err != nil || len(frames[0]) != size {
		t.Fatalf("the frame did not come back: %v", err)
	}
}

func TestAPeerThatReadsNothingIsClosedOnlyWhenOthersNeedItsMemory(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, _ rawPeer) {
		budget := c.in.budget.memory
		pool := budget.Pool(memory.Outgoing)
		c.drawOn(nil, pool, nil)
		c.out.goClient = true
		must(t, c.WriteShared(make([]byte, 16<<20)))
		brief, cancel := context.WithTimeout(t.Context(), clientStall+3*progressInterval)
		defer cancel()
		if err := c.AwaitPending(brief, 0); !errors.Is(err, context.DeadlineExceeded) || held(budget) != 16<<20 {
			t.Fatalf("with memory to spare, the wait returned %v and %d bytes are counted", err, held(budget))
		}
		defer hoard(budget, memory.Jobs)()
		other := pool.Lease()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		must(t, other.Wait(ctx, 16<<20))
		if err := c.AwaitPending(ctx, 0); !errors.Is(err, ErrMemoryNeeded) {
			t.Errorf("the wait returned %v", err)
		}
	})
}
