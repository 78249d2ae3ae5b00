package replica

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sort"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// Findings are what reading all of a member's log has shown.
type Findings struct {
	Base, Last commitlog.Point
	// Damage is "" if all is intact now, and Unreadable counts the messages that are not.
	Damage     string
	Unreadable int64
	// OpenEnded is set if the damage may have taken entries after Last.
	OpenEnded bool
	// Repaired is set if damage was found and repaired.
	Repaired bool
	// Stalled is set if the member takes no part in its group.
	Stalled bool
}

// Verify reads the member's files from the disk, and returns when what it found damaged has been
// repaired, as far as it can be. It calls pace as [log.Log.Verify] does.
func (g *Group) Verify(ctx context.Context, pace func(bytes int64) error) (Findings, error) {
	repairs := g.repairs.Load()
	if err := g.log.Verify(pace); err != nil {
		return Findings{}, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.verifying.asked++
	number := g.verifying.asked
	g.mail.verify = number
	g.bell.Notify()
	if err := g.mended.Until(ctx, &g.mu, func() bool { return g.verifying.answered >= number || g.ended }); err != nil {
		return Findings{}, err
	}
	if g.ended {
		return Findings{}, fs.ErrClosed
	}
	f := Findings{Base: g.log.Base(), Last: g.log.Last(), Repaired: g.repairs.Load() > repairs, Stalled: g.verifying.stalled}
	f.Damage, f.Unreadable = describeHoles(g.log.Holes())
	return f, nil
}

// verifying numbers the calls of Verify.
type verifying struct {
	asked, answered int
	stalled         bool
}

func (g *Group) answerVerify(number int, stalled bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.verifying.answered, g.verifying.stalled = number, stalled
	g.mended.Broadcast()
}

// AwaitRepair returns once the hole that a read has met is worth another try, or ctx has ended.
func (g *Group) AwaitRepair(ctx context.Context, hole error) {
	met, _ := errors.AsType[commitlog.Hole](hole)
	first := met.From().Index + 1
	g.mu.Lock()
	defer g.mu.Unlock()
	_ = g.mended.Until(ctx, &g.mu, func() bool { // the caller looks at ctx
		return !slices.ContainsFunc(g.log.Holes(), func(h commitlog.Hole) bool { return h.From().Index < first && first <= h.To().Index })
	})
}

// Lacks reports whether the message at offset is known to lie in a hole.
func (g *Group) Lacks(offset int64) bool {
	holes := g.log.Holes()
	i := sort.Search(len(holes), func(i int) bool { return holes[i].To().Offset >= offset })
	return i < len(holes) && holes[i].From().Offset < offset
}

// restoreFiles writes anew the small files that are damaged. They are read only at a start, and
// until then the member has what they say in memory.
func (n *node) restoreFiles() error {
	restored, err := n.log.RestoreManifest()
	if err != nil {
		return err
	}
	if restored {
		n.reportRepair("rewrote its manifest")
	}
	if len(n.members) == 0 {
		return nil // it has saved nothing yet
	}
	for name, save := range map[string]func() error{
		ballotFile:     n.store.writeBallot,
		checkpointFile: func() error { return n.store.saveCheckpoint(n.checkpoint()) },
	} {
		_, err := n.log.LoadFile(name)
		if IsDamage(err) || errors.Is(err, fs.ErrNotExist) {
			if err = save(); err == nil {
				n.reportRepair("rewrote its " + name + " file")
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
