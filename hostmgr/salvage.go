package hostmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// verification is one complete reading of a replica, which the GCM has asked for.
type verification struct {
	revision int64
	stop     context.CancelFunc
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
		select {
		case <-v.done:
			if v.findings != nil || !c.hasEnded() {
				return v.findings
			}
		default:
			return nil
		}
	}
	c.stopVerification()
	ctx, stop := context.WithCancel(context.Background())
	v := &verification{revision: a.replica.Verify, stop: stop, done: make(chan struct{})}
	c.verification = v
	dir := h.disk.replicaPath(a.queue.ID, a.replica.Member)
	h.running.Go(func() {
		defer h.reconcileNeeded.Notify()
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

func (c *component) stopVerification() {
	if c.verification != nil {
		c.verification.stop()
	}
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

// startSalvage starts turning another member's directory into this replica's, as the work of c. It reports false
// if that has been done already.
func (h *Host) startSalvage(c *component, a assignment, config replica.Config) (bool, error) {
	if done, err := replica.IsSalvaged(config); done || err != nil {
		return false, err
	}
	if err := h.disk.adoptReplicaDir(a.queue.ID, a.replica); err != nil {
		return false, err
	}
	ctx, stop := context.WithCancel(context.Background())
	c.salvaging, c.stop = true, stop
	h.running.Go(func() {
		err := exchange.Salvage(config, unpaced(ctx))
		if ctx.Err() != nil {
			err = nil
		} else if err != nil {
			err = fmt.Errorf("cannot salvage the replica: %w", err)
		}
		h.exchangeEnded(c, err)
	})
	return true, nil
}
