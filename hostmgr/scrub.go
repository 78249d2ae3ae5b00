package hostmgr

import (
	"context"
	"errors"
	"io/fs"
	"time"
)

const (
	// scrubBytesPerSecond paces the reading, and each step counts as scrubStepBytes at least.
	scrubBytesPerSecond = 8 << 20
	scrubStepBytes      = 64 << 10
	// After a pass the scrub rests scrubRest times as long, and leastScrubRest at least.
	scrubRest      = 10
	leastScrubRest = 30 * time.Second
	// firstScrub leaves the disk to a host's start.
	firstScrub = 5 * time.Second
)

// replicas returns the parts that are running replicas.
func (h *Host) replicas() (all []*part) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.parts {
		if p.member != 0 && p.exchange != nil && !p.hasEnded() {
			all = append(all, p)
		}
	}
	return all
}

// scrub reads every replica in turn, so that damage is repaired while another still has the data.
func (h *Host) scrub(ctx context.Context) {
	pace := func(bytes int64) error {
		return sleep(ctx, time.Duration(max(bytes, scrubStepBytes))*time.Second/scrubBytesPerSecond)
	}
	for rest := firstScrub; sleep(ctx, rest) == nil; {
		if !h.repairs() {
			continue
		}
		began := time.Now()
		for _, p := range h.replicas() {
			_, err := p.exchange.Verify(ctx, pace) // the replica itself tells of damage
			if err != nil && ctx.Err() == nil && !errors.Is(err, fs.ErrClosed) {
				h.config.Log.Error("cannot read a replica to verify it", "queue", p.queue, "cause", err)
			}
		}
		rest = max(scrubRest*time.Since(began), leastScrubRest)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
