package gcm

import (
	"context"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/security/auth"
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
	v := g.view()
	reply := bsonproto.StatsReply{Reply: bsonproto.Success()}
	if r.Queue != "" {
		q, err := state.RunningQueue(v.State, r.Queue)
		if err != nil {
			return nil, err
		}
		reply.Queues = append(reply.Queues, g.figuresOf(v, q))
		return reply, nil
	}
	for _, q := range queuesByName(v.State) {
		if q.Running && caller.May(auth.Observe, q.Name) {
			reply.Queues = append(reply.Queues, g.figuresOf(v, q))
		}
	}
	return reply, nil
}

// figuresOf leaves out the last report of an Exchange that is no longer there to make another.
func (g *GCM) figuresOf(v planner.View, q *cluster.Queue) bsonproto.QueueStats {
	var reported []bsonproto.ExchangeStats
	g.mu.Lock()
	if host := g.sessions[q.Monitor.Host]; host != nil {
		reported = host.figures[runOf(q)].Exchanges
	}
	g.mu.Unlock()
	var shares []bsonproto.ExchangeStats
	for _, x := range v.Observe(q).Exchanges {
		share := bsonproto.ExchangeStats{ID: x.ID, Host: x.Host, Unknown: true}
		i := slices.IndexFunc(reported, func(s bsonproto.ExchangeStats) bool { return s.ID == x.ID })
		if i >= 0 && x.Health != bsonproto.HealthUnavailable && x.Health != bsonproto.HealthUnknown {
			share = reported[i]
		}
		shares = append(shares, share)
	}
	return cluster.SumStats(q.Name, shares)
}
