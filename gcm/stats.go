package gcm

import (
	"context"
	"maps"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/auth"
	"github.com/roq-go/roq/internal/cluster"
)

// monitorRun keys figures, so that a restarted or recreated queue does not show its old ones.
type monitorRun struct {
	queue, queueID string
	epoch          int64
}

func runOf(q *cluster.Queue) monitorRun { return monitorRun{q.Name, q.ID, q.Monitor.Epoch} }

// keepFigures holds on to the figures of the Monitors that this host should run, and no others.
func (s *session) keepFigures(desired *cluster.State, beat cluster.Heartbeat) {
	isHere := func(q *cluster.Queue) bool { return q != nil && q.Running && q.Monitor.Host == s.host }
	if beat.Applied != s.observed.Applied {
		maps.DeleteFunc(s.figures, func(run monitorRun, _ bsonproto.QueueStats) bool {
			q := desired.Queues[run.queue]
			return !isHere(q) || runOf(q) != run
		})
	}
	for _, stats := range beat.Stats {
		if q := desired.Queues[stats.Name]; isHere(q) {
			s.figures[runOf(q)] = stats
		}
	}
}

func (g *GCM) stats(_ context.Context, caller *auth.Caller, r bsonproto.QueueRequest) (any, error) {
	s := g.current()
	reply := bsonproto.StatsReply{Reply: bsonproto.Success()}
	if r.Queue != "" {
		q, err := state.RunningQueue(s, r.Queue)
		if err != nil {
			return nil, err
		}
		reply.Queues = append(reply.Queues, g.figuresOf(s, q))
		return reply, nil
	}
	for _, q := range queuesByName(s) {
		if q.Running && caller.May(auth.Observe, q.Name) {
			reply.Queues = append(reply.Queues, g.figuresOf(s, q))
		}
	}
	return reply, nil
}

func (g *GCM) figuresOf(s *cluster.State, q *cluster.Queue) bsonproto.QueueStats {
	g.mu.Lock()
	defer g.mu.Unlock()
	if host := g.sessions[q.Monitor.Host]; host != nil {
		if stats, ok := host.figures[runOf(q)]; ok {
			return stats
		}
	}
	zero := bsonproto.QueueStats{Name: q.Name}
	for _, p := range q.Exchanges {
		zero.Exchanges = append(zero.Exchanges, bsonproto.ExchangeStats{ID: p.ID, Host: s.HostName(p.Host)})
	}
	return zero
}
