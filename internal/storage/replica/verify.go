package replica

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sort"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// Findings are the result of reading all of a member's commit log.
type Findings struct {
	Base, Last commitlog.Point
	// Damage is "" if all is intact now, and Unreadable counts the messages that are not.
	Damage     string
	Unreadable int64
	// OpenEnded is set if the damage may have taken entries after Last.
	OpenEnded bool
	// Repaired is set if damage was found and repaired.
	Repaired bool
	// Stalled is set if the member takes no part in its Raft group.
	Stalled bool
}

// Verify reads the member's files from the disk, and returns when what it found damaged has been repaired, as far
// as it can be. It calls pace as [commitlog.Log.Verify] does.
func (r *Replica) Verify(ctx context.Context, pace func(bytes int64) error) (Findings, error) {
	repairs := r.repairs.Load()
	if err := r.log.Verify(pace); err != nil {
		return Findings{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.verifyAsked++
	number := r.verifyAsked
	r.inbox.verify = number
	r.wake.Notify()
	if err := r.holesChanged.Until(ctx, &r.mu, func() bool { return r.verifyAnswered >= number || r.ended }); err != nil {
		return Findings{}, err
	}
	if r.ended {
		return Findings{}, fs.ErrClosed
	}
	f := Findings{Base: r.log.Base(), Last: r.log.Last(), Repaired: r.repairs.Load() > repairs, Stalled: r.stalled}
	f.Damage, f.Unreadable = describeHoles(r.log.Holes())
	return f, nil
}

// Inspect is Verify for a member that does not run, and so repairs nothing.
func Inspect(dir string, storage commitlog.Options, pace func(bytes int64) error) (Findings, error) {
	l, unopenable, err := commitlog.OpenReadOnly(dir, storage)
	if err == nil {
		err = l.Verify(pace)
	}
	if err != nil {
		return Findings{}, err
	}
	f := Findings{Base: l.Base(), Last: l.Last(), Stalled: true}
	f.Damage, f.Unreadable = describeHoles(l.Holes())
	if unopenable != nil {
		f.Damage, f.OpenEnded = unopenable.Error(), true
	}
	return f, nil
}

func (r *Replica) answerVerify(number int, stalled bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.verifyAnswered, r.stalled = number, stalled
	r.holesChanged.Broadcast()
}

// AwaitRepair waits until the start of the hole that a read has met is filled or trimmed, or until ctx ends.
func (r *Replica) AwaitRepair(ctx context.Context, hole error) {
	met, _ := errors.AsType[commitlog.Hole](hole)
	first := met.From().Index + 1
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.holesChanged.Until(ctx, &r.mu, func() bool { // The caller checks ctx itself.
		return !slices.ContainsFunc(r.log.Holes(), func(h commitlog.Hole) bool { return h.From().Index < first && first <= h.To().Index })
	})
}

// IsInHole reports whether the message at offset is known to lie in a hole.
func (r *Replica) IsInHole(offset int64) bool {
	holes := r.log.Holes()
	i := sort.Search(len(holes), func(i int) bool { return holes[i].To().Offset >= offset })
	return i < len(holes) && holes[i].From().Offset < offset
}

// restoreFiles rewrites the manifest, the vote and the checkpoint if they are damaged. They are read only at a
// start, so a running member has their content in memory.
func (n *node) restoreFiles() error {
	restored, err := n.log.RestoreManifest()
	if err != nil {
		return err
	}
	if restored {
		n.reportRepair("rewrote its manifest")
	}
	if len(n.members) == 0 {
		return nil // A member that waits for its first snapshot has saved nothing.
	}
	for name, save := range map[string]func() error{
		voteFile:       n.store.writeHardState,
		checkpointFile: func() error { return n.store.saveCheckpoint(n.checkpoint()) },
	} {
		_, err := n.log.LoadFile(name)
		if IsDamage(err) || errors.Is(err, fs.ErrNotExist) {
			err = save()
			if err == nil {
				n.reportRepair("rewrote its " + name + " file")
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
