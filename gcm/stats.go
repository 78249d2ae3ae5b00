package gcm

import (
	"context"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/security/auth"
)

// monitorRun identifies one run of a Monitor, so that a restarted or recreated queue does not show its old statistics.
type monitorRun struct {
	queue, queueID string
	epoch          int64
}

func runOf(q *cluster.Queue) monitorRun { return monitorRun{q.Name, q.ID, q.Monitor.Epoch} }

// keepStats stores the statistics of the Monitors that this host should run, and drops all others.
func (s *session) keepStats(desired *cluster.State, beat cluster.Heartbeat) {
	isHere := func(q *cluster.Queue) bool { return q != nil && q.Running && q.Monitor.Host == s.host }
	for before, after := range desired.Queues.ChangesSince(s.statsFor) {
		if before != nil && (!isHere(after) || runOf(after) != runOf(before)) {
			delete(s.stats, runOf(before))
		}
	}
	s.statsFor = desired.Queues
	for _, stats := range beat.Stats {
		if q := desired.Queues.Get(stats.Name); isHere(q) {
			s.stats[runOf(q)] = stats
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
		reply.Queues = append(reply.Queues, g.statsOf(v, q, caller))
		return reply, nil
	}
	for _, q := range v.State.Queues.Sorted() {
		if q.Running && caller.May(auth.Observe, q.Name) {
			reply.Queues = append(reply.Queues, g.statsOf(v, q, caller))
		}
	}
	return reply, nil
}

// reportedStats returns what a queue's Monitor last reported. The caller must not change it.
func (g *GCM) reportedStats(q *cluster.Queue) []bsonproto.ExchangeStats {
	g.mu.Lock()
	defer g.mu.Unlock()
	if host := g.sessions[q.Monitor.Host]; host != nil {
		return host.stats[runOf(q)].Exchanges
	}
	return nil
}

func (g *GCM) keyedStats(v planner.View) map[string][]bsonproto.ExchangeStats {
	all := map[string][]bsonproto.ExchangeStats{}
	for _, name := range v.KeysToMove() {
		all[name] = g.reportedStats(v.State.Queues.Get(name))
	}
	return all
}

// maySeeKeys reports whether a caller may be told a key's text, which is a part of the queue's messages.
func maySeeKeys(caller *auth.Caller, queue string) bool { return caller.May(auth.Subscribe, queue) }

func withoutKeyText(load bsonproto.KeyLoad) *bsonproto.KeyLoad {
	if load.Hottest != nil {
		load.Hottest = &bsonproto.HotKey{Point: load.Hottest.Point, Share: load.Hottest.Share}
	}
	return &load
}

// statsOf returns a queue's statistics. Those of an Exchange that is unavailable are unknown, whatever it last reported.
func (g *GCM) statsOf(v planner.View, q *cluster.Queue, caller *auth.Caller) bsonproto.QueueStats {
	reported := g.reportedStats(q)
	var shares []bsonproto.ExchangeStats
	for _, x := range v.DescribeByReports(q).Exchanges {
		share := bsonproto.ExchangeStats{ID: x.ID, Host: x.Host, Unknown: true}
		i := slices.IndexFunc(reported, func(s bsonproto.ExchangeStats) bool { return s.ID == x.ID })
		if i >= 0 && x.Health != bsonproto.HealthUnavailable && x.Health != bsonproto.HealthUnknown {
			share = reported[i]
		}
		if share.Keys != nil && !maySeeKeys(caller, q.Name) {
			share.Keys = withoutKeyText(*share.Keys)
		}
		shares = append(shares, share)
	}
	stats := cluster.SumStats(q.Name, shares)
	stats.Named = cluster.SumNamed(q.Subscribers, shares)
	return stats
}
