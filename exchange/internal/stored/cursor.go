package stored

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// readSize is about the most that a cursor returns at a time.
const readSize = memory.Large

// Record is a frame for a subscriber, before any filter: Messages, a Fence, a History, a Mark for messages that
// retention or damage took, or the End. Its body must not be changed.
type Record struct {
	wire.Header
	Body []byte
	// Time is when the Exchange took it, in Unix microseconds.
	Time int64
}

// Cursor reads what is committed, in order. One goroutine may use it.
type Cursor struct {
	// Offset counts the messages before the next that it returns.
	Offset int64
	// Largest bounds the bodies of the records that were there when it was made.
	Largest int
	// These say where it began: in which history, how far before the position that was asked for, and
	// whether retention had passed the time that was asked for.
	History, Rewound int64
	Trimmed          bool
	store            *Store
	index            uint64 // of the next entry, or 0 if that must be sought
	cursorMemory
}

// ErrOtherHistory means that a position was not made from this log as it is now.
var ErrOtherHistory = errors.New("the position lies in a history that the Exchange does not have, as after a restore " +
	"from a backup or a salvage: start without it, from the start or from a time")

// Read returns a cursor at the point that hello asks for, or at the oldest message if that has gone.
// A position in a history that this log has left goes back to where they parted.
func (s *Store) Read(ctx context.Context, hello wire.Hello) (_ *Cursor, err error) {
	var offset int64
	asked := time.Since(s.opened) - hello.Ago
	if hello.Ago > 0 {
		hello.From = wire.FromNow
	}
	if hello.From == wire.FromTime {
		offset, err = s.seekTime(ctx, hello.Time)
		if s.check(err) != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l, c := &s.ledger, s.newCursor(0, s.memory.Pool(memory.Outgoing))
	switch hello.From {
	case wire.FromNow:
		offset = l.Offset
		if hello.Ago > 0 {
			offset = s.arrivals.offsetAt(asked, l.Offset)
		}
	case wire.FromTime:
		// Where the log begins at the very offset, the time of the message before it is not known.
		c.Trimmed = offset < l.Start || offset > 0 && offset == s.Log().Base().Offset
		offset = min(offset, l.Offset)
	case wire.FromOffset:
		offset, err = s.resumeAt(ctx, hello)
		if err != nil {
			return nil, err
		}
	}
	c.Offset, c.Largest = max(offset, l.Start), max(l.Largest, len(l.fencesUpTo(l.Offset)))
	c.History, c.Rewound = l.historyAt(c.Offset), max(hello.Offset-offset, 0)
	return c, nil
}

// seekTime gives a repair a moment if the answer lies in a hole.
func (s *Store) seekTime(ctx context.Context, micros int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, wire.PulseInterval)
	defer cancel()
	for {
		var offset int64
		err := s.withScratch(ctx, func() (err error) {
			offset, err = s.Log().SeekTime(micros)
			return err
		})
		if !commitlog.IsHole(err) || ctx.Err() != nil {
			return offset, err
		}
		s.AwaitRepair(ctx, err)
	}
}

// resumeAt returns the offset from which a reader goes on. The caller holds the lock.
func (s *Store) resumeAt(ctx context.Context, hello wire.Hello) (int64, error) {
	if shared, known := s.ledger.shared(hello.Offset, hello.History); known && shared == hello.Offset {
		return shared, nil
	}
	// A leader that has been replaced without knowing lacks the end of the same history.
	if err := s.confirmLead(ctx, s.term); err != nil {
		return 0, err
	}
	shared, known := s.ledger.shared(hello.Offset, hello.History)
	if !known {
		return 0, ErrOtherHistory
	}
	return shared, nil
}

// check stops the replica if a read has met damage that cannot be repaired, so that it is rebuilt and never served.
func (s *Store) check(err error) error {
	if replica.IsDamage(err) {
		s.Fail(err)
	}
	return err
}

// Next waits for records, and appends them to dst. It returns none if ctx ends first. Call
// [Cursor.Done] after using them.
func (c *Cursor) Next(ctx context.Context, dst []Record) ([]Record, error) {
	s := c.store
	s.mu.Lock()
	l := &s.ledger
	// A replica that is catching up has the ledger of a later time than its log.
	last := func() uint64 { return min(uint64(l.Index), s.Log().Last().Index) }
	_ = s.changed.Until(ctx, &s.mu, func() bool { return c.index <= last() || l.Closed }) // the caller looks at ctx
	if start := max(l.Start, s.Log().Base().Offset); c.Offset < start {                   // on a full disk, the log is trimmed first
		dst, c.index = c.skip(dst, start, l.historyAt(start)), 0
	}
	var fences []byte
	if c.index == 0 {
		fences = l.fencesUpTo(c.Offset)
	}
	end, closed := last()+1, l.Closed
	s.mu.Unlock()

	if closed {
		return append(dst, Record{Header: wire.Header{Kind: wire.End, Offset: c.Offset}}), nil
	}
	if len(fences) > 0 {
		dst = append(dst, Record{Header: wire.Header{Kind: wire.Fence, Offset: c.Offset}, Body: fences})
	}
	dst, err := c.readWithin(ctx, dst, end)
	if errors.Is(err, commitlog.ErrTrimmed) {
		c.index, err = 0, nil // the next call finds out how much has gone
	}
	if commitlog.IsHole(err) {
		s.AwaitRepair(ctx, err)
		return dst, nil
	}
	return dst, s.check(err)
}

// skip moves on to an offset, with a gap for the messages before it.
func (c *Cursor) skip(dst []Record, offset, history int64) []Record {
	dst = append(dst, Record{Header: wire.Header{Kind: wire.History, Offset: c.Offset, Seq: history}})
	dst = append(dst, Record{Header: wire.Header{Kind: wire.Mark, Offset: offset, Count: offset - c.Offset}})
	c.Offset = offset
	return dst
}

// skipLost passes an entry that a salvage could not read. It may have been a fence, or begun a history.
func (c *Cursor) skipLost(dst []Record, e commitlog.Entry) []Record {
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	dst = c.skip(dst, e.Offset, s.ledger.historyAt(e.Offset+1))
	if fences := s.ledger.fencesUpTo(e.Offset); len(fences) > 0 {
		dst = append(dst, Record{Header: wire.Header{Kind: wire.Fence, Offset: c.Offset}, Body: fences})
	}
	return dst
}

func (c *Cursor) read(dst []Record, end uint64, size int) (_ []Record, err error) {
	if c.index == 0 {
		if c.index, err = c.store.Log().SeekOffset(c.Offset); err != nil {
			return dst, err
		}
	}
	if c.index >= end {
		return dst, nil
	}
	entries, err := c.store.Log().Read(c.index, end, size)
	if err != nil {
		return dst, err
	}
	for _, e := range entries {
		if e.Offset-e.Count > c.Offset {
			return dst, commitlog.ErrTrimmed
		}
		c.index++
		if e.Type == replica.TypeLost && e.Offset >= c.Offset {
			dst = c.skipLost(dst, e)
		}
		if e.Type != replica.TypeProposal || e.Offset < c.Offset {
			continue
		}
		h, body, err := wire.Parse(e.Data)
		if err != nil {
			return dst, err
		}
		if h.Kind == wire.Fence || h.Kind == wire.History || h.Kind == wire.Messages && e.Offset > c.Offset {
			h.Count, h.Offset = e.Offset-c.Offset, e.Offset
			dst = append(dst, Record{h, skipMessages(body, e.Count-h.Count), e.Time})
		}
		c.Offset = e.Offset
	}
	return dst, nil
}

func skipMessages(body []byte, n int64) []byte {
	var layout zmtp.Layout
	for range n {
		_, _ = layout.Scan(body, len(body)) // they were checked on the way in, and by checksum since
		body = body[layout.Size:]
	}
	return body
}
