// Package daemon is one running roqd. It binds the ports, wires the GCM, the host manager, the gateway and the
// HTTP server together, and stops them in order. The packages below it prepare that start.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roq-go/roq/gcm"
	"github.com/roq-go/roq/hostmgr"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/daemon/plan"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
	"github.com/roq-go/roq/internal/units"
	"github.com/roq-go/roq/internal/version"
)

const (
	// interruptAfter is how long into a shutdown a connection may still wait for memory.
	interruptAfter = 5 * time.Second
	// ShutdownLimit is more than all phases of a shutdown take. A node still running then is stuck.
	ShutdownLimit = 50 * time.Second
)

// ErrSecondCluster is wrapped by the error of a [Node.Run] that has undone the founding of a cluster,
// because it belongs to an older one. A new Node then joins that.
var ErrSecondCluster = gcm.ErrSecondCluster

// Environment is what a node uses of its machine. A simulation replaces each field.
type Environment struct {
	Network zmtp.Network
	FS      vfs.FS
	Clock   clock.Wall
	// Load, if set, takes the place of measuring how busy the machine is.
	Load func() cluster.Load
}

// System returns the real machine.
func System() Environment { return Environment{Network: zmtp.TCP{}, FS: vfs.OS()} }

// Node is one run of a roqd.
type Node struct {
	plan   plan.Plan
	env    Environment
	logger *slog.Logger
	dir    *datadir.Dir
	server *server.Server
	// mesh and transport are shared by the services, and outlast them.
	mesh      *hostport.Port
	transport *replica.Transport
	gcm       *gcmRunner
	host      *hostmgr.Host // nil with --no-host
	// services start in this order and stop in reverse, since a draining host needs the GCM.
	services []service
	metrics  *prometheus.Registry
	stopping atomic.Bool
}

// service is one of the things that a node runs. It serves until its context ends, and then releases all that it holds.
type service func(context.Context) error

// New locks the data directory and binds the ports. The caller must call [Node.Run].
func New(o settings.Options, env Environment, logger *slog.Logger) (*Node, error) {
	p, err := plan.New(o, env.FS, logger)
	if err != nil {
		return nil, err
	}
	limits, err := p.Limits(logger)
	if err == nil && o.DataDir == "" {
		err = checkDefaultDir(env.FS, p.DataDir)
	}
	if err != nil {
		return nil, err
	}
	dir, err := datadir.Open(env.FS, p.DataDir)
	if err != nil {
		return nil, err
	}
	n := &Node{plan: p, env: env, logger: logger, dir: dir, server: server.New(limits, logger), metrics: prometheus.NewRegistry()}
	n.server.UseNetwork(env.Network)
	n.server.Secure(p.Gate)
	p.Gate.UseClock(env.Clock)
	if err := n.checkDir(); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	if err := n.bindMesh(); err != nil {
		return nil, errors.Join(withRemedy(err), dir.Close())
	}
	if err := n.bindServices(); err != nil {
		return nil, errors.Join(withRemedy(err), n.abandon())
	}
	if err := n.claimDir(); err != nil {
		return nil, errors.Join(err, n.abandon())
	}
	return n, nil
}

// Reload reads the host's bundle again, and logs the result. Open connections stay as they are.
func (n *Node) Reload() { n.plan.ReloadBundle(n.logger) }

// MemoryLimit returns the bytes that the node's process should stay within.
func (n *Node) MemoryLimit() int64 { return n.server.Memory().Limit() }

// abandon releases the services of a node that will not run, by running each with a context that has ended.
func (n *Node) abandon() error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	var errs []error
	for _, run := range n.services {
		errs = append(errs, run(ended))
	}
	return errors.Join(append(errs, n.release())...)
}

// release frees what the services have shared.
func (n *Node) release() error {
	n.mesh.Close()
	n.transport.Close()
	return n.dir.Close()
}

// Run serves until ctx ends or a service fails. It then stops the services one by one, and releases the
// ports and the data directory.
func (n *Node) Run(ctx context.Context) error {
	ctx, shutDown := context.WithCancel(ctx)
	defer shutDown()

	n.mesh.Start()
	errs := make([]error, len(n.services))
	stops := make([]func(), len(n.services))
	for i, run := range n.services {
		serviceCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		var running sync.WaitGroup
		running.Go(func() {
			errs[i] = run(serviceCtx)
			shutDown()
		})
		stops[i] = func() {
			cancel()
			running.Wait()
		}
	}
	n.logReady()

	<-ctx.Done()
	n.stopping.Store(true)
	n.logger.Info("shutting down")
	interrupt := time.AfterFunc(interruptAfter, n.server.Interrupt)
	for _, stop := range slices.Backward(stops) {
		stop()
	}
	interrupt.Stop()
	n.server.Interrupt()
	if errors.Is(errors.Join(errs...), ErrSecondCluster) {
		if err := n.dir.LeaveCluster(); err != nil {
			errs = []error{fmt.Errorf("cannot undo the founding of a second cluster: %w", err)}
		}
	}
	return errors.Join(append(errs, n.release())...)
}

func (n *Node) logReady() {
	o := n.plan.Options
	attrs := []any{"version", version.String(), "gcm", strings.Join(n.plan.GCMs, ","), "dashboard", o.URL()}
	if !o.NoHost {
		attrs = append(attrs, "host", o.HostName(), "gateway", "tcp://"+address.Join(o.Advertised(), o.GatewayPort), "plain_ports", o.PlainPorts)
	}
	n.logger.Info("ready", append(attrs, "max_connections", n.server.Limits().Connections,
		"max_memory", units.FormatSize(n.MemoryLimit()), "data_dir", n.dir.Path())...)
}

// Ready says why the node cannot serve yet, or no longer, as its /readyz does.
func (n *Node) Ready() error {
	if n.stopping.Load() {
		return errors.New("shutting down")
	}
	var err error
	if g := n.gcm.running.Load(); g != nil {
		err = g.Ready()
	}
	if n.host != nil {
		err = errors.Join(err, n.host.Ready())
	}
	return err
}
