package gcm

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/version"
)

func (g *GCM) lookUpText(_ context.Context, r request) (any, error) {
	if r.document != nil {
		return nil, invalid(`command %d is text only: send "%[1]d,QNAME"`, r.cmd)
	}
	monitor, err := plainMonitor(g.current(), r.queue)
	if err != nil {
		return nil, err
	}
	return monitor + "," + monitor, nil
}

func (g *GCM) lookUp(_ context.Context, r bsonproto.QueueRequest) (any, error) {
	s, err := g.atLeast(r.MinRevision)
	if err != nil {
		return nil, err
	}
	monitor, err := plainMonitor(s, r.Queue)
	return bsonproto.LookupReply{Monitor: monitor, StatMonitor: monitor}, err
}

// plainMonitor returns the first port of a queue's Monitor, which also takes and broadcasts the KPIs.
func plainMonitor(s *cluster.State, name string) (string, error) {
	q, err := state.RunningQueue(s, name)
	switch {
	case err != nil:
		return "", err
	case q.NoPlainPorts:
		return "", conflict("the queue %s was created without plain ports: use the Go client or roqctl", name)
	case !q.Monitor.Started:
		return "", unavailable("the queue %s is still starting on %s: ask again", name, s.HostName(q.Monitor.Host))
	}
	return "tcp://" + s.Describe(q).Monitor, nil
}

func (g *GCM) describe(context.Context, bsonproto.Header) (any, error) {
	return bsonproto.DescribeReply{Version: version.String(), Level: level.Current, Run: g.runID, AdminPort: g.config.AdminPort, TopologyPort: g.config.TopologyPort}, nil
}

func (g *GCM) describeQueue(_ context.Context, r bsonproto.QueueRequest) (any, error) {
	if _, err := g.atLeast(r.MinRevision); err != nil {
		return nil, err
	}
	v := g.view()
	q, err := state.Queue(v.State, r.Queue)
	if err != nil {
		return nil, err
	}
	return bsonproto.QueueReply{Reply: bsonproto.Success(), Queue: v.Describe(q)}, nil
}

// atLeast returns the state, unless the caller has seen a newer one.
func (g *GCM) atLeast(revision int64) (*cluster.State, error) {
	s := g.current()
	if s.Revision < revision {
		return nil, unavailable("this GCM is at revision %d, and the caller has seen %d: ask again", s.Revision, revision)
	}
	return s, nil
}
