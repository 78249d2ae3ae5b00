package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/level"
)

// healthInterval is how often the queues' health is checked. A change that two checks in a row find is an event.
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
	if clock.Sleep(ctx, healthInterval) != nil {
		return
	}
	var history planner.HealthHistory
	changed, checks := g.nextChange(), 0
	clock.Every(ctx, healthInterval, func() {
		select {
		case <-changed:
			changed, checks = g.nextChange(), 0
		default:
		}
		if checks < 2 && g.current().Cluster != "" { // A third check of the same view could find nothing new.
			checks++
			g.recordEvents(history.Observe(g.view()))
		}
	})
}
