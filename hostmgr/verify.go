package hostmgr

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// verification is one complete reading of a replica, which the GCM has asked for.
type verification struct {
	revision int64
	done     chan struct{}
	// findings may be read once done is closed. They are nil if the replica ended meanwhile.
	findings *cluster.Findings
}

// unpaced returns a pacing function that lets an operator's request read as fast as the disk can, until ctx ends.
func unpaced(ctx context.Context) func(int64) error {
	return func(int64) error { return ctx.Err() }
}

// reconcileVerification starts the verification that the State asks for. Once that is done it returns the
// findings, until the State has them.
func (h *Host) reconcileVerification(a assignment, c *component) *cluster.Findings {
	if a.replica.Verify == 0 || a.replica.Verified() != nil || c.salvaging && c.failure() == nil {
		return nil
	}
	if c.mayRetry() { // The replica is about to be opened again.
		return describeFindings(a.replica.Verify, replica.Findings{Stalled: true}, c.failure())
	}
	if v := c.verification; v != nil && v.revision == a.replica.Verify {
		if !isClosed(v.done) {
			return nil
		}
		if v.findings != nil || !c.hasEnded() {
			return v.findings
		}
	}
	c.stopVerification()
	ctx, stop := context.WithCancel(context.Background())
	v := &verification{revision: a.replica.Verify, done: make(chan struct{})}
	c.verification, c.stopVerification = v, stop
	dir := h.disk.replicaPath(a.queue.ID, a.replica.Member)
	h.running.Go(func() {
		defer c.notify()
		defer close(v.done)
		if f, err := c.verify(ctx, h.config.Dir.FS(), dir); !errors.Is(err, fs.ErrClosed) {
			v.findings = describeFindings(v.revision, f, err)
		}
	})
	return nil
}

func (c *component) verify(ctx context.Context, fsys vfs.FS, dir string) (replica.Findings, error) {
	if c.exchange != nil && !c.hasEnded() {
		return c.exchange.Verify(ctx, unpaced(ctx))
	}
	f, err := replica.Inspect(dir, commitlog.Options{FS: fsys}, unpaced(ctx))
	f.Stalled = true
	return f, cmp.Or(c.failure(), err)
}

func describeFindings(revision int64, f replica.Findings, err error) *cluster.Findings {
	if err != nil {
		f.Damage = cmp.Or(f.Damage, err.Error())
	}
	return &cluster.Findings{
		Revision: revision, Term: int64(f.Last.Term), Index: int64(f.Last.Index),
		VerifiedLog: bsonproto.VerifiedLog{End: f.Last.Offset, Unreadable: f.Unreadable}, OpenEnded: f.OpenEnded,
		Damage: strings.ToValidUTF8(f.Damage[:min(len(f.Damage), cluster.MaxDamageText)], "?"), Repaired: f.Repaired, Stalled: f.Stalled,
	}
}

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
	for _, q := range h.queues {
		for _, c := range q.components {
			if c.member != 0 && c.exchange != nil && !c.hasEnded() {
				all = append(all, c)
			}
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
