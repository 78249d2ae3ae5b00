package msglog

import (
	"errors"
	"fmt"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// This file is the log's side of kept jobs: how they are read, and when they must be written again.

const (
	// A new leader reads at most about maxScanBytes, and scanBytesPerJob for each kept job, to find those.
	maxScanBytes, scanBytesPerJob = 32 << 20, 512
	// describedBytes is more than a kept job's description usually takes.
	describedBytes = 64
	// minCarryGain is what carrying must free, unless a segment is smaller.
	minCarryGain = 1 << 20
	// On a full disk, only so many bytes are copied or carried, since they come out of its reserve.
	maxKeptOnFullDisk = 8 << 20
)

// ErrLost means that the log no longer has an entry, because it was trimmed or a salvage could not read it.
var ErrLost = errors.New("the log no longer has it")

// Upkeep returns what the group must write again now.
func (g *Group) Upkeep() jobs.Upkeep {
	g.store.mu.Lock()
	defer g.store.mu.Unlock()
	return g.upkeep()
}

// upkeep asks for a copy of a message only when retention wants it gone. It asks to carry parts forward only when
// that frees twice what all groups' kept jobs take, so it never writes more than the log had grown by.
func (g *Group) upkeep() (u jobs.Upkeep) {
	s := g.store
	group := s.state.groups[g.Config.ID]
	if group == nil || group.Kept.Jobs == 0 {
		return u
	}
	keptBytes, keptJobs := s.state.kept()
	if keptBytes > maxKeptOnFullDisk && s.diskFault() != nil {
		return u
	}
	if upTo := min(g.leadership.expired, s.passedOffset()); group.Kept.FirstUncopied <= upTo {
		u.CopyUpTo = upTo
	}
	usage := s.state.usage
	u.CarryBefore = s.carryBefore(group.FirstNeeded(), keptBytes+keptJobs*describedBytes)
	scanned := usage.end().total() - usage.afterEntry(group.Kept.ScanFrom).total()
	if group.Kept.ScanFrom < u.CarryBefore || scanned >= maxScanBytes+group.Kept.Jobs*scanBytesPerJob {
		u.ScanFrom = s.state.Index + 1
	}
	return u
}

// carryBefore returns the index before which retention wants all entries gone, if that frees twice the bytes
// that would have to be written again. Otherwise it returns 0. First is the oldest entry that is needed.
func (s *Store) carryBefore(first, bytes int64) int64 {
	usage := s.state.usage
	start := usage.beforeMessage(s.state.TrimmedUpTo)
	if start.total()-usage.afterEntry(first).total() < 2*bytes+min(minCarryGain, s.settings.segmentBytes()) {
		return 0
	}
	return start.index + 1
}

// Scan calls use with each of the group's updates that keep jobs, from an index on. It reports whether a salvage
// has lost an entry that may have been one.
func (g *Group) Scan(from int64, use func(u jobs.Update, index int64)) (lostSome bool, _ error) {
	s := g.store
	s.mu.Lock()
	end := s.state.Index + 1
	s.mu.Unlock()
	err := s.scan(g.Context, from, end, func(e commitlog.Entry) error {
		lostSome = lostSome || e.Type == replica.TypeLost && e.Count == 0
		u, err := g.updateIn(e)
		use(u, int64(e.Index))
		return err
	})
	return lostSome, err
}

// updateIn returns the group's update that keeps jobs in an entry, or an empty one.
func (g *Group) updateIn(e commitlog.Entry) (jobs.Update, error) {
	if e.Type != replica.TypeProposal || e.Count > 0 {
		return jobs.Update{}, nil
	}
	r, err := record.Decode(e.Data)
	if keep, ok := r.(record.Keep); ok && keep.Group == g.Config.ID {
		return jobs.ParseUpdate(keep.Update)
	}
	return jobs.Update{}, err
}

// ReadKept returns the jobs that the entry of an index describes.
func (g *Group) ReadKept(index int64) ([]jobs.Kept, error) {
	entries, err := g.store.log.Read(uint64(index), uint64(index)+1, 0)
	if errors.Is(err, commitlog.ErrTrimmed) || err == nil && entries[0].Type == replica.TypeLost {
		return nil, fmt.Errorf("entry %d: %w", index, ErrLost)
	}
	if err != nil {
		return nil, g.store.failOnDamage(err)
	}
	u, err := g.updateIn(entries[0])
	return u.Kept, err
}

// BatchFrom returns the message at offset, followed by the rest of the batch that it was stored in.
func (s *Store) BatchFrom(offset int64) (message.Batch, error) {
	e, err := s.log.EntryOf(offset)
	if err != nil && !errors.Is(err, commitlog.ErrTrimmed) {
		return message.Batch{}, s.failOnDamage(err)
	}
	r, ok := record.DecodeMessages(e.Data)
	if !ok {
		return message.Batch{}, fmt.Errorf("message %d: %w", offset, ErrLost)
	}
	return r.Batch.Skip(offset - (e.Offset - e.Count + 1)), nil
}

// IsDamaged reports whether the message at offset is known to await repair.
func (s *Store) IsDamaged(offset int64) bool { return s.replica.IsInHole(offset) }

// End returns the offset of the last confirmed message, and one after which no message is a call.
func (s *Store) End() (end, lastCall int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.Offset, s.state.LastCall
}
