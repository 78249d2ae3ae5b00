package gcm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/replica"
)

// scrubEvery is how often the log is verified. The reads need no pacing, since the log holds about 2 MiB.
const scrubEvery = time.Minute

// canRepair reports whether every member runs a version that can send another the entries that it has lost.
func (g *GCM) canRepair() bool { return g.config.Dir.Level() > level.First }

// scrub verifies the member's log now and then, so that damage is repaired before a restart needs those entries.
func (g *GCM) scrub(ctx context.Context, group *replica.Replica) {
	clock.Every(ctx, scrubEvery, func() {
		if !g.canRepair() {
			return
		}
		found, err := group.Verify(ctx, func(int64) error { return ctx.Err() })
		if found.Damage != "" {
			g.config.Log.Warn("this GCM's log is damaged, and awaits repair or its next trim", "cause", found.Damage)
		} else if err != nil && ctx.Err() == nil && !errors.Is(err, fs.ErrClosed) {
			g.config.Log.Error("cannot read this GCM's log to verify it", "cause", err)
		}
	})
}

func (g *GCM) recordRepair(what string) {
	text := fmt.Sprintf("repaired the GCM on %s, which %s", g.config.Mesh.Name(), what)
	g.recordEvents([]bsonproto.Event{{Time: g.config.Clock.Now(), Kind: bsonproto.EventHost, Text: text}})
}
