package gcm

import (
	"context"
	"strings"

	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/level"
)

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

// requireLevel refuses what needs a level that the cluster lacks, since an older host would drop or misread it.
func (g *GCM) requireLevel(ctx context.Context, needed int) error {
	if needed <= level.Of(g.current().Level) {
		return nil
	}
	names := g.view().HoldingBack(g.memberLevels(ctx))
	if len(names) > 0 {
		return conflict("this needs level %d, and these hosts hold the cluster at level %d: %s; upgrade and start them, or remove them",
			needed, level.Of(g.current().Level), strings.Join(names, ", "))
	}
	if !g.await(ctx, electionTimeout, func() bool { return g.current().Level >= needed }) {
		return unavailable("this needs level %d, which the cluster is about to reach: ask again", needed)
	}
	return nil
}
