package datadir

import (
	"context"
	"time"

	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/storage/vfs"
)

const (
	spareFile = "spare"
	// The spare file takes at most its disk's size divided by spareDivisor.
	spareDivisor = 8
	refillEvery  = 250 * time.Millisecond
)

// Spare returns the room that is kept for writing when another program has filled the disk.
func (d *Dir) Spare() *vfs.Spare { return d.spare }

// KeepSpare makes the spare file, and refills it after use, until ctx ends or the disk fails.
func (d *Dir) KeepSpare(ctx context.Context) error {
	total, _, err := d.fs.Usage(d.path)
	for err == nil {
		err = d.spare.Refill(total / spareDivisor)
		if clock.Sleep(ctx, refillEvery) != nil {
			break
		}
	}
	return err
}
