package exchange_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	loopback    = "127.0.0.1"
	maxPayload  = 1000
	readLimit   = 1 << 20
	readTimeout = 30 * time.Second
	probeKey    = "~probe"
)

// rig is one running Exchange, with its plain ports and a port for Go clients.
type rig struct {
	t             testing.TB
	exchange      *exchange.Exchange
	ports, goPort int
	report        atomic.Pointer[cluster.Report]
}

func start(t testing.TB) *rig {
	t.Helper()
	r := &rig{t: t, ports: testkit.NodeOptions(t).PlainPorts.First}
	r.report.Store(new(cluster.Report))
	limits, log := server.DefaultLimits(), slog.New(slog.DiscardHandler)
	limits.Message = maxPayload
	srv := server.New(limits, log)
	var err error
	r.exchange, err = exchange.New(exchange.Config{
		QueueID: "q", ID: 1, Epoch: 1, Listen: loopback, Ports: r.ports, Server: srv, Log: log,
		Report: func(report cluster.Report) { r.report.Store(&report) },
	})
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.exchange.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)

	host, err := srv.Listen(address.Join(loopback, 0), server.Service{Name: "host", Role: server.HostPort, Peers: zmtp.Requesters, Serve: r.dispatch})
	must(t, err)
	host.Start()
	t.Cleanup(host.Close)
	r.goPort = host.Port()
	return r
}

func (r *rig) dispatch(_ context.Context, c *zmtp.Conn) error {
	var hello wire.Hello
	if err := wire.Receive(c, readLimit, &hello); err != nil {
		return err
	}
	return r.exchange.Serve(c, hello)
}

func (r *rig) await(what string, cond func(bsonproto.ExchangeStats) bool) {
	r.t.Helper()
	testkit.Eventually(r.t, what, func() bool {
		r.exchange.Update(exchange.Desired{}) // for a report now
		return cond(r.report.Load().Stats)
	})
}

func (r *rig) own(c *zmtp.Conn) *zmtp.Conn {
	r.t.Cleanup(c.Close)
	c.SetReadDeadline(time.Now().Add(readTimeout))
	return c
}

func (r *rig) dial(port int, as zmtp.SocketType) *zmtp.Conn {
	r.t.Helper()
	c, err := wire.Dialer{}.Dial(r.t.Context(), address.Join(loopback, r.ports+port), as)
	must(r.t, err)
	return r.own(c)
}

// subscribe returns a plain subscriber whose prefixes are in effect. Nothing acknowledges a
// subscription, so it adds one more, and publishes probes until that one matches.
func (r *rig) subscribe(prefixes ...string) *zmtp.Conn {
	r.t.Helper()
	sub, prober := r.dial(cluster.BackPort, zmtp.Sub), r.dial(cluster.FrontPort, zmtp.Push)
	defer prober.Close()
	for _, prefix := range append(prefixes, probeKey) {
		send(r.t, sub, "\x01"+prefix)
	}
	r.await("a probe matches", func(s bsonproto.ExchangeStats) bool {
		send(r.t, prober, probeKey, "", "")
		return s.Total.MessagesOut > 0
	})
	send(r.t, prober, probeKey, "", "last")
	for receive(r.t, sub)[2] != "last" {
		continue
	}
	return sub
}

func encode(frames ...string) []byte {
	var message []byte
	for i, frame := range frames {
		message = framing.AppendFrame(message, []byte(frame), i < len(frames)-1)
	}
	return message
}

func send(t testing.TB, c *zmtp.Conn, frames ...string) {
	t.Helper()
	must(t, c.Write(encode(frames...)))
}

func receive(t testing.TB, c *zmtp.Conn) (frames []string) {
	t.Helper()
	raw, err := c.Receive(readLimit)
	must(t, err)
	for _, frame := range raw {
		frames = append(frames, string(frame))
	}
	return frames
}

func expect(t testing.TB, c *zmtp.Conn, want ...string) {
	t.Helper()
	if got := receive(t, c); !slices.Equal(got, want) {
		t.Fatalf("received %q, want %q", got, want)
	}
}

func expectHangUp(t testing.TB, c *zmtp.Conn) {
	t.Helper()
	if frames, err := c.Receive(readLimit); !zmtp.IsHangUp(err) {
		t.Fatalf("received %q, %v; want the connection closed", frames, err)
	}
}

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}
