// Package web is a roqd's HTTP port: probes, metrics, the JSON API and the dashboard.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/roq-go/roq/internal/auth"
	"github.com/roq-go/roq/internal/web/dashboard"
)

const (
	maxConnections = 256
	shutdownGrace  = time.Second
)

// Config describes the HTTP port.
type Config struct {
	Addr string
	// Names are the host names, beside localhost, that browsers may use for it.
	Names []string
	// GCMs is the list that the API connects to.
	GCMs string
	// Gate, if set, makes the port speak TLS and ask for a login.
	Gate    *auth.Gate
	Metrics prometheus.Gatherer
	// Ready says why the node should not be counted on, or returns nil.
	Ready func() error
	Pprof bool
	Log   *slog.Logger
}

// Server is the HTTP port.
type Server struct {
	listener net.Listener
	http     *http.Server
	api      *api
}

// New binds the port. The caller must call Run.
func New(config Config) (*Server, error) {
	listener, err := net.Listen("tcp", config.Addr)
	if err != nil {
		return nil, fmt.Errorf("HTTP port: %w", err)
	}
	listener = netutil.LimitListener(listener, maxConnections)
	if config.Gate != nil {
		listener = tls.NewListener(listener, config.Gate.ServerTLS(false))
	}
	s := &Server{listener: listener, api: newAPI(config.GCMs)}
	s.http = &http.Server{
		Handler:           routes(config, s.api),
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 10 * time.Second,
		WriteTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(config.Log.Handler(), slog.LevelWarn),
	}
	return s, nil
}

func routes(config Config, api *api) http.Handler {
	guarded := http.NewServeMux()
	guarded.Handle("/", dashboard.Handler())
	guarded.Handle("/api/", api.routes())
	if config.Pprof {
		guarded.HandleFunc("/debug/pprof/", pprof.Index)
		guarded.HandleFunc("/debug/pprof/profile", pprof.Profile)
		guarded.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	open := http.NewServeMux()
	open.Handle("/", guard(config.Names, guarded))
	open.Handle("GET /metrics", promhttp.HandlerFor(config.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	open.Handle("GET /healthz", probe(func() error { return nil }))
	open.Handle("GET /readyz", probe(config.Ready))
	return open
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok") // a prober that has left needs no answer
	}
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	served := make(chan error, 1)
	go func() { served <- s.http.Serve(s.listener) }()
	select {
	case err := <-served:
		return errors.Join(err, s.api.close())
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
	return errors.Join(err, s.api.close())
}
