// Package web is a roqd's HTTP port: probes, metrics, the JSON API and the dashboard.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/web/dashboard"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// maxConnections is more than all the requests that may wait for long, so that those leave room for the others.
	maxConnections = 512
	shutdownGrace  = time.Second
	// turnTimeout is how long a request waits for others of its kind, or for memory.
	turnTimeout = 10 * time.Second
	// maxWholeMessages bounds the stored messages that are held while they are sent.
	maxWholeMessages = 2
)

var errStopping = bsonproto.Failf(client.ReasonUnavailable, "this host is shutting down")

// Config describes the HTTP port.
type Config struct {
	Network zmtp.Network
	Addr    string
	// Names are the host names, beside localhost, that browsers may use for it.
	Names []string
	// GCMs is the list that the API connects to.
	GCMs string
	// Gate, if set, makes the port speak TLS and ask for a login.
	Gate *auth.Gate
	// Memory is the budget for the messages that requests publish and receive.
	Memory *memory.Budget
	// OnEvict is told of each peer that is cut off to free memory.
	OnEvict func(peer string)
	// MaxMessage bounds the payload of a call, and a result.
	MaxMessage int
	Metrics    prometheus.Gatherer
	// Ready says why the node should not be counted on, or returns nil.
	Ready func() error
	Pprof bool
	Log   *slog.Logger
}

// Server is the HTTP port.
type Server struct {
	listener   net.Listener
	http       *http.Server
	clients    *clientPool
	log        *slog.Logger
	onEvict    func(peer string)
	maxMessage int
	// stopping ends when a shutdown begins, which would otherwise wait for the streams.
	stopping context.Context
	// These bound the requests of each kind that run at once.
	peeks, streams, publishes, pages, pageReads, wholeMessages, transfers *semaphore.Weighted
	batches, calls, fetches, answers                                      *semaphore.Weighted
}

// New binds the port. The caller must call Run.
func New(config Config) (*Server, error) {
	listener, err := config.Network.Listen(config.Addr)
	if err != nil {
		return nil, fmt.Errorf("HTTP port: %w", err)
	}
	listener = netutil.LimitListener(listener, maxConnections)
	if config.Gate != nil {
		listener = tls.NewListener(listener, config.Gate.ServerTLS(false))
	}
	clients := newClientPool(client.Config{GCMs: config.GCMs, Dial: config.Network.Dial}, config.Log)
	stopping, stop := context.WithCancel(context.Background())
	s := &Server{
		listener: listener, clients: clients, log: config.Log, onEvict: config.OnEvict, stopping: stopping, maxMessage: config.MaxMessage,
		peeks: semaphore.NewWeighted(maxPeeks), streams: semaphore.NewWeighted(maxStreams),
		publishes: semaphore.NewWeighted(maxPublishes), pages: semaphore.NewWeighted(maxPages),
		pageReads: semaphore.NewWeighted(maxPageReads), wholeMessages: semaphore.NewWeighted(maxWholeMessages),
		transfers: semaphore.NewWeighted(maxTransfers), batches: semaphore.NewWeighted(maxBatches),
		calls: semaphore.NewWeighted(maxCalls), fetches: semaphore.NewWeighted(maxFetches), answers: semaphore.NewWeighted(maxAnswers),
	}
	mux := http.NewServeMux()
	for pattern, handler := range s.routes(config) {
		mux.Handle(pattern, handler)
	}
	s.http = &http.Server{
		BaseContext:       func(net.Listener) context.Context { return memory.WithBudget(context.Background(), config.Memory) },
		Handler:           drainBody(mux),
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 10 * time.Second,
		WriteTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: log.New(serverLog{config.Log}, "", 0),
	}
	s.http.RegisterOnShutdown(stop)
	return s, nil
}

// serverLog logs all errors of net/http under one message. The log limits its rate for each distinct
// message, and the texts of net/http hold the peer's address, so each would count as a new one.
type serverLog struct{ log *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	l.log.Warn("an HTTP connection has failed", "cause", strings.TrimSpace(string(line)))
	return len(line), nil
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	defer s.clients.close()
	served := make(chan error, 1)
	go func() { served <- s.http.Serve(s.listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	var err error
	if s.http.Shutdown(grace) != nil {
		err = s.http.Close()
	}
	if ended := <-served; !errors.Is(ended, http.ErrServerClosed) {
		err = errors.Join(err, ended)
	}
	return err
}

// untilStopping returns a context that also ends when a shutdown begins, and then names that as its cause.
func (s *Server) untilStopping(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopWatching := context.AfterFunc(s.stopping, func() { cancel(errStopping) })
	return ctx, func() {
		stopWatching()
		cancel(nil)
	}
}

// routes returns all that the port serves, by pattern, each behind the right that it needs.
func (s *Server) routes(config Config) map[string]http.Handler {
	logins := authenticator{gate: config.Gate, anyone: auth.Anyone(), log: config.Log}
	// The guard comes first: a browser adds a known login to a foreign page's requests too.
	guarded := func(need auth.Need, next http.Handler) http.Handler {
		return guard(config.Names, logins.require(need, next))
	}
	all := map[string]http.Handler{
		"GET /healthz": probe(logins, func() error { return nil }),
		"GET /readyz":  probe(logins, config.Ready),
		"GET /metrics": logins.require(auth.Observe, promhttp.HandlerFor(config.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 8})),
		"/":            guarded(auth.Observe, http.HandlerFunc(dashboard.Serve)),
		"/api/":        guarded(auth.Login, refuseUnknown(s.apiRoutes())),
	}
	for _, route := range s.apiRoutes() {
		all[route.pattern] = guarded(auth.Login, s.serveAPI(route)) // The cluster checks the rights.
	}
	if config.Pprof {
		all["/debug/pprof/"] = guarded(auth.Admin, http.HandlerFunc(pprof.Index))
		all["/debug/pprof/profile"] = guarded(auth.Admin, http.HandlerFunc(pprof.Profile))
		all["/debug/pprof/trace"] = guarded(auth.Admin, http.HandlerFunc(pprof.Trace))
	}
	return all
}

// probe answers everyone. Only an observer is told the reason for a failure, since it may name a queue.
func probe(logins authenticator, check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		fault := check()
		if fault == nil {
			_, _ = fmt.Fprintln(w, "ok") // A prober that has left needs no answer.
			return
		}
		reason := "not ready; for the reason, read the log, or ask as a user who may observe *"
		if l, err := logins.identify(r); err == nil && l.caller.May(auth.Observe, auth.WholeCluster) {
			reason = fault.Error()
		}
		http.Error(w, reason, http.StatusServiceUnavailable)
	}
}
