package msglog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/ids"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/units"
)

// The rest of this package relies on a leader having written the state and the records. This file checks those that an
// import brings, as far as that reliance goes. A new kind of record is refused until it has a case in checkRecord.

// bounds are what an imported log must keep to.
type bounds struct {
	export.Cut
	maxPayload int
}

const (
	// maxTotal bounds a sum in the state, so that adding to it cannot overflow.
	maxTotal = math.MaxInt64 >> 8
	// maxImportedIDs is well above the groups, the names and the Exchanges that a queue may have, some of which may
	// have been removed a moment ago.
	maxImportedIDs = 1024
)

func inOrder(numbers ...int64) bool { return slices.IsSorted(numbers) }

func (b bounds) checkState(s *state) error {
	switch {
	case s.Index != b.Last || s.Offset != b.End || s.TrimmedUpTo != b.Start || s.start() != b.Start+b.Purged || s.Closed && b.Start != b.End:
		return errors.New("the state is not that of the log's end")
	case s.Home != nil:
		return errors.New("the state has keys of its own")
	case len(s.Fences) > maxFences || len(s.KeyFences) > maxKeyFences || len(s.Histories) > maxHistories:
		return errors.New("the state has too many fences or histories")
	case !slices.IsSortedFunc(s.Histories, func(a, b history) int { return cmp.Compare(a.At, b.At) }),
		slices.ContainsFunc(s.Histories, func(h history) bool { return !inOrder(0, h.At, b.End) }):
		return errors.New("a history lies outside the log")
	case slices.ContainsFunc(s.Fences, func(f fence) bool { return !inOrder(0, f.At, b.End) }),
		slices.ContainsFunc(s.KeyFences, func(f KeyFence) bool { return !inOrder(0, f.At, b.End) }):
		return errors.New("a fence lies outside the log")
	case s.expired().Total < 0 || !inOrder(0, s.expired().Last, b.End):
		return errors.New("an expired message lies outside the log")
	case s.delayed.Count != b.Delayed || !inOrder(0, s.delayed.Bytes, maxTotal) || !inOrder(0, s.delayed.LastNumber, maxTotal),
		b.Delayed == 0 && s.delayed.From != 0, b.Delayed > 0 && (!inOrder(1, s.delayed.From, b.Last+1) || b.Base == b.Last):
		return errors.New("its delayed messages lie outside the log")
	case !s.ids.IsEmpty() && b.Base == b.Last, !inOrder(0, s.ids.From, b.Last), !inOrder(0, s.ids.Tail, b.Last), !inOrder(0, s.ids.TailOffset, b.End),
		slices.ContainsFunc(s.ids.Heads, func(index int64) bool { return !inOrder(1, index, b.Last) }), !slices.IsSorted(s.ids.Heads),
		!inOrder(0, s.ids.Clock, ids.MaxNumber/2), !inOrder(0, s.ids.Count, maxTotal):
		return errors.New("its remembered IDs lie outside the log")
	}
	if len(s.groups) > maxImportedIDs || len(s.names.IDs()) > maxImportedIDs {
		return errors.New("the state has too many groups or named subscribers")
	}
	for _, id := range s.names.IDs() {
		if len(s.names.Entry(id).Position.Starts) > maxImportedIDs {
			return fmt.Errorf("the named subscriber with the ID %d reads too many Exchanges", id)
		}
	}
	for id, group := range s.groups {
		if err := b.checkGroup(group); err != nil {
			return fmt.Errorf("the group with the ID %d: %w", id, err)
		}
	}
	return b.checkSummary(s.values)
}

func (b bounds) checkGroup(group *jobs.State) error {
	kept := group.Kept
	switch {
	case !inOrder(0, group.Cursor, b.End):
		return errors.New("its cursor lies outside the log")
	case kept == jobs.Summary{}:
	case !inOrder(1, kept.Jobs, b.End) || !inOrder(0, kept.Bytes, maxTotal) || min(kept.FirstPart, kept.FirstUncopied) < 1,
		!inOrder(1, kept.ScanFrom, b.Last+1) || b.Base == b.Last:
		return errors.New("its failed jobs lie outside the log")
	}
	for _, job := range group.Jobs {
		if !inOrder(1, job.Offset, b.End) || !inOrder(0, job.Attempts, math.MaxInt32) {
			return fmt.Errorf("its job %d is out of range", job.Offset)
		}
		if job.Copy == nil {
			continue
		}
		if err := b.checkBatch(message.Batch{Bytes: job.Copy, Count: 1}); err != nil {
			return err
		}
	}
	return nil
}

// checkRecord need not parse what only changes the state, since the state covers all imported entries.
func (b bounds) checkRecord(e commitlog.Entry, r record.Record) error {
	if m, _ := r.(record.Messages); m.Batch.Count != e.Count {
		return errors.New("it counts other messages than its record has")
	}
	if p, _ := publishedIn(r); p.Duplicates > 0 {
		if _, err := duplicatesFrame(p.first, p.Dedupe); err != nil {
			return err
		}
	}
	switch r := r.(type) {
	case record.IDs:
		u, err := ids.ParseUpdate(r.Update)
		if slices.ContainsFunc(u.Earlier, func(index int64) bool { return index >= int64(e.Index) }) {
			return errors.New("it names a later record of IDs")
		}
		return err
	case record.Messages:
		if r.Batch.Count == 0 {
			return errors.New("its batch is empty")
		}
		if r.Released != nil {
			if err := b.checkDelay(record.Delay{Update: r.Released}); err != nil {
				return err
			}
		}
		return b.checkBatch(r.Batch)
	case record.Delay:
		return b.checkDelay(r)
	case record.Values:
		return b.checkValues(r)
	case record.Fence:
		if len(r.Positions) > wire.MaxFences {
			return errors.New("it has too many fences")
		}
	case record.FormerHomes: // The state has what it says, and no reader looks at it.
	case record.Keep:
		return b.checkKeep(int64(e.Index), r)
	case record.Progress, record.Roster, record.RemoveGroup, record.History, record.Trim, record.ForgetPublishers, record.ForgetPublishersByTime,
		record.Barrier, record.Close, record.Expired, record.Name, record.Purge, record.Home, record.Lag:
	default:
		return fmt.Errorf("a record of the type %T cannot be imported", r)
	}
	return nil
}

func (b bounds) checkBatch(batch message.Batch) error {
	var r message.Reader
	var count int64
	for r.Reset(batch); r.Next(); count++ {
		var layout message.Layout
		if whole, err := layout.Scan(r.Frames(), len(r.Frames())); !whole || !layout.Valid(math.MaxInt) {
			return errors.Join(message.ErrMalformed, err)
		}
		if size := layout.PayloadSize(); size > b.maxPayload {
			return bsonproto.Failf(bsonproto.ReasonConflict, "a message has %d bytes, and the host takes %s: raise --max-message on every host",
				size, units.FormatSize(int64(b.maxPayload)))
		}
		if _, err := message.CheckBlock(r.Block()); err != nil {
			return err
		}
	}
	if r.Err() == nil && count != batch.Count {
		return fmt.Errorf("a batch of %d messages says that it has %d", count, batch.Count)
	}
	return r.Err()
}

func (b bounds) checkKeep(index int64, r record.Keep) error {
	u, err := jobs.ParseUpdate(r.Update)
	if err != nil {
		return err
	}
	for _, job := range u.Kept {
		if !inOrder(1, job.Offset, b.End) || !inOrder(0, job.Attempts, math.MaxInt32) {
			return fmt.Errorf("the job %d is out of range", job.Offset)
		}
		for _, part := range job.Parts {
			if !inOrder(0, part.Entry, index) || !inOrder(0, part.Size, int64(b.maxPayload+wire.MaxEntryOverhead)) {
				return fmt.Errorf("a part of the job %d is out of range", job.Offset)
			}
		}
		if err := b.checkParts(job); err != nil {
			return err
		}
	}
	return nil
}

// checkParts checks the parts that a description holds itself.
func (b bounds) checkParts(job jobs.Kept) error {
	count := int64(1)
	if job.Status == jobs.Parked {
		count = job.Count
		if list := job.Parts[jobs.ListPart]; list.Entry == 0 {
			if _, err := job.Jobs(list.Bytes); err != nil {
				return err
			}
		}
	}
	copied := job.Parts[jobs.CopyPart].Bytes
	if copied == nil {
		return nil
	}
	var r message.Reader
	var has int64
	for r.Reset(message.Batch{Bytes: copied}); job.Status == jobs.Parked && r.Next(); {
		has++ // Jobs may have left the run since the copy was made.
	}
	return b.checkBatch(message.Batch{Bytes: copied, Count: max(count, has)})
}

func (b bounds) checkDelay(r record.Delay) error {
	u, err := delays.ParseUpdate(r.Update)
	if err := cmp.Or(err, b.checkBatch(r.Batch)); err != nil {
		return err
	}
	if int64(len(u.Added)) != r.Batch.Count {
		return errors.New("it describes other delayed messages than it has")
	}
	var messages message.Reader
	messages.Reset(r.Batch)
	for _, m := range u.Added {
		if !messages.Next() || len(messages.Encoded()) != m.Size() {
			return errors.New("a delayed message is not of the size that it describes")
		}
	}
	return nil
}
