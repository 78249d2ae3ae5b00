package server

import (
	"context"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// exhaust takes all of a budget, reserves included, until the returned function is called.
func exhaust(b *memory.Budget, use memory.Step) (release func()) {
	pool := b.Pool(use)
	large := pool.Lease()
	large.Set(int(b.Shared()))
	var spares []*memory.Lease
	for l := new(pool.Lease()); l.TryOptional(zmtp.ChunkSize); l = new(pool.Lease()) {
		spares = append(spares, l)
	}
	return func() {
		for _, l := range append(spares, &large) {
			l.Release()
		}
	}
}

func TestAHostsFrameGetsThroughWhateverIsHeld(t *testing.T) {
	t.Parallel()
	const size = 100 << 20
	limits := DefaultLimits()
	limits.Memory = memory.Least(int64(limits.Message))
	s := newTestServer(limits)
	defer exhaust(s.Memory(), memory.Incoming)()
	defer exhaust(s.Memory(), memory.HostTraffic)()
	l := s.start(t, Service{Peers: zmtp.Requesters, Role: HostPort, Serve: func(_ context.Context, c *zmtp.Conn) error {
		frames, err := c.Receive(2 * size)
		if err == nil {
			err = c.WriteShared(framing.AppendHeader(nil, size, false), frames[0])
		}
		_, _ = c.Receive(0) // It ends when the peer leaves.
		return err
	}})
	c, err := s.Dialer().Dial(t.Context(), l.socket.Addr().String(), zmtp.Dealer)
	must(t, err)
	defer c.Close()
	must(t, c.WriteShared(framing.AppendHeader(nil, size, false), make([]byte, size)))
	c.SetReadDeadline(time.Now().Add(2 * testTimeout))
	frames, err := c.Receive(2 * size)
	if err != nil || len(frames[0]) != size {
		t.Fatalf("the frame did not come back: %v", err)
	}
}
