package gcm

import (
	"context"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/level"
)

// raiseLevel returns when the cluster has this version's level, or ctx ends.
func (g *GCM) raiseLevel(ctx context.Context) {
	ticker := time.NewTicker(tendInterval)
	defer ticker.Stop()
	for g.current().Level < level.Current {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		lease := g.standing().leading
		if lease == 0 {
			continue
		}
		v := g.view()
		if len(v.HoldingBack(g.memberLevels(ctx))) > 0 {
			continue
		}
		if _, err := g.commitUnder(ctx, lease, v.RaiseLevel()); err != nil && ctx.Err() == nil {
			g.config.Log.Warn("cannot raise the cluster's level; will keep trying", "cause", err)
		}
	}
}

// requireLevel is the gate in front of all that an older host would drop or misread.
func (g *GCM) requireLevel(ctx context.Context, needed int) error {
	if needed <= level.Of(g.current().Level) {
		return nil
	}
	names := g.view().HoldingBack(g.memberLevels(ctx))
	if len(names) == 0 && g.awaitCondition(ctx, time.Now().Add(g.timing.election), func() bool { return g.current().Level >= needed }) {
		return nil
	}
	if len(names) == 0 {
		return unavailable("this needs level %d, which the cluster is about to reach: ask again", needed)
	}
	return bsonproto.Failf(bsonproto.ReasonConflict,
		"this needs level %d, and these hosts hold the cluster at level %d: %s; upgrade and start them, or remove them",
		needed, level.Of(g.current().Level), strings.Join(names, ", "))
}
