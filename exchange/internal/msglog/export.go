package msglog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/units"
)

const (
	// minHeldBytes is what an export may keep from retention, unless the queue's own limit is higher.
	minHeldBytes = 256 << 20
	// purgeWait is how long an export waits for the trim that follows a purge. A running job may delay that for longer.
	purgeWait = 4 * wire.MaxSilence
)

// Export reads the state and the log as they were at one moment. All of that is committed, so the replica need not go on
// leading. Retention goes on too, but frees no entry that the export has yet to read. One goroutine may use it.
type Export struct {
	Cut export.Cut

	store *Store
	state []byte // the part that is not read yet
	// The state needs no record of kept jobs before the index keptFrom, and none of delayed messages before delayedFrom.
	keptFrom, delayedFrom int64
	// For its IDs, it needs no update before idsFrom, and no batch before idTail.
	idsFrom, idTail int64
	lease           memory.Lease
	body            []byte

	// The store's lock guards changes to the fields below.

	// next is the index of the next entry to read, and offset counts the messages before it.
	next, offset int64
	// The entries after lastStored are not the log's, and hold values.
	lastStored int64
	values     exportedValues
	// overtaken says why retention was last allowed to pass the export.
	overtaken error
}

// Export begins an export that has every message confirmed so far. The caller must close it.
func (s *Store) Export(ctx context.Context) (*Export, error) {
	x := &Export{store: s, lease: s.config.Memory.Pool(memory.Outgoing).Lease()}
	saved, err := x.hold(ctx)
	if err != nil {
		return nil, err
	}
	if err := x.describe(ctx, saved); err != nil {
		x.Close()
		return nil, err
	}
	return x, nil
}

// hold keeps the whole log from retention, and returns the checkpoint at its end.
func (x *Export) hold(ctx context.Context) ([]byte, error) {
	s := x.store
	s.mu.Lock()
	defer s.mu.Unlock()
	trimming, cancel := context.WithTimeout(ctx, purgeWait)
	defer cancel()
	_ = s.changed.Until(trimming, &s.mu, func() bool { return s.state.TrimmedUpTo >= s.state.PurgedUpTo }) // If it is late, the export has what jobs still need.
	if err := s.barrier(ctx, s.leadership); err != nil {
		return nil, err
	}
	base := s.log.Base()
	x.next, x.offset = int64(base.Index)+1, base.Offset
	x.Cut.Start = max(s.state.TrimmedUpTo, base.Offset) // On a full disk, the log is trimmed before the state is.
	x.Cut.MessageBytes = s.messageBytesAfter(x.Cut.Start)
	s.exports = append(s.exports, x)
	return s.state.encode(), nil
}

// describe fills in the cut and the state, and finds the first entry that the state needs.
func (x *Export) describe(ctx context.Context, saved []byte) error {
	s, cut := x.store, &x.Cut
	state, err := decodeState(saved)
	if err != nil {
		return err
	}
	state.TrimmedUpTo, state.usage = cut.Start, nil // An import counts the usage anew.
	clear(state.publishers)
	state.Home = nil // An imported Exchange adopts the keys that the queue's definition gives it.
	if err := x.addValues(ctx, &state); err != nil {
		return err
	}
	x.state = state.encode()
	if len(x.state) > export.MaxState {
		return fmt.Errorf("its groups' state is over %s: purge their dead jobs", units.FormatSize(export.MaxState))
	}
	cut.Last, cut.End, cut.StateBytes, cut.Delayed = state.Index, state.Offset, int64(len(x.state)), state.delayed.Count
	cut.Purged = state.start() - cut.Start
	x.keptFrom, x.delayedFrom = state.Index+1, cmp.Or(state.delayed.From, state.Index+1)
	x.idTail = cmp.Or(state.ids.Tail, state.Index+1)
	x.idsFrom = oldestOf(state.ids.From, x.idTail)
	for _, group := range state.groups {
		x.keptFrom = oldestOf(x.keptFrom, group.FirstNeeded())
	}
	for _, p := range state.fencesUpTo(state.Offset) {
		cut.Fences = append(cut.Fences, bsonproto.End(p))
	}
	first := cmp.Or(state.firstNeeded(), state.Index+1)
	if cut.Start < cut.End {
		if err := x.read(ctx, func() error {
			e, err := s.log.EntryOf(cut.Start + 1)
			if err == nil {
				first = min(first, int64(e.Index))
			}
			return err
		}); err != nil {
			return err
		}
	}
	keptBytes, _ := state.kept()
	s.mu.Lock()
	defer s.mu.Unlock()
	x.next = max(x.next, first)
	cut.Base, cut.Bytes = x.next-1, s.log.BytesAfter(cut.Start)+keptBytes+state.delayed.Bytes+state.ids.Bytes()+state.values.Bytes
	x.lease.Release()
	return nil
}

// read calls use once there is memory for a read of the log, and again after the repair of a hole in its way.
func (x *Export) read(ctx context.Context, use func() error) error {
	s := x.store
	if err := x.lease.Wait(ctx, s.ReadCost()); err != nil {
		return fmt.Errorf("the host has no memory to spare (--max-memory): %w", err)
	}
	err := use()
	for commitlog.IsHole(err) && ctx.Err() == nil {
		s.replica.AwaitRepair(ctx, err)
		err = use()
	}
	switch {
	case commitlog.IsHole(err):
		return fmt.Errorf("%w; see 'roqctl queue verify --help'", err)
	case errors.Is(err, commitlog.ErrTrimmed):
		s.mu.Lock()
		defer s.mu.Unlock()
		return fmt.Errorf("messages were deleted before the export had read them: %w", cmp.Or(x.overtaken, err))
	}
	return s.failOnDamage(err)
}

// Done reports whether all blocks have been sent.
func (x *Export) Done() bool {
	return len(x.state) == 0 && x.next > x.lastStored && len(x.values) == 0
}

// SendNext calls send with the next block, which is valid only during the call.
func (x *Export) SendNext(ctx context.Context, send func(export.Block) error) error {
	if n := min(len(x.state), export.BlockSize); n > 0 {
		piece := x.state[:n]
		x.state = x.state[n:]
		return send(export.Block{Kind: export.KindState, Body: piece})
	}
	defer x.lease.Release()
	if x.next > x.lastStored {
		return x.sendValues(ctx, send)
	}
	var entries []commitlog.Entry
	if err := x.read(ctx, func() (err error) {
		entries, err = x.store.log.Read(uint64(x.next), uint64(x.lastStored)+1, export.BlockSize)
		return err
	}); err != nil {
		return err
	}
	body := x.body[:0]
	for _, e := range entries {
		body = x.convert(e).Append(body)
	}
	if len(body) <= export.BlockSize { // A larger buffer must not outlast its lease.
		x.body = body
	}
	x.store.mu.Lock()
	x.next, x.offset = x.next+int64(len(entries)), entries[len(entries)-1].Offset
	x.store.mu.Unlock()
	return send(export.Block{Kind: export.KindEntries, Body: body})
}

// convert leaves out Raft's own entries, and the messages that are deleted.
func (x *Export) convert(e commitlog.Entry) export.Entry {
	exported := export.Entry{Count: min(e.Count, max(e.Offset-x.Cut.Start, 0)), Time: e.Time}
	switch {
	case e.Type == replica.TypeLost && (exported.Count > 0 || e.Count == 0):
		exported.Type = export.Lost
	case e.Type == replica.TypeProposal:
		exported.Data = x.neededOf(e, exported.Count)
		if exported.Data != nil {
			exported.Type = export.Record
		}
	}
	return exported
}

// neededOf returns what the state needs of an entry's record, given how many of its messages are retained. That may be nil.
func (x *Export) neededOf(e commitlog.Entry, retained int64) []byte {
	if retained > 0 && retained == e.Count {
		return e.Data
	}
	decoded, _ := record.Decode(e.Data) // It has been applied, and so can be decoded.
	switch r := decoded.(type) {
	case record.Messages:
		if retained > 0 {
			r.First, r.Batch = r.First+e.Count-retained, r.Batch.Skip(e.Count-retained)
			return record.Encode(r)
		}
		if r.Released == nil {
			return nil
		}
		return record.Encode(record.Delay{Update: r.Released}) // Without this, they would become due again.
	case record.Delay:
		if int64(e.Index) < x.delayedFrom && (!r.HasIDs || int64(e.Index) < x.idTail) {
			return nil
		}
	case record.IDs:
		if int64(e.Index) < x.idsFrom {
			return nil
		}
	case record.Values:
		return nil
	case record.Keep:
		if int64(e.Index) < x.keptFrom {
			return nil
		}
	}
	return e.Data
}

// Close lets retention free what the export has held.
func (x *Export) Close() {
	s := x.store
	x.lease.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exports = slices.DeleteFunc(s.exports, func(other *Export) bool { return other == x })
	s.replica.Trim(s.state.TrimmedUpTo)
}

// firstHeld returns the index of the oldest entry that no trim may delete, or 0. An export that has fallen far behind, or
// is in the way of a full disk, holds nothing. The caller holds the lock.
func (s *Store) firstHeld() int64 {
	first := s.state.firstNeeded()
	for _, x := range s.exports {
		limit := max(s.settings.MaxBytes, minHeldBytes)
		switch fault := s.config.DiskFault(); {
		case fault != nil:
			x.overtaken = fault
		case s.log.BytesAfter(x.offset)-s.log.BytesAfter(s.state.TrimmedUpTo) > limit:
			x.overtaken = fmt.Errorf("it fell %s behind retention: export to a faster place, or raise --max-bytes", units.FormatSize(limit))
		default:
			first = oldestOf(first, oldestOf(x.next, x.values.from()))
		}
	}
	return first
}
