// Package gateway lets a stock ZeroMQ socket publish, subscribe, work and call, with no lookup. It translates
// between such sockets and a Go client, which package relay shares among them, so queues scale and fail
// over behind it. That client logs in as the host, so the gateway checks each connection's rights itself.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/curve"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// These bound the phases of a shutdown.
const (
	// drainTimeout is how long the gateway goes on reading what senders have sent already. While
	// messages keep coming, it does that up to drainRounds times.
	drainTimeout = 3 * time.Second
	drainRounds  = 3
	// finishTimeout is how long running jobs and calls may go on meanwhile.
	finishTimeout = 10 * time.Second
	// flushTimeout is how long it then waits for the confirms of what it has read.
	flushTimeout = 5 * time.Second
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
	relay    *relay.Relay
	counts   counts
	// stopping ends when the shutdown begins.
	stopping context.Context
	stop     context.CancelFunc
	// senders counts the connections that may publish, and active their workers and calls.
	senders, active tally
	// fetching has a slot for each last value that is on its way from an Exchange.
	fetching *semaphore.Weighted
}

// New binds the port. The caller must call [Gateway.Run].
func New(config Config) (*Gateway, error) {
	g := &Gateway{config: config, fetching: semaphore.NewWeighted(maxFetching)}
	listener, err := config.Server.Listen(config.Addr, server.Service{
		Name: "gateway", Peers: slices.Concat(zmtp.Publishers, zmtp.Subscribers, zmtp.Requesters),
		Need: auth.Login, Serve: g.serve, Busy: []byte(replyFailure), Role: server.GatewayPort,
	})
	if err != nil {
		return nil, err
	}
	asHost := (*client.Credentials)(config.Server.Gate().HostCredentials())
	g.listener, g.relay = listener, relay.New(relay.Config{
		Client: client.Config{GCMs: config.GCMs, Credentials: asHost, Dial: config.Server.Dialer().Socket},
		Memory: config.Server.Memory(), DropWhenSlow: config.DropWhenSlow, OnFailure: g.countFailure, Log: config.Log,
	})
	g.stopping, g.stop = context.WithCancel(context.Background())
	return g, nil
}

// Run serves until ctx ends. It then lets running jobs and calls finish, reads what senders have sent
// already, and has that confirmed.
func (g *Gateway) Run(ctx context.Context) error {
	g.listener.Start()
	<-ctx.Done()

	g.listener.StopAccepting()
	g.stop()
	began := time.Now()
	g.drainSenders()
	g.active.await(context.Background(), finishTimeout-time.Since(began)) // A running job may still publish.
	g.relay.ClosePublishers(flushTimeout)
	if left := g.senders.await(context.Background(), time.Second); left > 0 { // The senders' last replies are written meanwhile.
		g.config.Log.Warn("the gateway stops before all senders have finished", "connections", left)
	}
	g.listener.Close()
	return g.relay.Close()
}

// drainSenders waits for the senders to finish, for as long as their queues take messages.
func (g *Gateway) drainSenders() {
	for range drainRounds {
		published := g.counts.in.Load()
		if g.senders.await(context.Background(), drainTimeout) == 0 || g.counts.in.Load() == published {
			return
		}
	}
}

func (g *Gateway) serve(ctx context.Context, c *zmtp.Conn) (err error) {
	defer func() {
		if errors.Is(err, curve.ErrTooLarge) { // Such a message cannot be skipped, so it has ended the connection.
			g.counts.tooLarge.Add(1)
		}
	}()
	if slices.Contains(zmtp.Subscribers, c.Peer()) {
		return g.serveSubscriber(ctx, c)
	}
	g.senders.add(1)
	defer g.senders.add(-1)
	if slices.Contains(zmtp.Publishers, c.Peer()) {
		return g.servePusher(ctx, c)
	}

	// A REQ or a DEALER gets a reply to each message, so a shutdown can stop reading, and answer what it has read.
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
