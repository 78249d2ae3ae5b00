package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/level"
)

// sweepInterval is how often the controller does the work that is not urgent.
const sweepInterval = 5 * time.Second

// runController commits the changes that the hosts' reports call for, while this GCM leads. Reports that arrive
// during one commit share the next. After a failed commit it decides again at each silenceStep.
func (g *GCM) runController(ctx context.Context) {
	sweeps, steps := time.NewTicker(sweepInterval), time.NewTicker(silenceStep)
	defer sweeps.Stop()
	defer steps.Stop()
	for failing := false; ; {
		sweep := false
		select {
		case <-g.needsDecision:
		case <-steps.C:
			if !g.countSilence() && !failing {
				continue
			}
		case <-sweeps.C:
			sweep = true
		case <-ctx.Done():
			return
		}
		leadership := g.status().leadership
		if leadership == 0 {
			continue
		}
		var err error
		v := g.view()
		v.Stats = g.keyedStats(v)
		if changes := planner.Decide(v, sweep); len(changes) > 0 {
			_, err = g.commitAsLeader(ctx, leadership, state.Change{Batch: changes})
		}
		if err != nil && !failing && ctx.Err() == nil && g.status().leadership == leadership {
			g.config.Log.Error("cannot record what the hosts report; will keep trying", "cause", err)
		}
		failing = err != nil
	}
}

// raiseLevel raises the cluster to this version's level once no host holds it back. It returns when the cluster
// has that level, or ctx ends.
func (g *GCM) raiseLevel(ctx context.Context) {
	for g.current().Level < level.Current && clock.Sleep(ctx, retryInterval) == nil {
		leadership := g.status().leadership
		if leadership == 0 {
			continue
		}
		v := g.view()
		if len(v.HoldingBack(g.memberLevels(ctx))) > 0 {
			continue
		}
		if _, err := g.commitAsLeader(ctx, leadership, v.RaiseLevel()); err != nil && ctx.Err() == nil {
			g.config.Log.Warn("cannot raise the cluster's level; will keep trying", "cause", err)
		}
	}
}
