package msglog

import (
	"context"
	"errors"
	"sync"

	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

const (
	// readSize is about the most that a cursor returns at a time, and pressureReadSize replaces it while
	// the memory budget is under pressure.
	readSize         = memory.Large
	pressureReadSize = 64 << 10
)

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// Item is a frame for a subscriber, before any filter: Messages, a Fence, a History, the End, or a Mark
// for messages that were deleted or lost. Its body must not be changed.
type Item struct {
	wire.Frame
	// StoredMicros is the Unix time at which the Exchange stored the Messages.
	StoredMicros int64
	// Borrowed says that the body is valid only until the items are released.
	Borrowed bool
}

func fenceItem(offset int64, positions []record.EpochOffset) Item {
	fence := wire.FenceFrame{Offset: offset}
	for _, p := range positions {
		fence.Positions = append(fence.Positions, wire.EpochOffset(p))
	}
	return Item{Frame: fence.Frame()}
}

// Cursor reads the applied records in order, within the memory budget. One goroutine may use it.
type Cursor struct {
	store *Store
	// offset counts the messages before the next one that it returns.
	offset int64
	// index is that of the next entry to read, or 0 if that must be looked up from offset.
	index uint64
	// skipsTo is an index before which the lookup of offset finds nothing that the reader needs.
	skipsTo uint64

	// scratch covers a read, whose size is known only afterwards. Nobody waits for a peer while holding
	// it, so stalled readers cannot delay the small records of others.
	scratch memory.Lease
	// large covers a large record, in the pool that was given to NewCursor.
	large memory.Lease
	// awaitedSize is the size of the next record, if it was read once and there was no memory to keep it.
	awaitedSize int
	// holdsItems is set while the leases cover items that were returned.
	holdsItems bool
	// borrows is set by Borrow. buffer then holds what was read from a file, while scratch covers it.
	borrows bool
	buffer  *[readSize]byte
	// onRecord, if set, gets each record in place of the reader.
	onRecord func(commitlog.Entry, record.Record) error
}

// NewCursor returns a cursor after the message at offset. Its large records count toward the pool of step.
func (s *Store) NewCursor(offset int64, step memory.Step) *Cursor {
	budget := s.config.Memory
	return &Cursor{store: s, offset: offset, scratch: budget.Pool(memory.Scratch).Lease(), large: budget.Pool(step).Lease()}
}

// Borrow lets the cursor return items that are Borrowed, which spares a replay the garbage collector.
func (c *Cursor) Borrow() { c.borrows = true }

// Offset returns the number of messages that the cursor has passed.
func (c *Cursor) Offset() int64 { return c.offset }

// MoveTo puts the cursor after the message at offset, for a reader that needs only messages. So it
// may skip the other records before the next one, of which failing jobs can leave a great many.
func (c *Cursor) MoveTo(offset int64) {
	c.offset, c.index, c.awaitedSize, c.skipsTo = offset, 0, 0, 0
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if u := c.store.state.usage; len(u) > 0 && u[0].offset <= offset {
		c.skipsTo = uint64(u.beforeMessage(offset).index) + 1
	}
}

// ReleaseItems releases the memory of the last items, which the caller has passed on or counted elsewhere by
// now. A cursor that is waiting for memory keeps its place among the leases that wait.
func (c *Cursor) ReleaseItems() {
	if c.holdsItems {
		c.ReleaseAll()
	}
}

// ReleaseAll gives up all of the cursor's memory, and stops waiting for more. It can still be read afterwards.
func (c *Cursor) ReleaseAll() {
	c.holdsItems = false
	c.releaseScratch()
	c.large.Release()
}

func (c *Cursor) releaseScratch() {
	if c.buffer != nil {
		readBuffers.Put(c.buffer)
		c.buffer = nil
	}
	c.scratch.Release()
}

// Next waits for items, and appends them to dst. It returns none, and no error, if ctx ends first.
// Call [Cursor.ReleaseItems] after using them.
func (c *Cursor) Next(ctx context.Context, dst []Item) ([]Item, error) {
	s := c.store
	s.mu.Lock()
	// After a snapshot, state.Index is ahead of the log until the entries have been copied.
	lastIndex := func() uint64 { return min(uint64(s.state.Index), s.log.Last().Index) }
	_ = s.changed.Until(ctx, &s.mu, func() bool { return c.index <= lastIndex() || s.state.Closed })
	// On a full disk, the log is trimmed before the state is.
	if start := max(s.state.start(), s.log.Base().Offset); c.offset < start {
		dst, c.index = c.skipTo(dst, start, s.state.historyAt(start)), 0
	}
	end, closed := lastIndex()+1, s.state.Closed
	if c.index == 0 && !closed {
		dst = c.appendFences(dst)
	}
	s.mu.Unlock()
	if closed {
		return append(dst, Item{Frame: wire.EndFrame{Offset: c.offset}.Frame()}), nil
	}

	dst, err := c.readWithinBudget(ctx, dst, end)
	switch {
	case errors.Is(err, commitlog.ErrTrimmed):
		c.index, err = 0, nil // The next call finds out how much was deleted.
	case commitlog.IsHole(err):
		s.replica.AwaitRepair(ctx, err)
		err = nil
	}
	return dst, s.failOnDamage(err)
}

// skipTo moves on to an offset in the given history, and reports the messages before it as missed.
func (c *Cursor) skipTo(dst []Item, offset, history int64) []Item {
	dst = append(dst,
		Item{Frame: wire.HistoryFrame{Offset: c.offset, ID: history}.Frame()},
		Item{Frame: wire.MarkFrame{Offset: offset, Missed: offset - c.offset}.Frame()})
	c.offset = offset
	return dst
}

// appendFences appends one fence that stands for all before the cursor. The caller holds the store's lock.
func (c *Cursor) appendFences(dst []Item) []Item {
	if positions := c.store.state.fencesUpTo(c.offset); len(positions) > 0 {
		dst = append(dst, fenceItem(c.offset, positions))
	}
	return dst
}

// ReadCost bounds the memory that one read of the log holds: its records, and an entry that it passes over.
func (s *Store) ReadCost() int {
	if largest := s.LargestBatch(); largest > memory.Large {
		return 2 * largest
	}
	return memory.Large
}

// readWithinBudget is read, once there is memory. If ctx ends first, it reads nothing.
func (c *Cursor) readWithinBudget(ctx context.Context, dst []Item, end uint64) ([]Item, error) {
	for c.index == 0 || c.index < end {
		if c.large.Wait(ctx, c.awaitedSize) != nil || c.scratch.Wait(ctx, c.store.ReadCost()) != nil {
			return dst, nil //nolint:nilerr // The caller looks at ctx.
		}
		offset, index := c.offset, c.index
		items, err := c.read(dst, end)
		c.awaitedSize = 0
		if err != nil {
			c.ReleaseAll()
			return items, err
		}
		size := 0
		if len(items) > len(dst) {
			size = len(items[len(dst)].Body) // A large record comes alone, since it is more than one read takes.
		}
		if size <= memory.Large || c.large.Try(size) {
			c.holdsItems = true
			return items, nil
		}
		// Drop the record, and read it again when there is memory to keep it.
		clear(items[len(dst):])
		c.offset, c.index, c.awaitedSize = offset, index, size
		c.releaseScratch()
	}
	return dst, nil
}

// read appends the items of some entries before the index end.
func (c *Cursor) read(dst []Item, end uint64) (_ []Item, err error) {
	s := c.store
	if c.index == 0 {
		c.index, err = s.log.SeekOffset(c.offset)
		c.index = max(c.index, min(c.skipsTo, end))
	}
	if err != nil || c.index >= end {
		return dst, err
	}
	size := readSize
	if s.config.Memory.UnderPressure() {
		size = pressureReadSize
	}
	entries, borrowed, err := s.log.ReadInto(c.space(), c.index, end, size)
	if err != nil {
		return dst, err
	}
	for _, e := range entries {
		if e.Offset-e.Count > c.offset {
			return dst, commitlog.ErrTrimmed
		}
		c.index++
		switch {
		case e.Offset < c.offset:
		case e.Type == replica.TypeProposal:
			dst, err = c.appendRecord(dst, e, borrowed)
		case e.Type == replica.TypeLost: // A salvage could not read it. It may have been a fence, or begun a history.
			s.mu.Lock()
			dst = c.appendFences(c.skipTo(dst, e.Offset, s.state.historyAt(e.Offset+1)))
			s.mu.Unlock()
		}
		if err != nil {
			return dst, err
		}
	}
	return dst, nil
}

// space returns the memory to read into, or nil if the items must have their own.
func (c *Cursor) space() []byte {
	if !c.borrows {
		return nil
	}
	if c.buffer == nil {
		c.buffer = readBuffers.Get().(*[readSize]byte)
	}
	return c.buffer[:]
}

// appendRecord moves past an entry, and appends the item for its record, if a subscriber needs one.
func (c *Cursor) appendRecord(dst []Item, e commitlog.Entry, borrowed bool) ([]Item, error) {
	unread := e.Offset - c.offset
	c.offset = e.Offset
	if c.onRecord != nil {
		r, err := record.Decode(e.Data)
		if err == nil {
			err = c.onRecord(e, r)
		}
		return dst, err
	}
	if r, ok := record.DecodeMessages(e.Data); ok {
		if unread == 0 {
			return dst, nil
		}
		messages := wire.MessagesFrame{
			Offset: e.Offset, Publisher: r.Publisher, First: r.First, SentMicros: r.SentMicros,
			Batch: r.Batch.Skip(e.Count - unread),
		}
		return append(dst, Item{messages.Frame(), e.Time, borrowed}), nil
	}
	r, err := record.Decode(e.Data)
	switch r := r.(type) {
	case record.Fence:
		dst = append(dst, fenceItem(e.Offset, r.Positions))
	case record.History:
		dst = append(dst, Item{Frame: wire.HistoryFrame{Offset: e.Offset, ID: r.ID}.Frame()})
	}
	return dst, err
}
