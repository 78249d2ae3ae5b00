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
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/curve"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// The timed phases of a shutdown.
const (
	readLimit  = 3 * time.Second // for what senders have on its way
	readRounds = 3               // how often that is granted while messages flow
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
	Server       *server.Server
	Log          *slog.Logger
}

// Gateway serves one port.
type Gateway struct {
	config   Config
	listener *server.Listener
	cluster  *cluster
	outlets  *outlets
	feeds    *feeds
	counts   *counts
	// pushOutlets are for PUSH sockets, whose messages are never given up.
	pushOutlets *outlets
	// stopping ends when the shutdown begins.
	stopping context.Context
	stop     context.CancelFunc

	mu      sync.Mutex
	senders int // connections that may publish
	left    notify.Cond
}

// New binds the port. The caller must call [Gateway.Run].
func New(config Config) (*Gateway, error) {
	g := &Gateway{config: config, counts: &counts{log: config.Log}}
	listener, err := config.Server.Listen(config.Addr, server.Service{
		Name: "gateway", Peers: slices.Concat(zmtp.Publishers, zmtp.Subscribers, zmtp.Requesters),
		Need: auth.Login, Serve: g.serve, Busy: []byte(replyFailure), Role: server.GatewayPort,
	})
	if err != nil {
		return nil, err
	}
	asHost := (*client.Credentials)(config.Server.Gate().HostCredentials())
	g.listener, g.cluster = listener, newCluster(client.Config{GCMs: config.GCMs, Credentials: asHost, Dial: config.Server.Dialer().Socket}, config.Log)
	g.cluster.memory = config.Server.Memory()
	g.outlets, g.pushOutlets = newOutlets(g.cluster, g.counts), newOutlets(g.cluster, g.counts)
	g.pushOutlets.keepTrying = true
	g.feeds = &feeds{g: g, shared: map[string]*feed{}}
	g.stopping, g.stop = context.WithCancel(context.Background())
	return g, nil
}

// Run serves until ctx ends. It then takes what senders have on its way, and has that confirmed.
func (g *Gateway) Run(ctx context.Context) error {
	var watcher sync.WaitGroup
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	watcher.Go(func() { g.cluster.watch(watching, g.retireAbsent) })
	g.listener.Start()
	<-ctx.Done()

	g.listener.StopAccepting()
	g.stop()
	g.drainSenders()
	var flushing sync.WaitGroup
	flushing.Go(func() { g.pushOutlets.close(flushLimit) })
	g.outlets.close(flushLimit)
	flushing.Wait()
	if left := g.awaitSenders(time.Second); left > 0 { // for the answers that this has settled
		g.config.Log.Warn("the gateway stops before all senders have finished", "connections", left)
	}
	g.listener.Close()
	g.feeds.running.Wait()
	stopWatching()
	watcher.Wait()
	return g.cluster.close()
}

func (g *Gateway) retireAbsent(topology client.Topology) {
	g.outlets.retireAbsent(topology)
	g.pushOutlets.retireAbsent(topology)
}

// drainSenders waits for the senders to finish, for as long as their queues take messages.
func (g *Gateway) drainSenders() {
	for range readRounds {
		taken := g.counts.in.Load()
		if g.awaitSenders(readLimit) == 0 || g.counts.in.Load() == taken {
			return
		}
	}
}

// awaitSenders returns how many are left after limit.
func (g *Gateway) awaitSenders(limit time.Duration) int {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	g.mu.Lock()
	defer g.mu.Unlock()
	_ = g.left.Until(ctx, &g.mu, func() bool { return g.senders == 0 }) // The count tells the outcome.
	return g.senders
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
