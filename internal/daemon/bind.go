package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/roq-go/roq/gcm"
	"github.com/roq-go/roq/hostmgr"
	"github.com/roq-go/roq/internal/front/gateway"
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/transport/address"
)

func (n *Node) bindMesh() (err error) {
	o := n.options
	n.mesh, err = hostport.Listen(hostport.Config{
		Listen: o.Listen, Advertise: o.advertised(), Port: o.HostPort, HostID: n.dir.HostID(), Cluster: n.dir.Cluster, Level: n.dir.Level, Server: n.server, Log: n.log,
	})
	if err != nil {
		return err
	}
	send := func(host string, body []byte) bool { return n.mesh.Send(host, hostport.Raft, body) }
	n.transport = replica.NewTransport(n.mesh.Name(), send, n.log)
	n.mesh.Handle(hostport.Raft, n.transport.Receive)
	return nil
}

func (n *Node) bind(p plan) error {
	o, dial := n.options, p.peers
	n.parts = append(n.parts, func(ctx context.Context) error {
		if err := n.dir.KeepSpare(ctx); err != nil {
			n.log.Error("cannot keep spare room for a full disk", "cause", err)
		}
		<-ctx.Done()
		return nil
	})
	if p.gate != nil {
		n.parts = append(n.parts, n.watchExpiry)
	}
	member := newGCMPart(gcm.Config{
		Listen: o.Listen, LookupPort: o.LookupPort, AdminPort: o.AdminPort, TopologyPort: o.TopologyPort,
		Peers: p.peers, Founder: !slices.Contains(p.peers, p.gcms[0]), FoundAfter: o.FoundAfter, Restore: o.Restore, RebuildAfter: o.RebuildAfter,
		Dir: n.dir, Server: n.server, Mesh: n.mesh, Transport: n.transport, Clock: n.env.Clock, Log: n.log,
	})
	n.member = member
	if p.isListed() || o.holdsGCM(n.env.FS) {
		if err := member.bind(member.config); err != nil {
			return err
		}
		dial = append([]string{address.Join(o.localAddress(), o.LookupPort)}, dial...)
	}
	n.parts, n.collectors, n.checks = append(n.parts, member.run), append(n.collectors, metric.Collector(member.collect)), append(n.checks, member.ready)
	if !o.NoHost {
		n.addHost(dial, member.onState)
		if err := n.bindGateway(strings.Join(dial, ",")); err != nil {
			return err
		}
	}
	return n.bindHTTP(strings.Join(dial, ","))
}

func (n *Node) addHost(gcms []string, onState func(*cluster.State)) {
	o := n.options
	h := hostmgr.New(hostmgr.Config{
		Listen: o.Listen, Mesh: n.mesh, Transport: n.transport, LookupPort: o.LookupPort, OnState: onState,
		FirstPlainPort: o.PlainPorts.First, LastPlainPort: o.PlainPorts.Last,
		GCMs: gcms, StatPeriod: o.StatPeriod, DropWhenSlow: o.SlowSubscriber == Drop, DiskReserve: o.DiskReserve,
		Clock: n.env.Clock, Load: n.env.Load, Dir: n.dir, Server: n.server, Logger: n.log,
	})
	n.parts, n.collectors, n.checks = append(n.parts, h.Run), append(n.collectors, h.Metrics()), append(n.checks, h.Ready)
	if o.PlainPorts.First < 1000 || o.PlainPorts.Last > 9999 {
		n.log.Warn("RoQ's Java client can use only plain ports of four digits; set --plain-ports if you need it",
			"plain_ports", o.PlainPorts)
	}
}

// bindGateway makes the gateway the part that stops first, so that it can flush to this host too.
func (n *Node) bindGateway(gcms string) error {
	g, err := gateway.New(gateway.Config{
		Addr: address.Join(n.options.Listen, n.options.GatewayPort), GCMs: gcms, Server: n.server, Log: n.log,
		DropWhenSlow: n.options.SlowSubscriber == Drop,
	})
	if err == nil {
		n.parts, n.collectors = append(n.parts, g.Run), append(n.collectors, g.Metrics())
	}
	return err
}

// withRemedy adds to a failure to bind what to do about it.
func withRemedy(err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%w: stop the program that has it, or move all of roqd's ports with --port-offset", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w: --listen must be an address of this machine; one behind NAT goes in --advertise", err)
	}
	return err
}
