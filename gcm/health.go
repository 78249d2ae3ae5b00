package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/protocol/level"
)

// healthInterval is how often the queues' health is looked at. A change that is seen twice is an event.
const healthInterval = time.Second

func (g *GCM) clusterStatus(ctx context.Context, _ bsonproto.Header) (any, error) {
	levels, v := g.memberLevels(ctx), g.view()
	return bsonproto.ClusterStatusReply{Reply: bsonproto.Success(), Status: bsonproto.ClusterStatus{
		ID: v.State.Cluster, Level: level.Of(v.State.Level), HeldBackBy: v.HoldingBack(levels),
		Majority: !v.NoMajority, GCMs: g.describeGCMs(levels), Hosts: v.Hosts(), Queues: v.Healths(),
	}}, nil
}

// watchHealth records changes of health until ctx ends. Each GCM does so for itself, since one without
// a majority could store nothing.
func (g *GCM) watchHealth(ctx context.Context) {
	ticker := time.NewTicker(healthInterval)
	defer ticker.Stop()
	var history planner.HealthHistory
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if v := g.view(); v.State.Cluster != "" {
			g.record(history.Look(v))
		}
	}
}
