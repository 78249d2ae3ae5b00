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

// verification is one reading of a replica that the GCM has asked for.
type verification struct {
	revision int64
	stop     context.CancelFunc
	done     chan struct{}
	// findings may be read once it is done. They are nil if the replica ended meanwhile.
	findings *cluster.Findings
}

// unpaced lets an operator's request read as fast as the disk can, until ctx ends.
func unpaced(ctx context.Context) func(int64) error {
	return func(int64) error { return ctx.Err() }
}

// tendVerification returns the findings that the State lacks, and starts the reading that they need.
func (h *Host) tendVerification(d duty, p *part) *cluster.Findings {
	if d.replica.Verify == 0 || d.replica.Verified() != nil || p.salvaging && p.failure() == nil {
		return nil
	}
	if err := p.failure(); err != nil && !replica.IsDamage(err) { // It is about to be opened again.
		return describeFindings(d.replica.Verify, replica.Findings{Stalled: true}, err)
	}
	if v := p.verification; v != nil && v.revision == d.replica.Verify {
		select {
		case <-v.done:
			if v.findings != nil || !p.hasEnded() {
				return v.findings
			}
		default:
			return nil
		}
	}
	p.stopVerification()
	ctx, stop := context.WithCancel(context.Background())
	v := &verification{revision: d.replica.Verify, stop: stop, done: make(chan struct{})}
	p.verification = v
	dir := h.disk.replicaPath(d.queue.ID, d.replica.Member)
	h.running.Go(func() {
		defer h.desired.Notify()
		defer close(v.done)
		if f, err := p.verify(ctx, h.config.Dir.FS(), dir); !errors.Is(err, fs.ErrClosed) {
			v.findings = describeFindings(v.revision, f, err)
		}
	})
	return nil
}

func (p *part) verify(ctx context.Context, fsys vfs.FS, dir string) (replica.Findings, error) {
	if p.exchange != nil && !p.hasEnded() {
		return p.exchange.Verify(ctx, unpaced(ctx))
	}
	f, err := replica.Inspect(dir, commitlog.Options{FS: fsys}, unpaced(ctx))
	f.Stalled = true
	return f, cmp.Or(p.failure(), err)
}

func (p *part) stopVerification() {
	if p.verification != nil {
		p.verification.stop()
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

// startSalvage makes p the work of turning another member's directory into its own, and reports
// false if that has been done.
func (h *Host) startSalvage(p *part, d duty, config replica.Config) (bool, error) {
	if done, err := replica.IsSalvaged(config); done || err != nil {
		return false, err
	}
	if err := h.disk.takeOver(d.queue.ID, d.replica); err != nil {
		return false, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p.salvaging, p.stop = true, stop
	h.running.Go(func() {
		err := exchange.Salvage(config, unpaced(ctx))
		if ctx.Err() != nil {
			err = nil
		} else if err != nil {
			err = fmt.Errorf("cannot salvage the replica: %w", err)
		}
		h.exchangeEnded(p, err)
	})
	return true, nil
}

// takeOver gives r the directory of the member that it salvages. It can be repeated.
func (d *disk) takeOver(queueID string, r cluster.Replica) error {
	from, to := d.replicaPath(queueID, r.Salvages), d.replicaPath(queueID, r.Member)
	if err := d.dir.Spare().Write(func() error { return d.dir.FS().Rename(from, to) }); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := d.unmarkDamaged(to); err != nil {
		return err
	}
	return d.dir.FS().SyncDir(d.queuePath(queueID))
}
