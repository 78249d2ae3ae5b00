package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/roq-go/roq/gcm"
	"github.com/roq-go/roq/hostmgr"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/front/gateway"
	"github.com/roq-go/roq/internal/front/web"
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// bindMesh binds the port for Go clients and other hosts, and carries Raft's messages over it.
func (n *Node) bindMesh() (err error) {
	o := n.plan.Options
	n.mesh, err = hostport.Listen(hostport.Config{
		Listen: o.Listen, Advertise: o.Advertised(), Port: o.HostPort, HostID: n.dir.HostID(), Cluster: n.dir.Cluster, Level: n.dir.Level, Server: n.server, Log: n.logger,
	})
	if err != nil {
		return err
	}
	send := func(host string, body []byte) bool { return n.mesh.Send(host, hostport.Raft, body) }
	n.transport = replica.NewTransport(n.mesh.Name(), send, n.logger)
	n.mesh.Handle(hostport.Raft, n.transport.Receive)
	return nil
}

// bindServices binds the ports of all services, and lists the services for Run.
func (n *Node) bindServices() error {
	p, o := n.plan, n.plan.Options
	n.gcm = newGCMRunner(gcm.Config{
		Listen: o.Listen, LookupPort: o.LookupPort, AdminPort: o.AdminPort, TopologyPort: o.TopologyPort,
		Peers: p.Peers, Founder: !slices.Contains(p.Peers, p.GCMs[0]), FoundAfter: o.FoundAfter, Restore: o.Restore, RebuildAfter: o.RebuildAfter,
		Dir: n.dir, Server: n.server, Mesh: n.mesh, Transport: n.transport, Clock: n.env.Clock, Log: n.logger,
	})
	gcms := p.Peers // where this node's own services reach the GCMs
	if p.RunsGCM(n.env.FS) {
		if err := n.gcm.bind(n.gcm.config); err != nil {
			return err
		}
		gcms = append([]string{address.Join(p.LocalAddress(), o.LookupPort)}, gcms...)
	}
	n.services = append(n.services, n.maintain, n.gcm.run)
	if !o.NoHost {
		n.addHost(gcms)
		if err := n.bindGateway(strings.Join(gcms, ",")); err != nil {
			return err
		}
	}
	return n.bindHTTP(strings.Join(gcms, ","))
}

// maintain is the service that keeps the disk's spare room filled, and warns of a certificate's end.
func (n *Node) maintain(ctx context.Context) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() { n.plan.WatchExpiry(ctx, n.logger) })
	if err := n.dir.KeepSpare(ctx); err != nil {
		n.logger.Error("cannot keep spare room for a full disk", "cause", err)
	}
	<-ctx.Done()
	return nil
}

func (n *Node) addHost(gcms []string) {
	o := n.plan.Options
	n.host = hostmgr.New(hostmgr.Config{
		Listen: o.Listen, Mesh: n.mesh, Transport: n.transport, LookupPort: o.LookupPort, OnState: n.gcm.onState,
		FirstPlainPort: o.PlainPorts.First, LastPlainPort: o.PlainPorts.Last,
		GCMs: gcms, StatPeriod: o.StatPeriod, DropWhenSlow: o.SlowSubscriber == settings.Drop, DiskReserve: o.DiskReserve,
		Clock: n.env.Clock, Load: n.env.Load, Dir: n.dir, Server: n.server, Logger: n.logger,
	})
	n.services = append(n.services, n.host.Run)
	n.metrics.MustRegister(n.host.Metrics())
	if o.PlainPorts.First < 1000 || o.PlainPorts.Last > 9999 {
		n.logger.Warn("RoQ's Java client can use only plain ports of four digits; set --plain-ports if you need it",
			"plain_ports", o.PlainPorts)
	}
}

// bindGateway makes the gateway the service that stops first, so that it can flush to this host too.
func (n *Node) bindGateway(gcms string) error {
	g, err := gateway.New(gateway.Config{
		Addr: address.Join(n.plan.Options.Listen, n.plan.Options.GatewayPort), GCMs: gcms, Server: n.server, Log: n.logger,
		DropWhenSlow: n.plan.Options.SlowSubscriber == settings.Drop,
	})
	if err == nil {
		n.services = append(n.services, g.Run)
		n.metrics.MustRegister(g.Metrics())
	}
	return err
}

// withRemedy adds to a failure to bind what to do about it.
func withRemedy(err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		defaults := settings.Defaults()
		return fmt.Errorf("%w: stop the program that has it, or move all of roqd's ports with --port-offset; with the default ports, "+
			"keep it at least %d away from that of any other roqd at this address", err, defaults.PlainPorts.Last-defaults.LookupPort+1)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w: --listen must be an address of this machine; one behind NAT goes in --advertise", err)
	}
	return err
}

// bindHTTP makes the HTTP port the service that stops last, so that probes answer through a drain.
func (n *Node) bindHTTP(gcms string) error {
	o := n.plan.Options
	n.metrics.MustRegister(metric.Collector(n.collect),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	server, err := web.New(web.Config{
		Network: n.env.Network, Addr: address.Join(o.Listen, o.HTTPPort), Names: append(strings.Split(o.HTTPHosts, ","), o.Advertised()),
		GCMs: gcms, Gate: n.server.Gate(), Memory: n.server.Memory(), Metrics: n.metrics, Ready: n.Ready, Pprof: o.Pprof, Log: n.logger,
		MaxMessage: int(o.MaxMessage), OnEvict: func(peer string) { n.server.NoteEnd("http", peer, zmtp.ErrMemoryNeeded) },
	})
	if err == nil {
		n.services = append([]service{server.Run}, n.services...)
	}
	return err
}
