package hostmgr

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/roq-go/roq/internal/clock"
)

const (
	// scrubBytesPerSecond paces the reading, and each step counts as scrubStepBytes at least.
	scrubBytesPerSecond = 8 << 20
	scrubStepBytes      = 64 << 10
	// After a pass, the scrub pauses scrubPauseFactor times as long as that took, and at least minScrubPause.
	scrubPauseFactor = 10
	minScrubPause    = 30 * time.Second
	// firstScrubDelay keeps the scrub from competing with a host's start for the disk.
	firstScrubDelay = 5 * time.Second
)

// replicas returns the components that are running replicas.
func (h *Host) replicas() (all []*component) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.components {
		if c.member != 0 && c.exchange != nil && !c.hasEnded() {
			all = append(all, c)
		}
	}
	return all
}

// scrub reads every replica in turn, so that damage is repaired while another still has the data.
func (h *Host) scrub(ctx context.Context) {
	pace := func(bytes int64) error {
		return clock.Sleep(ctx, time.Duration(max(bytes, scrubStepBytes))*time.Second/scrubBytesPerSecond)
	}
	for pause := firstScrubDelay; clock.Sleep(ctx, pause) == nil; {
		if !h.canRepair() {
			continue
		}
		began := time.Now()
		for _, c := range h.replicas() {
			_, err := c.exchange.Verify(ctx, pace) // The replica itself reports and repairs damage.
			if err != nil && ctx.Err() == nil && !errors.Is(err, fs.ErrClosed) {
				h.config.Logger.Error("cannot read a replica to verify it", "queue", c.queue, "cause", err)
			}
		}
		pause = max(scrubPauseFactor*time.Since(began), minScrubPause)
	}
}
