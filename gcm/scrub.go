package gcm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/replica"
)

// scrubEvery needs no pacing, since the log holds 2 MiB or so.
const scrubEvery = time.Minute

// repairs reports whether every member can answer one that asks for what it has lost.
func (g *GCM) repairs() bool { return g.config.Dir.Level() > level.First }

// scrub reads the member's files now and then, so that damage is repaired before a start needs them.
func (g *GCM) scrub(ctx context.Context, group *replica.Group) {
	ticker := time.NewTicker(scrubEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if g.repairs() {
			found, err := group.Verify(ctx, func(int64) error { return ctx.Err() })
			if found.Damage != "" {
				g.config.Log.Warn("this GCM's log is damaged, and awaits repair or its next trim", "cause", found.Damage)
			} else if err != nil && ctx.Err() == nil && !errors.Is(err, fs.ErrClosed) {
				g.config.Log.Error("cannot read this GCM's log to verify it", "cause", err)
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

func (g *GCM) recordRepair(what string) {
	text := fmt.Sprintf("repaired the GCM on %s, which %s", g.config.Mesh.Name(), what)
	g.record([]bsonproto.Event{{Time: time.Now(), Kind: bsonproto.EventHost, Text: text}})
}
