package zmtp

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/internal/memory"
)

// onPipe runs test in simulated time, on a connection whose socket takes only what peer reads.
func onPipe(t *testing.T, goClient bool, test func(t *testing.T, c *Conn, peer net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		socket, peer := net.Pipe()
		c := newConn(socket, newBufferLimits())
		defer c.Close()
		pool := c.out.limits.Memory.Pool
		c.SetProfile(Profile{Out: pool(memory.GatewayOut), Source: pool(memory.GatewaySubscribe), GoClient: goClient})
		test(t, c, peer)
	})
}

func TestAWriterWaitsUntilItsPeerReadsOrStalls(t *testing.T) {
	t.Parallel()
	for goClient, limit := range map[bool]time.Duration{true: time.Second, false: 12 * time.Second} {
		onPipe(t, goClient, func(t *testing.T, c *Conn, peer net.Conn) {
			await := func(atMost, want time.Duration, stalled bool) {
				t.Helper()
				began := time.Now()
				must(t, c.AwaitProgress(t.Context(), atMost))
				if took := time.Since(began); took != want || c.Stalled() != stalled {
					t.Fatalf("with a limit of %v, the wait took %v, want %v; stalled: %v", limit, took, want, c.Stalled())
				}
			}
			must(t, c.Write(make([]byte, 100)))
			await(limit/4, limit/4, false)
			await(time.Hour, limit*3/4, true)
			if c.StalledFor(2 * limit) {
				t.Error("it has stalled for longer than it has existed")
			}
			c.NoteProgress()
			time.AfterFunc(limit/2, func() { _, _ = io.ReadFull(peer, make([]byte, 100)) })
			await(time.Hour, limit/2, false)
			await(time.Hour, 0, false) // The outbox is empty.
		})
	}
}

func TestTheWindowClosesWhileMemoryIsShort(t *testing.T) {
	t.Parallel()
	onPipe(t, false, func(t *testing.T, c *Conn, peer net.Conn) {
		must(t, c.Write(make([]byte, BehindBytes)))
		if c.Behind() {
			t.Fatal("a peer within the window is behind")
		}
		defer exhaust(c.out.limits.Memory, memory.Jobs)()
		if !c.Behind() {
			t.Fatal("the window stayed open")
		}
		time.AfterFunc(time.Hour, func() { _, _ = io.ReadFull(peer, make([]byte, BehindBytes)) })
		if err := c.CatchUp(t.Context()); err != nil || c.Pending() > 0 {
			t.Fatalf("the wait returned %v with %d bytes pending", err, c.Pending())
		}
	})
}

func TestAWriterThatHoldsNeededMemoryLosesItsStalledPeer(t *testing.T) {
	t.Parallel()
	onPipe(t, false, func(t *testing.T, c *Conn, _ net.Conn) {
		defer exhaust(c.out.limits.Memory, memory.GatewaySubscribe)()
		other := c.profile.Source.Lease()
		defer other.Close()
		go func() { _ = other.Wait(t.Context(), 16<<20) }() // Close ends the wait.
		must(t, c.Write(make([]byte, 100)))
		began := time.Now()
		if err := c.CatchUpHolding(t.Context()); !errors.Is(err, ErrMemoryNeeded) || time.Since(began) < 12*time.Second {
			t.Fatalf("the wait returned %v after %v", err, time.Since(began))
		}
	})
}
