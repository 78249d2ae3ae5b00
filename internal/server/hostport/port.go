package hostport

import (
	"context"
	"log/slog"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Config describes a roqd's own port.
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

// Listen binds the port. The parts of a roqd say what they handle, and then its owner calls Start.
func Listen(config Config) (_ *Port, err error) {
	m := &Port{
		hostID: config.HostID, cluster: config.Cluster, level: config.Level, limits: config.Server.Limits(), dialer: config.Server.Dialer(), log: config.Log,
		topics: map[Topic]func([]byte) error{}, links: map[string]*link{},
	}
	m.port, err = config.Server.Listen(address.Join(config.Listen, config.Port), server.Service{
		Name: "host", Peers: []zmtp.SocketType{zmtp.Dealer}, Need: auth.Login, Serve: m.dispatch, Role: server.HostPort,
		Busy: bsonproto.Marshal(bsonproto.Failf(bsonproto.ReasonBusy, "too busy: the host is at its connection limit").Reply()),
	})
	if err != nil {
		return nil, err
	}
	m.name, m.local = address.HostName(config.Advertise, m.port.Port()), address.Join(config.Listen, m.port.Port())
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m, nil
}

// Name returns the name by which others reach this port.
func (m *Port) Name() string { return m.name }

// Ask opens a service on a host for the sake of its answer, and hangs up.
func (m *Port) Ask(ctx context.Context, host string, hello wire.Hello) (wire.Welcome, error) {
	if host == m.name {
		host = m.local // The advertised address may work only from outside.
	}
	c, welcome, err := wire.Open(ctx, m.dialer, host, hello)
	if err == nil {
		c.Close()
	}
	return welcome, err
}

// Handle hands the messages of a topic to receive, which must not keep the bytes.
func (m *Port) Handle(topic Topic, receive func([]byte) error) { m.topics[topic] = receive }

// HandleClients hands serve every connection that is not from another host.
func (m *Port) HandleClients(serve func(context.Context, *zmtp.Conn, wire.Hello) error) {
	m.clients = serve
}

// Start begins to accept connections.
func (m *Port) Start() { m.port.Start() }

func (m *Port) dispatch(ctx context.Context, c *zmtp.Conn) error {
	c.SetReadDeadline(time.Now().Add(zmtp.HandshakeTimeout))
	request, err := c.ReceiveRequest(m.limits.Request, func(err error) []byte {
		return bsonproto.Marshal(bsonproto.Failf(bsonproto.ReasonInvalid, "%v", err).Reply())
	})
	if err != nil {
		return err
	}
	c.SetReadDeadline(time.Time{})
	hello, err := wire.ParseHello(request.Body[0])
	switch {
	case err != nil && hello.Service != "":
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%s cannot serve this client: %v", m.name, err)
	case err != nil:
		return wire.Refuse(c, bsonproto.ReasonInvalid, "this port is for RoQ's Go client and other hosts: %v", err)
	case hello.Service == wire.Mesh:
		return m.serveHost(c, hello)
	case m.clients == nil:
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "%s runs no queues", m.name)
	}
	return m.clients(ctx, c, hello)
}
