package hostport

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/factory"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// This file serves REQ sockets, which are those of the original Java RoQ's LogicalQFactory.

// factoryCommands has the name in the log of each command, and the right that the admin port asks for its like.
var factoryCommands = map[bsonproto.Command]struct {
	name string
	need auth.Need
}{
	factory.CmdCreate:         {"create queue", auth.Admin},
	factory.CmdRemove:         {"remove queue", auth.Admin},
	factory.CmdAddExchange:    {"add exchange", auth.Admin},
	factory.CmdCountExchanges: {"count exchanges", auth.Observe},
}

// HandleFactory hands answer each well-formed request of a LogicalQFactory whose caller has the right to make it.
func (p *Port) HandleFactory(answer func(context.Context, factory.Request) ([][]byte, error)) {
	p.answerFactory = answer
}

// serveFactory sets no deadline, since the class connects to every host long before it has a request.
func (p *Port) serveFactory(ctx context.Context, c *zmtp.Conn) error {
	for {
		r, err := c.ReceiveRequest(p.config.Server.Limits().Request, func(error) []byte { return []byte(factory.Failed) })
		if err != nil {
			return err
		}
		if err := p.replyToFactory(ctx, c, r); err != nil {
			return err
		}
	}
}

// replyToFactory logs every failure, since the reply has no room for a cause. It logs changes too, because the GCM
// takes them for the host's own.
func (p *Port) replyToFactory(ctx context.Context, c *zmtp.Conn, r zmtp.Request) error {
	defer server.DelayCutOff(c)()
	asked, caller := factory.Parse(factory.HostPort, r.Body), server.Caller(c)
	log := p.config.Log.With("user", caller.Name(), "command", factoryCommands[asked.Cmd].name, "target", fmt.Sprintf("%.140s", asked.Queue))
	reply, err := p.carryOut(ctx, caller, asked)
	switch {
	case errors.Is(err, bsonproto.ErrRefused):
		log.Warn("refused a command", "cause", err)
	case bsonproto.ReasonOf(err) == bsonproto.ReasonPending:
		log.Info(auth.ChangeLogged, "outcome", "pending", "cause", err)
	case err != nil:
		log.Info("an admin command failed", "outcome", "failed", "cause", err)
	case asked.Queue != "":
		log.Info(auth.ChangeLogged, "outcome", "done")
	}
	if err != nil {
		reply = asked.Failure()
	}
	return r.Reply(reply...)
}

func (p *Port) carryOut(ctx context.Context, caller *auth.Caller, r factory.Request) ([][]byte, error) {
	if r.Err != nil {
		return nil, r.Err
	}
	if err := caller.Check(factoryCommands[r.Cmd].need, cmp.Or(r.Queue, auth.WholeCluster)); err != nil {
		return nil, err
	}
	if p.answerFactory == nil {
		return nil, bsonproto.Failf(bsonproto.ReasonUnavailable, "%s runs no queues", p.name)
	}
	return p.answerFactory(ctx, r)
}

func busyForFactory(peer zmtp.SocketType, request [][]byte) [][]byte {
	if peer != zmtp.Req {
		return nil
	}
	return factory.Parse(factory.HostPort, request).Failure()
}
