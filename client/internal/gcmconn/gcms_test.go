package gcmconn

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// scriptedGCM serves lookups and admin requests on one port.
type scriptedGCM struct {
	addr string
	// asked counts the requests other than the one for its ports.
	asked atomic.Int64
	// oneShot makes it hang up after each reply.
	oneShot atomic.Bool
}

// startGCM answers request n, counted from 1, with answer(n). A nil answer hangs up.
func startGCM(t *testing.T, answer func(n int64) any) *scriptedGCM {
	t.Helper()
	gcm := &scriptedGCM{}
	var port int
	serve := func(_ context.Context, c *zmtp.Conn) error {
		for {
			request, err := c.ReceiveRequest(1<<20, nil)
			if err != nil {
				return err
			}
			var header bsonproto.Header
			if err := bsonproto.Unmarshal(request.Body[0], &header); err != nil {
				return err
			}
			var reply any = bsonproto.DescribeReply{AdminPort: port}
			if header.Cmd != bsonproto.CmdDescribe {
				reply = answer(gcm.asked.Add(1))
			}
			if reply == nil {
				return nil
			}
			if err := request.Reply(bsonproto.Marshal(reply)); err != nil || gcm.oneShot.Load() {
				return err
			}
		}
	}
	listener, err := server.New(server.DefaultLimits(), slog.New(slog.DiscardHandler)).
		Listen("127.0.0.1:0", server.Service{Peers: zmtp.Requesters, Serve: serve})
	if err != nil {
		t.Fatal(err)
	}
	port = listener.Port()
	gcm.addr = address.Join("127.0.0.1", port)
	listener.Start()
	t.Cleanup(listener.Close)
	return gcm
}

func always(reply any) func(int64) any { return func(int64) any { return reply } }

func refusal(reason bsonproto.Reason) bsonproto.Reply { return bsonproto.Failf(reason, "no").Reply() }

func newGCMs(t *testing.T, addrs ...string) *GCMs {
	g := NewGCMs(addrs, wire.Dialer{})
	t.Cleanup(g.Close)
	return g
}

func lookUp(ctx context.Context, g *GCMs) error {
	return g.Lookup(ctx, bsonproto.Header{Cmd: bsonproto.CmdQueue}, new(bsonproto.Reply))
}

func change(ctx context.Context, g *GCMs) error {
	return g.Change(ctx, bsonproto.Header{Cmd: bsonproto.CmdAddExchange})
}

func TestFailsOverAndKeepsToTheGoodGCM(t *testing.T) {
	t.Parallel()
	behind := startGCM(t, always(refusal(bsonproto.ReasonUnavailable)))
	garbled := startGCM(t, always(bsonproto.Header{}))
	good := startGCM(t, always(bsonproto.Success()))
	g := newGCMs(t, serveBytes(t, nil, false), behind.addr, garbled.addr, good.addr)
	for range 3 {
		if err := lookUp(t.Context(), g); err != nil {
			t.Fatal(err)
		}
	}
	if got := [3]int64{behind.asked.Load(), garbled.asked.Load(), good.asked.Load()}; got != [3]int64{1, 1, 3} {
		t.Fatalf("the GCMs were asked %v times", got)
	}
}

func TestSilenceIsNoGCMAndNotTheCallersDeadline(t *testing.T) {
	t.Parallel()
	addr := serveBytes(t, handshake("REP"), false)
	err := newGCMs(t, addr).Reach(t.Context())
	if !errors.Is(err, ErrNoGCM) || errors.Is(err, context.DeadlineExceeded) ||
		!strings.HasPrefix(err.Error(), "no GCM answers at "+addr+": is roqd running?") {
		t.Fatalf("got %v", err)
	}
}

func TestStaleConnectionsFailNoCall(t *testing.T) {
	t.Parallel()
	gcm := startGCM(t, always(bsonproto.Success()))
	gcm.oneShot.Store(true)
	g := newGCMs(t, gcm.addr)
	for range 5 {
		if err := errors.Join(lookUp(t.Context(), g), change(t.Context(), g)); err != nil {
			t.Fatal(err)
		}
	}
	if got := gcm.asked.Load(); got != 10 {
		t.Fatalf("10 calls made %d requests", got)
	}
}

func TestChangeWithALostReplyIsNotRepeated(t *testing.T) {
	t.Parallel()
	first, second := startGCM(t, always(nil)), startGCM(t, always(bsonproto.Success()))
	err := change(t.Context(), newGCMs(t, first.addr, second.addr))
	if !errors.Is(err, ErrOutcomeUnknown) || first.asked.Load() != 1 || second.asked.Load() != 0 {
		t.Fatalf("got %v after %d and %d requests", err, first.asked.Load(), second.asked.Load())
	}
}

func TestPendingChangeIsNotRepeated(t *testing.T) {
	t.Parallel()
	gcm := startGCM(t, always(refusal(bsonproto.ReasonPending)))
	err := change(t.Context(), newGCMs(t, gcm.addr, gcm.addr))
	if bsonproto.ReasonOf(err) != bsonproto.ReasonPending || gcm.asked.Load() != 1 {
		t.Fatalf("got %v after %d requests", err, gcm.asked.Load())
	}
}

func TestAnOnlyGCMThatIsLateOnceIsAskedAgain(t *testing.T) {
	t.Parallel()
	again := make(chan struct{})
	gcm := startGCM(t, func(n int64) any {
		switch n {
		case 1:
			select {
			case <-again:
			case <-t.Context().Done():
			}
		case 2:
			close(again)
		}
		return bsonproto.Success()
	})
	if err := lookUp(t.Context(), newGCMs(t, gcm.addr)); err != nil {
		t.Fatal(err)
	}
}

func TestBusyIsRetried(t *testing.T) {
	t.Parallel()
	gcm := startGCM(t, func(n int64) any {
		if n <= 3 {
			return refusal(bsonproto.ReasonBusy)
		}
		return bsonproto.Success()
	})
	if err := change(t.Context(), newGCMs(t, gcm.addr)); err != nil || gcm.asked.Load() != 4 {
		t.Fatalf("got %v after %d requests", err, gcm.asked.Load())
	}
}

func TestBusyIsGivenUp(t *testing.T) {
	t.Parallel()
	gcm := startGCM(t, always(refusal(bsonproto.ReasonBusy)))
	if err := lookUp(t.Context(), newGCMs(t, gcm.addr)); bsonproto.ReasonOf(err) != bsonproto.ReasonBusy {
		t.Fatalf("got %v", err)
	}
}

func TestCallsDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	const calls = 3 * maxIdle
	allIn := make(chan struct{})
	gcm := startGCM(t, func(n int64) any {
		if n == calls {
			close(allIn)
		}
		select {
		case <-allIn:
		case <-t.Context().Done():
		}
		return bsonproto.Success()
	})
	g := newGCMs(t, gcm.addr)
	var wg sync.WaitGroup
	for range calls {
		wg.Go(func() {
			if err := g.Read(t.Context(), bsonproto.Header{Cmd: bsonproto.CmdListHosts}, new(bsonproto.Reply)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if idle := len(g.pool.idle[gcm.addr]); idle != maxIdle {
		t.Fatalf("%d connections are kept, want %d", idle, maxIdle)
	}
}
