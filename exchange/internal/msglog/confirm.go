package msglog

import (
	"context"

	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// This file tells a publisher what has become of its batches.

// published is a publisher's batch as its record has it, whether or not it is delayed.
type published struct {
	record.Dedupe
	publisher uint64
	first     int64
	batch     message.Batch
}

func publishedIn(r record.Record) (_ published, isBatch bool) {
	switch r := r.(type) {
	case record.Messages:
		return published{r.Dedupe, r.Publisher, r.First, r.Batch}, true
	case record.Delay:
		return published{r.Dedupe, r.Publisher, r.First, r.Batch}, true
	case record.Values:
		return published{batch: r.Batch}, true
	default:
		return published{}, false
	}
}

// next returns the number after that of the batch's last message.
func (p *published) next() int64 { return p.first + p.batch.Count + p.Duplicates }

// confirmFrames calls send with the frames that confirm the batch, which is in the entry e.
func (p *published) confirmFrames(e commitlog.Entry, send func(wire.Frame)) error {
	if p.Duplicates > 0 {
		frame, err := duplicatesFrame(p.first, p.Dedupe)
		if err != nil {
			return err
		}
		send(frame)
	}
	confirm := wire.ConfirmFrame{Next: p.next(), Offset: e.Offset, End: e.Offset}
	if e.Count > 0 {
		confirm.StoredMicros = e.Time
	}
	send(confirm.Frame())
	return nil
}

// addBatch notes a batch that is being applied.
func (s *state) addBatch(e commitlog.Entry, p published) {
	s.LargestBatch = max(s.LargestBatch, len(p.batch.Bytes))
	if p.HasIDs {
		s.ids.AddBatch(s.Index, e.Offset-e.Count)
	}
	if p.publisher == 0 {
		return
	}
	stored := storedPublisher{ID: int64(p.publisher), Next: p.next(), Offset: e.Offset}
	if e.Count == 0 {
		stored.Index = s.Index
	} else if p.Duplicates == 0 { // Without the list of duplicates, a confirm that has a time would give wrong places.
		stored.Micros = e.Time
	}
	s.publishers[p.publisher] = stored
}

// finishBatch confirms a batch. A leadership begins after all earlier entries are applied, so this is its oldest.
func (s *Store) finishBatch(e commitlog.Entry, p published) {
	l := s.leadership
	l.unappliedLeases[0].Release()
	l.unappliedLeases, l.unappliedBytes = l.unappliedLeases[1:], l.unappliedBytes-int64(len(p.batch.Bytes))
	s.duplicates += p.Duplicates
	if session := l.publishers[p.publisher]; session != nil && session.send != nil {
		_ = p.confirmFrames(e, session.send) // This leader has encoded the list of duplicates.
	}
}

// confirm tells a connected publisher how far its messages are stored. The caller holds the lock.
func (s *Store) confirm(id uint64) {
	if session := s.leadership.publishers[id]; session != nil && session.send != nil {
		stored, _ := s.state.publisher(session.publisher)
		session.send(wire.ConfirmFrame{Next: stored.Next, Offset: stored.Offset, StoredMicros: stored.Micros, End: s.state.Offset}.Frame())
	}
}

// confirmAgain finds in the log the batches whose confirms were lost, since the state has the place of only
// the last. It gives up on the rest if the log cannot be read for now.
func (session *Session) confirmAgain(ctx context.Context, hello wire.Hello, send func(wire.Frame)) error {
	s := session.store
	s.mu.Lock()
	err := s.barrier(ctx, session.leadership) // The last connection's batches may still be on their way.
	stored, _ := s.state.publisher(session.publisher)
	s.mu.Unlock()
	cursor := s.NewCursor(hello.Offset, memory.Outgoing)
	defer cursor.ReleaseAll()
	last := wire.ConfirmFrame{Next: hello.Next}
	cursor.onRecord = func(e commitlog.Entry, r record.Record) error {
		p, _ := publishedIn(r)
		if p.publisher != uint64(stored.ID) || p.first < last.Next {
			return nil
		}
		last = wire.ConfirmFrame{Next: p.next(), Offset: e.Offset}
		return p.confirmFrames(e, send)
	}
	isBeforeLast := func() bool {
		return cursor.Offset() < stored.Offset || cursor.Offset() == stored.Offset && int64(cursor.index) <= stored.Index
	}
	for isStuck := false; err == nil && !isStuck && last.Next < stored.Next && isBeforeLast(); {
		reading, cancel := context.WithTimeout(ctx, wire.MaxSilence)
		before := cursor.index
		_, err = cursor.Next(reading, nil)
		isStuck = reading.Err() != nil && cursor.index == before
		cancel()
		cursor.ReleaseItems()
		last.End = cursor.Offset()
		send(last.Frame()) // It is a heartbeat.
	}
	return err
}
