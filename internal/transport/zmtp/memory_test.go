package zmtp

import (
	"context"
	"errors"
	"testing"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

func TestWithoutMemorySmallMessagesPassAndALargeOneWaits(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, p rawzmtp.Peer) {
		budget := c.in.limits.Memory
		release := exhaust(budget, memory.Incoming)
		body := string(noise(5, 1<<20))
		sizes := []int{10, smallSize - framing.LongHeader, smallSize, 100_000, 1, ChunkSize - framing.LongHeader}
		var wire string
		for _, size := range sizes {
			wire += rawzmtp.Message(body[:size])
		}
		defer sendBehind(p, wire+rawzmtp.Message(body)+rawzmtp.Message("last"))()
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

func TestAPeerThatReadsNothingIsClosedOnlyWhenOthersNeedItsMemory(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, _ rawzmtp.Peer) {
		budget := c.in.limits.Memory
		pool := budget.Pool(memory.Outgoing)
		c.SetProfile(Profile{Out: pool, GoClient: true})
		must(t, c.WriteShared(make([]byte, 16<<20)))
		brief, cancel := context.WithTimeout(t.Context(), clientStall+3*progressInterval)
		defer cancel()
		if err := c.AwaitPending(brief, 0); !errors.Is(err, context.DeadlineExceeded) || held(budget) != 16<<20 {
			t.Fatalf("with memory to spare, the wait returned %v and %d bytes are counted", err, held(budget))
		}
		defer exhaust(budget, memory.Jobs)()
		other := pool.Lease()
		ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
		defer cancel()
		must(t, other.Wait(ctx, 16<<20))
		if err := c.AwaitPending(ctx, 0); !errors.Is(err, ErrMemoryNeeded) {
			t.Errorf("the wait returned %v", err)
		}
	})
}

// exhaust takes all of a budget, reserves included, until the returned function is called.
func exhaust(b *memory.Budget, use memory.Step) (release func()) {
	pool := b.Pool(use)
	large := pool.Lease()
	large.Set(int(b.Shared()))
	var spares []*memory.Lease
	for l := new(pool.Lease()); l.TryOptional(ChunkSize); l = new(pool.Lease()) {
		spares = append(spares, l)
	}
	return func() {
		for _, l := range append(spares, &large) {
			l.Release()
		}
	}
}
