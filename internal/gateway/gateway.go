// Package gateway lets a stock ZeroMQ socket publish, subscribe and work, with no lookup. It is a
// client of the cluster like any other, so queues scale and fail over behind it. That client dials
// as the host, so the gateway checks each connection's rights itself.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/auth"
	"github.com/roq-go/roq/internal/curve"
	"github.com/roq-go/roq/internal/wake"
	"github.com/roq-go/roq/internal/zmtp"
)

// The timed phases of a shutdown.
const (
	readLimit  = 3 * time.Second // for what senders have on its way
	flushLimit = 5 * time.Second // for the confirms of what was taken
)

// Config describes a gateway.
type Config struct {
	// Addr is the "host:port" to bind.
	Addr string
	// GCMs is the list that the gateway's client connects to, when it is first needed.
	GCMs string
	// DropWhenSlow makes a socket with a full buffer lose messages, and not slow the publishers.
	DropWhenSlow bool
	Server       *zmtp.Server
	Log          *slog.Logger
}

// Gateway serves one port.
type Gateway struct {
	config   Config
	listener *zmtp.Listener
	cluster  *cluster
	outlets  *outlets
	feeds    *feeds
	counts   *counts
	// stopping ends when the shutdown begins.
	stopping context.Context
	stop     context.CancelFunc

	mu      sync.Mutex
	senders int // connections that may publish
	left    wake.Cond
}

// New binds the port. The caller must call [Gateway.Run].
func New(config Config) (*Gateway, error) {
	g := &Gateway{config: config, counts: &counts{log: config.Log}}
	listener, err := config.Server.Listen(config.Addr, zmtp.Service{
		Name: "gateway", Peers: slices.Concat(zmtp.Publishers, zmtp.Subscribers, zmtp.Requesters),
		Need: auth.Login, Serve: g.serve, Busy: []byte(replyFailure),
	})
	if err != nil {
		return nil, err
	}
	asHost := (*client.Credentials)(config.Server.Gate().HostCredentials())
	g.listener, g.cluster = listener, newCluster(config.GCMs, asHost, config.Log)
	g.outlets = newOutlets(g.cluster, g.counts)
	g.feeds = &feeds{g: g, shared: map[string]*feed{}}
	g.stopping, g.stop = context.WithCancel(context.Background())
	return g, nil
}

// Run serves until ctx ends. It then takes what senders have on its way, and has that confirmed.
func (g *Gateway) Run(ctx context.Context) error {
	var watcher sync.WaitGroup
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	watcher.Go(func() { g.cluster.watch(watching, g.outlets.retireAbsent) })
	g.listener.Start()
	<-ctx.Done()

	g.listener.StopAccepting()
	g.stop()
	g.awaitSenders(readLimit)
	g.outlets.close(flushLimit)
	g.awaitSenders(time.Second) // for the answers that this has settled
	g.listener.Close()
	g.feeds.running.Wait()
	stopWatching()
	watcher.Wait()
	return g.cluster.close()
}

func (g *Gateway) awaitSenders(limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.left.Until(ctx, &g.mu, func() bool { return g.senders == 0 }) != nil {
		g.config.Log.Warn("the gateway stops before all senders have finished", "connections", g.senders)
	}
}

func (g *Gateway) countSender(change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.senders += change
	g.left.Broadcast()
}

func (g *Gateway) serve(ctx context.Context, c *zmtp.Conn) (err error) {
	defer func() {
		if errors.Is(err, curve.ErrTooLarge) { // it cannot be skipped, so it ends the connection
			g.counts.tooLarge.Add(1)
		}
	}()
	if slices.Contains(zmtp.Subscribers, c.Peer()) {
		return g.serveSubscriber(ctx, c)
	}
	g.countSender(1)
	defer g.countSender(-1)
	if slices.Contains(zmtp.Publishers, c.Peer()) {
		return g.servePusher(ctx, c)
	}

	// These peers learn the fate of each message, so a shutdown stops reading and answers the rest.
	defer context.AfterFunc(g.stopping, func() { c.SetReadDeadline(time.Now()) })()
	serve := g.serveDealer
	if c.Peer() == zmtp.Req {
		serve = g.serveRequester
	}
	err = serve(ctx, c)
	if g.stopping.Err() == nil {
		return err
	}
	c.SetReadDeadline(time.Time{})
	c.Linger()
	return nil
}
