package msglog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/ids"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file is how a leader tells duplicates from new messages. It keeps their IDs in the log (id_keep.go), from where
// the next leader reads them (id_load.go), and passes them on with their keys (id_move.go).

// ErrLoadingIDs says that a batch has IDs, and must be given again after [Session.AwaitIDs].
var ErrLoadingIDs = errors.New("the leader is still reading the remembered IDs from its log")

var errNoRoomForIDs = errors.New("no room: remembered IDs have filled their share of the host's memory; " +
	"wait until some expire, raise --max-memory, or use a queue with a shorter --dedupe-window")

// rememberedIDs is what a leadership knows of IDs beyond the state. The store's lock guards it.
type rememberedIDs struct {
	// table also has the IDs that are proposed and not applied, which is safe since the leadership ends if one is dropped.
	// It is nil until it has been read from the log.
	table  *ids.Table
	memory *memory.Lease
	// clockAtOpen is the log's clock at the store's uptime 0.
	clockAtOpen int64
	// tailSince is the time of the first unwritten ID, and written the change that was proposed last.
	tailSince int64
	written   ids.Change
	// chainCost is the [ids.Location.Cost] of the next update.
	chainCost   int64
	upkeepIsDue notify.Signal
}

func (s *Store) newRememberedIDs() rememberedIDs {
	return rememberedIDs{
		memory: new(s.config.Memory.Pool(memory.IDs).Lease()), upkeepIsDue: notify.NewSignal(),
		clockAtOpen: s.state.ids.Clock - s.idClockSeenAt.Microseconds(),
	}
}

// idClock reads the log's clock, by which IDs grow old.
func (s *Store) idClock(l *leadership) int64 { return l.ids.clockAtOpen + s.uptime().Microseconds() }

// hasIDTable reports whether the leader knows the IDs. The caller holds the lock.
func (s *Store) hasIDTable(l *leadership) bool {
	if l.ids.table == nil && s.state.ids.IsEmpty() {
		l.ids.table = ids.NewTable()
	}
	return l.ids.table != nil
}

// awaitIDTable returns nil once the leader knows the IDs. The caller holds the lock.
func (s *Store) awaitIDTable(ctx context.Context, l *leadership) error {
	err := s.changed.Until(ctx, &s.mu, func() bool { return s.leadership != l || s.hasIDTable(l) })
	if s.leadership != l {
		return ErrNotLeader
	}
	return err
}

// AwaitIDs returns nil once the session can take batches with IDs. It gives up when the publisher is likely to have done so.
func (session *Session) AwaitIDs(ctx context.Context) error {
	const timeout = 30 * time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, ErrLoadingIDs)
	defer cancel()
	session.store.mu.Lock()
	defer session.store.mu.Unlock()
	return session.store.awaitIDTable(ctx, session.leadership)
}

// batchIDs has the ID of each message of a [keyedBatch], in memory that it reuses. Those of messages without one are zero.
type batchIDs struct {
	hasher ids.Hasher
	all    []ids.ID
}

func (b *batchIDs) hash(batch *keyedBatch) {
	b.all = b.all[:0]
	for i := 0; batch.hasIDs && i < len(batch.messages); i++ {
		var id ids.ID
		if m := &batch.messages[i]; len(m.ID) > 0 {
			id = b.hasher.Hash(m.Hash.Point(), m.Key, m.ID)
		}
		b.all = append(b.all, id)
	}
}

// checkRoomForIDs fails once a table has taken four times what is left of the host's share. So one Exchange can use most
// of that, and still leaves some to the others. The caller holds the lock.
func (s *Store) checkRoomForIDs(table *ids.Table) error {
	if table.Bytes()/4 >= s.config.Memory.Pool(memory.IDs).Left() {
		return errNoRoomForIDs
	}
	return nil
}

// checkRoomForBatch is [Store.checkRoom] for the session's batch, whose duplicates need none. The caller holds the lock.
func (session *Session) checkRoomForBatch() error {
	s, table := session.store, session.leadership.ids.table
	full := s.checkRoom()
	if !session.batch.hasIDs {
		return full
	}
	fullOfIDs := s.checkRoomForIDs(table)
	if full == nil && fullOfIDs == nil || s.diskFault() != nil {
		return full
	}
	for _, id := range session.ids.all {
		switch hasID := id != (ids.ID{}); {
		case hasID && table.Has(id):
		case full != nil:
			return full
		case hasID:
			return fullOfIDs
		}
	}
	return nil
}

// rememberIDs adds the IDs of the session's batch to the table, and returns the messages that are duplicates. The batch
// must be the next proposal, at a Unix time. The caller holds the lock.
func (session *Session) rememberIDs(micros int64, isDelayed bool) (duplicates []wire.Duplicate) {
	s, l := session.store, session.leadership
	table, now := l.ids.table, s.idClock(l)
	if table.Unwritten() == 0 {
		l.ids.tailSince = now
	}
	place, offset := ids.Place{Exchange: int64(s.settings.ID)}, l.proposedOffset
	for i, id := range session.ids.all {
		table.Prefetch(session.ids.all, i)
		if !isDelayed {
			place.Offset, place.Micros = offset+1, micros
		}
		if id != (ids.ID{}) {
			if first, isDuplicate := table.Insert(id, place, now); isDuplicate {
				duplicates = append(duplicates, wire.Duplicate{Index: int64(i), Exchange: first.Exchange, Offset: first.Offset, StoredMicros: first.Micros})
				continue
			}
		}
		offset++
	}
	l.ids.memory.Set(int(table.Bytes()))
	return duplicates
}

// without returns p, whose batch has these messages, with a list of the duplicates in their place.
func (p batchProposal) without(duplicates []wire.Duplicate, messages []KeyedMessage) batchProposal {
	dedupe := record.Dedupe{Duplicates: int64(len(duplicates)), List: ids.EncodeDuplicates(duplicates)}
	var all delays.Update
	if p.delay != nil {
		all, _ = delays.ParseUpdate(p.delay.Update) // This leader has encoded it.
	}
	update := delays.Update{WallMicros: all.WallMicros, Skew: all.Skew}
	size := len(p.Batch.Bytes)
	for _, d := range duplicates {
		size -= len(messages[d.Index].Encoded)
	}
	p.Batch, p.PayloadBytes = message.Batch{Bytes: make([]byte, 0, size)}, 0
	for i, m := range messages {
		if len(duplicates) > 0 && duplicates[0].Index == int64(i) {
			duplicates = duplicates[1:]
			continue
		}
		p.Batch = message.Batch{Bytes: append(p.Batch.Bytes, m.Encoded...), Count: p.Batch.Count + 1}
		p.PayloadBytes += int64(m.PayloadSize)
		dedupe.HasIDs = dedupe.HasIDs || len(m.ID) > 0
		if p.delay != nil {
			update.Add(all.Added[i].Due, all.Added[i].Number, len(m.Encoded), m.Hash.Point())
		}
	}
	p.Dedupe = dedupe
	if p.delay != nil {
		p.delay = &record.Delay{Publisher: p.Publisher, First: p.delay.First, Update: update.Encode(), Batch: p.Batch, Dedupe: dedupe}
	}
	return p
}

// duplicatesFrame returns the frame for the duplicates in the record of a batch that starts at the message first.
func duplicatesFrame(first int64, dedupe record.Dedupe) (wire.Frame, error) {
	duplicates, err := ids.ParseDuplicates(dedupe.List)
	if err == nil && int64(len(duplicates)) != dedupe.Duplicates {
		err = fmt.Errorf("a list of %d duplicates says that it has %d", len(duplicates), dedupe.Duplicates)
	}
	return wire.DuplicatesFrame{First: first, Messages: duplicates}.Frame(), err
}

// idStatus returns how many IDs a leader remembers, and fails if it has no room for more. The caller holds the lock.
func (s *Store) idStatus(l *leadership) (count int64, full error) {
	switch table := l.ids.table; {
	case table == nil:
		return s.state.ids.Count, nil
	case table.Len() == 0:
		return 0, nil
	default:
		return table.Len(), s.checkRoomForIDs(table)
	}
}
