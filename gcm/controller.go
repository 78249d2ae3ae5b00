package gcm

import (
	"context"
	"time"

	"github.com/roq-go/roq/gcm/internal/control"
)

// control commits what the hosts' reports call for. Those that arrive during one write share the
// next. A failed write needs no retry of its own, since hosts repeat what the state does not show.
func (g *GCM) control(ctx context.Context) {
	sweeps := time.NewTicker(g.timing.sweep)
	defer sweeps.Stop()
	for failing := false; ; {
		sweep := false
		select {
		case <-g.reported:
		case <-sweeps.C:
			sweep = true
		case <-ctx.Done():
			return
		}
		for _, change := range control.Decide(g.view(), sweep) {
			_, err := g.commit(ctx, change)
			if err != nil && !failing && ctx.Err() == nil {
				g.config.Log.Error("cannot record what the hosts report; will keep trying", "cause", err)
			}
			failing = err != nil
		}
	}
}
