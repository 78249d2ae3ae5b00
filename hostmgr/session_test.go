package hostmgr

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/testkit/memnet"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// countHeartbeats has a host send its status until the test ends.
func countHeartbeats(t *testing.T, status *status) *atomic.Int64 {
	const addr = "10.0.0.1:5000"
	var count atomic.Int64
	gcm := server.New(server.DefaultLimits(), slog.New(slog.DiscardHandler))
	gcm.UseNetwork(memnet.New().Process(netip.MustParseAddrPort(addr).Addr()))
	port, err := gcm.Listen(addr, server.Service{Peers: zmtp.Requesters, Need: auth.Login, Serve: func(_ context.Context, c *zmtp.Conn) error {
		for {
			if _, err := c.Receive(cluster.MaxDocument); err != nil {
				return err
			}
			count.Add(1)
		}
	}})
	if err != nil {
		t.Fatal(err)
	}
	port.Start()
	t.Cleanup(port.Close)
	c, err := gcm.Dialer().Dial(t.Context(), addr, zmtp.Dealer)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	h := &Host{status: status, disk: new(disk)}
	h.load.Store(new(cluster.Load))
	h.disk.lastFault.Store(new(error))
	ended := make(chan error)
	go func() { ended <- h.sendHeartbeats(t.Context(), c, new(sentVersions)) }()
	t.Cleanup(func() {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
	return &count
}

func TestALongHeartbeatIsFollowedEarlyOnlyByNews(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newStatus()
		s.setResult(&reconcileResult{Heartbeat: cluster.Heartbeat{Troubles: make([]cluster.Trouble, 200)}})
		for range maxStats + 1 {
			s.setStats(new(component), bsonproto.QueueStats{})
		}
		count := countHeartbeats(t, s)
		expect := func(after time.Duration, want int64, what string) {
			t.Helper()
			time.Sleep(after)
			if got := count.Swap(0); got != want {
				t.Errorf("%d heartbeats were sent for %s, want %d", got, what, want)
			}
		}
		expect(cluster.HeartbeatInterval/4, 2, "more statistics than fit one")
		s.setLeaving(false)
		expect(cluster.HeartbeatInterval/4, 1, "a change")
		expect(4*cluster.HeartbeatInterval, 4, "an unchanged status")
	})
}
