// Package daemon is one roqd: its settings, its log, and the wiring of its GCM, host manager and gateway.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roq-go/roq/gcm"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/units"
	"github.com/roq-go/roq/internal/version"
)

const (
	// interruptAfter is how long into a shutdown a connection may still wait for memory.
	interruptAfter = 5 * time.Second
	// ShutdownLimit is more than all phases of a shutdown take. A node still running then is stuck.
	ShutdownLimit = 50 * time.Second
)

// ErrBadSettings is wrapped by the errors of [New] that only other options can cure.
var ErrBadSettings = errors.New("bad settings")

// ErrSecondCluster is wrapped by the error of a [Node.Run] that has undone the founding of a cluster,
// because it belongs to an older one. A new Node then joins that.
var ErrSecondCluster = gcm.ErrSecondCluster

// Node is one run of a roqd.
type Node struct {
	options Options // shifted
	env     Environment
	log     *slog.Logger
	gcms    []string
	dir     *datadir.Dir
	server  *server.Server
	// mesh and transport are shared by the parts, and outlast them.
	mesh      *hostport.Port
	transport *replica.Transport
	member    *gcmPart
	// parts start in this order and stop in reverse, since a draining host needs the GCM.
	parts      []part
	collectors []prometheus.Collector
	// checks say why a part is not ready.
	checks   []func() error
	stopping atomic.Bool
}

// part serves until its context ends, and then releases all it holds.
type part func(context.Context) error

// New locks the data directory and binds the ports. The caller must call [Node.Run].
func New(o Options, env Environment, log *slog.Logger) (*Node, error) {
	p, err := o.plan(env.FS, log)
	if err != nil {
		return nil, err
	}
	o = p.options
	limits, err := o.limits(log)
	if err != nil {
		return nil, err
	}
	path, err := o.dataPath()
	if err != nil {
		return nil, err
	}
	if err := o.checkDefaultDataDir(env.FS, path); err != nil {
		return nil, err
	}
	dir, err := datadir.Open(env.FS, path)
	if err != nil {
		return nil, err
	}
	if err := o.checkHistory(dir); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	n := &Node{options: o, env: env, log: log, gcms: p.gcms, dir: dir, server: server.New(limits, log)}
	n.server.UseNetwork(env.Network)
	n.server.Secure(p.gate)
	last, place, err := n.checkPlace()
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	if err := n.bindMesh(); err != nil {
		return nil, errors.Join(withRemedy(err), dir.Close())
	}
	if err := n.bind(p); err != nil {
		return nil, errors.Join(withRemedy(err), n.abandon())
	}
	if err := n.claimDataDir(last, place); err != nil {
		return nil, errors.Join(err, n.abandon())
	}
	return n, nil
}

// claimDataDir records how and where the directory is used, once nothing else can stop the start.
func (n *Node) claimDataDir(last, now datadir.Place) error {
	// A directory of format 1 records no place, and an original does not know that a copy has replaced it.
	for _, name := range n.member.otherNames() {
		if err := n.checkOriginal(name); err != nil {
			return err
		}
	}
	if last != now {
		if err := n.dir.SavePlace(now); err != nil {
			return err
		}
	}
	return n.markSecured()
}

// abandon releases the parts of a node that will not run.
func (n *Node) abandon() error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	var errs []error
	for _, run := range n.parts {
		errs = append(errs, run(ended))
	}
	return errors.Join(append(errs, n.release())...)
}

// release frees what the parts have shared.
func (n *Node) release() error {
	n.mesh.Close()
	n.transport.Close()
	return n.dir.Close()
}

// Run serves until ctx ends or a part fails. It then stops the parts one by one, and releases the
// ports and the data directory.
func (n *Node) Run(ctx context.Context) error {
	ctx, shutDown := context.WithCancel(ctx)
	defer shutDown()

	n.mesh.Start()
	errs := make([]error, len(n.parts))
	stops := make([]func(), len(n.parts))
	for i, run := range n.parts {
		partCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		var running sync.WaitGroup
		running.Go(func() {
			errs[i] = run(partCtx)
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
	n.log.Info("shutting down")
	interrupt := time.AfterFunc(interruptAfter, n.server.Interrupt)
	for i := len(stops) - 1; i >= 0; i-- {
		stops[i]()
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
	attrs := []any{"version", version.String(), "gcm", strings.Join(n.gcms, ","), "dashboard", n.options.URL()}
	if !n.options.NoHost {
		attrs = append(attrs, "host", n.options.HostName(),
			"gateway", "tcp://"+address.Join(n.options.advertised(), n.options.GatewayPort), "plain_ports", n.options.PlainPorts)
	}
	n.log.Info("ready", append(attrs, "max_connections", n.server.Limits().Connections,
		"max_memory", units.FormatSize(n.MemoryLimit()), "data_dir", n.dir.Path())...)
}
