package datadir

import (
	"context"
	"log/slog"
	"time"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	spareFile = "spare"
	// spareShare is the inverse of the most that the spare file takes of its disk.
	spareShare  = 8
	refillEvery = 250 * time.Millisecond
)

// Spare returns the room that is kept for writing when another program has filled the disk.
func (d *Dir) Spare() *commitlog.Spare { return d.spare }

// KeepSpare makes the spare file, and refills it after use, until ctx ends.
func (d *Dir) KeepSpare(ctx context.Context, logger *slog.Logger) {
	ticker := time.NewTicker(refillEvery)
	defer ticker.Stop()
	total, _, err := d.fs.Usage(d.path)
	for err == nil && ctx.Err() == nil {
		err = d.spare.Refill(total / spareShare)
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	if err != nil {
		logger.Error("cannot keep spare room for a full disk", "cause", err)
		<-ctx.Done()
	}
}
