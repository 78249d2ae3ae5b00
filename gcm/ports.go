package gcm

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/factory"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
	"github.com/roq-go/roq/internal/version"
)

func (g *GCM) listen() error {
	busy := refusal(bsonproto.Failf(bsonproto.ReasonBusy, "too busy: the GCM is at its connection limit, so ask again shortly"))
	for _, p := range []struct {
		number  *int
		service server.Service
	}{
		{&g.config.LookupPort, server.Service{Name: "lookup", Peers: zmtp.Requesters, Need: auth.Login, Serve: g.serve(lookupPort), Busy: busy, BusyFor: busyForFactory}},
		{&g.config.AdminPort, server.Service{Name: "admin", Peers: zmtp.Requesters, Need: auth.Login, Serve: g.serve(adminPort), Busy: busy}},
		{&g.config.TopologyPort, server.Service{Name: "topology", Peers: zmtp.Subscribers, Need: auth.Observe, Queue: auth.WholeCluster, Serve: g.serveTopology}},
	} {
		l, err := g.config.Server.Listen(address.Join(g.config.Listen, *p.number), p.service)
		if err != nil {
			return err
		}
		*p.number, g.listeners = l.Port(), append(g.listeners, l)
	}
	return nil
}

// serve returns the function that answers one connection's requests. On the lookup port, a host's
// request to register turns the connection into that host's session.
func (g *GCM) serve(on port) func(context.Context, *zmtp.Conn) error {
	return func(ctx context.Context, c *zmtp.Conn) error {
		for {
			r, err := c.ReceiveRequest(g.config.Server.Limits().Request, refusal)
			if err != nil {
				return err
			}
			if register, ok := g.parseRegister(on, c, r); ok {
				return g.serveHost(ctx, c, r, register)
			}
			if err := g.reply(ctx, on, c, r); err != nil {
				return err
			}
		}
	}
}

// parseRegister reports whether r opens a host's session. If it tries to and may not, [GCM.answer] says why.
func (g *GCM) parseRegister(on port, c *zmtp.Conn, r zmtp.Request) (register cluster.Register, ok bool) {
	ok = on == lookupPort && c.Peer() == zmtp.Dealer && len(r.Body) == 1 &&
		bsonproto.Unmarshal(r.Body[0], &register) == nil && register.Cmd == cluster.CmdRegister &&
		g.commands[register.Cmd].check(request{caller: server.Caller(c), document: r.Body[0]}) == nil
	return register, ok
}

func refuseRegister(_ context.Context, r request) (any, error) {
	return nil, invalid("command %d opens a host's session, and needs a well-formed document from a DEALER", r.cmd)
}

// reply answers one request, and delays a shutdown until it has.
func (g *GCM) reply(ctx context.Context, on port, c *zmtp.Conn, r zmtp.Request) error {
	defer server.DelayCutOff(c)() // The request may be the one that replaces its caller's own secret.
	g.addInFlight(+1)
	defer g.addInFlight(-1)
	if asked := factory.Parse(factory.LookupPort, r.Body); on == lookupPort && asked.Cmd != 0 {
		return r.Reply(g.answerFactory(ctx, server.Caller(c), asked)...)
	}
	body, err := r.Single()
	if err != nil {
		return r.Reply(refusal(err))
	}
	return r.Reply(g.answer(ctx, on, server.Caller(c), body))
}

func (g *GCM) addInFlight(delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inFlight += delta
	if g.member.stopping {
		g.changed.Broadcast()
	}
}

func (g *GCM) describe(context.Context, bsonproto.Header) (any, error) {
	return bsonproto.DescribeReply{Version: version.String(), Level: level.Current, Run: g.runID, AdminPort: g.config.AdminPort, TopologyPort: g.config.TopologyPort}, nil
}
