// Package hostport is the host port (5100 by default), where RoQ's Go client and the other hosts reach a roqd. It reads each
// connection's Hello, and hands the connection to the mesh or to the host manager. It also takes the text requests of the
// original Java RoQ's LogicalQFactory.
package hostport

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/factory"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/mesh"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// The topics of the mesh.
const (
	Report    mesh.Topic = iota + 1 // a cluster.Report
	EndWarmUp                       // a cluster.OpenOrder
	Raft                            // an envelope of package replica
)

// Config describes the host port.
type Config struct {
	// Listen is the address that is bound, and Advertise the one that others dial.
	Listen, Advertise string
	Port              int
	// HostID is that of the data directory.
	HostID string
	// Cluster returns the ID of the cluster that this roqd has joined, or "".
	Cluster func() string
	// Level returns that cluster's level. Hosts below it are refused.
	Level  func() int
	Server *server.Server
	Log    *slog.Logger
}

// Port is the host port, and a roqd's end of the mesh.
type Port struct {
	*mesh.Mesh
	config   Config
	name     string
	listener *server.Listener
	// These two are the host manager's, and are nil on a roqd that runs only a GCM.
	serveClient   func(context.Context, *zmtp.Conn, wire.Hello) error
	answerFactory func(context.Context, factory.Request) ([][]byte, error)
}

// Listen binds the port. The parts of a roqd say what they handle, and then its owner calls Start.
func Listen(config Config) (_ *Port, err error) {
	p := &Port{config: config}
	p.listener, err = config.Server.Listen(address.Join(config.Listen, config.Port), server.Service{
		Name: "host", Peers: zmtp.Requesters, Need: auth.Login, Serve: p.serveConn, Role: server.HostPort, BusyFor: busyForFactory,
		Busy: bsonproto.Marshal(bsonproto.Failf(bsonproto.ReasonBusy, "too busy: the host is at its connection limit").Reply()),
	})
	if err != nil {
		return nil, err
	}
	p.name = address.HostName(config.Advertise, p.listener.Port())
	p.Mesh = mesh.New(mesh.Config{Dial: p.dialHost, MaxMessage: cluster.MaxDocument + config.Server.Limits().Message, Log: config.Log})
	ignore := func([]byte) error { return nil } // A roqd that runs only a GCM has no handler for these.
	p.Handle(Report, ignore)
	p.Handle(EndWarmUp, ignore)
	return p, nil
}

// Name returns the name by which others reach this port.
func (p *Port) Name() string { return p.name }

// HandleClients hands serve every connection that is not for the mesh.
func (p *Port) HandleClients(serve func(context.Context, *zmtp.Conn, wire.Hello) error) {
	p.serveClient = serve
}

// Start begins to accept connections.
func (p *Port) Start() { p.listener.Start() }

// Close frees the port, ends all connections, and waits for their goroutines.
func (p *Port) Close() {
	p.listener.Close()
	p.Mesh.Close()
}

// Open opens a service on a host, which may be this one.
func (p *Port) Open(ctx context.Context, host string, hello wire.Hello) (*zmtp.Conn, wire.Welcome, error) {
	if host == p.name {
		host = address.Join(p.config.Listen, p.listener.Port()) // The advertised address may work only from outside.
	}
	return wire.Open(ctx, p.config.Server.Dialer(), host, hello)
}

// Ask opens a service on a host for the sake of its answer, and hangs up.
func (p *Port) Ask(ctx context.Context, host string, hello wire.Hello) (wire.Welcome, error) {
	c, welcome, err := p.Open(ctx, host, hello)
	if err == nil {
		c.Close()
	}
	return welcome, err
}

// serveConn reads a connection's Hello, and hands the connection on.
func (p *Port) serveConn(ctx context.Context, c *zmtp.Conn) error {
	if c.Peer() == zmtp.Req {
		return p.serveFactory(ctx, c)
	}
	c.SetReadDeadline(time.Now().Add(zmtp.HandshakeTimeout))
	request, err := c.ReceiveRequest(p.config.Server.Limits().Request, func(err error) []byte {
		return bsonproto.Marshal(bsonproto.Failf(bsonproto.ReasonInvalid, "%v", err).Reply())
	})
	if err != nil {
		return err
	}
	c.SetReadDeadline(time.Time{})
	hello, err := wire.ParseHello(request.Body[0])
	switch {
	case err != nil && hello.Service != "":
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%s cannot serve this client: %v", p.name, err)
	case err != nil:
		return wire.Refuse(c, bsonproto.ReasonInvalid, "this port is for RoQ's Go client and other hosts: %v", err)
	case hello.Service == wire.Mesh:
		return p.serveHost(c, hello)
	case p.serveClient == nil:
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "%s runs no queues", p.name)
	}
	return p.serveClient(ctx, c, hello)
}

// dialHost opens a connection of the mesh, which ends once the cluster's level passes the other host's.
func (p *Port) dialHost(ctx context.Context, host string) (*zmtp.Conn, func() error, error) {
	c, welcome, err := wire.Open(ctx, p.config.Server.Dialer(), host, wire.Hello{Service: wire.Mesh, Cluster: p.config.Cluster()})
	return c, func() error { return level.Admit(p.config.Level(), welcome.Level) }, err
}

// serveHost lets a host into the mesh, if it is of this cluster and of its level.
func (p *Port) serveHost(c *zmtp.Conn, hello wire.Hello) error {
	if err := Authorize(c, hello, auth.WholeCluster); err != nil {
		return err
	}
	if ours := p.config.Cluster(); ours != "" && hello.Cluster != "" && hello.Cluster != ours {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%s belongs to cluster %s, not %.16s", p.name, ours, hello.Cluster)
	}
	if err := level.Admit(p.config.Level(), hello.Level); err != nil {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
	}
	if err := wire.Accept(c, wire.Welcome{Host: p.config.HostID}); err != nil {
		return err
	}
	return p.Serve(c)
}

// need returns the right that a service asks of its caller. A service that is not listed is closed to users.
func need(h wire.Hello) auth.Need {
	switch h.Service {
	case wire.Publish, wire.MonitorPublisher, wire.Results:
		return auth.Publish
	case wire.Subscribe, wire.MonitorSubscriber, wire.Work:
		return auth.Subscribe
	case wire.Dead:
		if h.Action == wire.List {
			return auth.Subscribe
		}
		return auth.Admin
	case wire.Last:
		if h.Action == wire.Forget {
			return auth.Publish
		}
		return auth.Subscribe
	case wire.Export, wire.Import:
		return auth.Admin
	case wire.Name:
		switch h.Action {
		case "":
			return auth.Subscribe
		case wire.List:
			return auth.Observe
		}
		return auth.Admin
	case wire.KPIs:
		return auth.Observe
	default: // Mesh, Measure, Claim, Handover and Unfinished
		return auth.Host
	}
}

// Authorize checks that the caller may have the service for the queue of this name. If not, it
// answers the Hello with the refusal, and returns that for the log. The connection ends if the right is lost.
func Authorize(c *zmtp.Conn, hello wire.Hello, queue string) error {
	err := server.Require(c, need(hello), queue)
	if err == nil {
		return nil
	}
	_ = wire.Refuse(c, bsonproto.ReasonRefused, "%v", err) // The refusal matters more than a failure to deliver it.
	return fmt.Errorf("refused the service %s: %w", hello.Service, err)
}
