package msglog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/roq-go/roq/exchange/internal/lastvalues"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// This file is how a leader's index of last values follows the log, like any reader, so that Raft never waits for it.
// Clients use the index in last_serve.go, last_upkeep.go keeps the values ahead of retention, and last_move.go takes
// them to another Exchange.

// lastValues is what a leadership knows of last values beyond the state. The store's lock guards its first fields.
type lastValues struct {
	// The index has the entries up to indexed, which is 0 until it is loaded. indexedBytes is the log's usage up to there.
	indexed, indexedBytes int64
	// count and bytes are those of the index, and atHome counts the values of the Exchange's own keys.
	count, bytes, atHome int64
	// changed is broadcast when those have changed, or the summary has.
	changed notify.Cond
	// purgedAt is the offset at which the values were last purged.
	purgedAt int64

	// mu guards the other fields. It is never held together with the store's lock, since some uses take long.
	mu      sync.Mutex
	index   *lastvalues.Index
	copiers []*valueCopier
}

// use calls do with the index, which must be loaded.
func (v *lastValues) use(do func(*lastvalues.Index)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	do(v.index)
}

func (s *Settings) keepsLast() bool { return s.Queue.Keyed != nil && s.Queue.Keyed.KeepLast }

// valueKeeper is the last values of one leadership, and their [keyTable].
type valueKeeper struct {
	*Store
	l *leadership
}

// start keeps the values until the leadership ends, if the queue has any.
func (k valueKeeper) start(running *sync.WaitGroup) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.settings.keepsLast() {
		k.l.values.indexedBytes = k.state.usage.end().total()
		for _, run := range []func(context.Context) error{k.follow, k.keepUp} {
			running.Go(func() {
				if err := run(k.l.ctx); k.l.ctx.Err() == nil && !errors.Is(err, ErrNotLeader) {
					k.replica.Fail(fmt.Errorf("last values: %w", err))
				}
			})
		}
	}
}

// follow loads the index, and then gives it each entry that is applied. It returns only with an error.
func (k valueKeeper) follow(ctx context.Context) error {
	v := &k.l.values
	k.mu.Lock()
	summary, parts, last, bytes := k.state.values, k.settings.Queue.Keyed.Parts, k.state.Index, k.state.usage.end().total()
	k.mu.Unlock()
	index, err := k.loadValues(ctx, summary, parts, last)
	if err != nil {
		return err
	}
	index.OnChange = v.noteChange
	v.use(func(*lastvalues.Index) { v.index = index })
	for {
		k.recount(func() { v.indexed, v.indexedBytes = max(last, 1), bytes }) // Raft's own entries come first.
		next := last + 1
		if err := k.await(ctx, func() bool {
			last, bytes = k.state.Index, k.state.usage.end().total()
			return last >= next
		}); err != nil {
			return err
		}
		if err := k.scan(ctx, next, last+1, func(e commitlog.Entry) error {
			v.mu.Lock()
			defer v.mu.Unlock()
			return indexEntry(index, e)
		}); err != nil {
			return err
		}
	}
}

// recount copies the index's figures to where the store's lock guards them, and makes another change there.
func (k valueKeeper) recount(change func()) {
	v, home := &k.l.values, k.Home()
	var count, bytes, atHome int64
	v.use(func(x *lastvalues.Index) {
		count, bytes = x.Total()
		atHome = x.CountIn(home.Keys)
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	v.count, v.bytes, v.atHome = count, bytes, atHome
	change()
	v.changed.Broadcast()
}

// loadValues returns the index as it was after the entry last, given the summary at that entry.
func (s *Store) loadValues(ctx context.Context, summary lastvalues.Summary, parts int, last int64) (*lastvalues.Index, error) {
	for from := summary.ScanFrom; ; from = summary.From {
		index, lostSome := lastvalues.NewIndex(parts), false
		if err := s.scan(ctx, from, last+1, func(e commitlog.Entry) error {
			lostSome = lostSome || e.Type == replica.TypeLost && e.Count == 0
			return indexEntry(index, e)
		}); err != nil {
			return nil, err
		}
		// If a salvage may have lost a description, the values themselves are read.
		if !lostSome || from == summary.From {
			index.FinishLoad(summary.From)
			return index, nil
		}
	}
}

// indexEntry gives an index what an entry says about last values.
func indexEntry(index *lastvalues.Index, e commitlog.Entry) error {
	if e.Type != replica.TypeProposal {
		return nil
	}
	if m, ok := record.DecodeMessages(e.Data); ok {
		index.ApplyMessages(int64(e.Index), e.Time, m.Batch)
		return nil
	}
	decoded, err := record.Decode(e.Data)
	r, ok := decoded.(record.Values)
	if !ok {
		return err
	}
	update, err := lastvalues.ParseUpdate(r.Update)
	if err == nil {
		index.Apply(int64(e.Index), update, r.Batch)
	}
	return err
}

// applyValues takes a record that is being applied.
func (s *state) applyValues(r record.Values) error {
	summary, err := lastvalues.ParseSummary(r.Update)
	if err == nil {
		s.values = cmp.Or(summary, s.values)
	}
	return err
}

// finishValues follows a record that this leader has just applied. The caller holds the lock.
func (s *Store) finishValues(r record.Values) {
	if r.Purges {
		s.leadership.values.purgedAt = s.state.Offset
	}
	s.leadership.values.changed.Broadcast()
}

// awaitIndex returns nil once the index has all that is applied now. The caller holds the lock.
func (k valueKeeper) awaitIndex(ctx context.Context) error {
	v, applied := &k.l.values, k.state.Index
	return k.awaitValues(ctx, func() bool { return v.indexed >= max(applied, 1) })
}

// awaitValues waits until done returns true. It also waits for the first summary, before which retention would take
// any value. The caller holds the lock, and ctx must end with the leadership.
func (k valueKeeper) awaitValues(ctx context.Context, done func() bool) error {
	err := k.l.values.changed.Until(ctx, &k.mu, func() bool { return k.state.values.From != 0 && done() })
	if k.leadership != k.l {
		return ErrNotLeader
	}
	return err
}

// catchUp returns nil once the index has all that is applied now.
func (k valueKeeper) catchUp(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.awaitIndex(ctx)
}

// write proposes a record. It fails with [ErrNotLeader] once the Exchange is ending.
func (k valueKeeper) write(ctx context.Context, r record.Values) error {
	_, err := k.proposeBatch(ctx, k.l, valuesProposal(r), func() (bool, error) {
		if k.l.closeProposed || k.state.Closed {
			return false, ErrNotLeader
		}
		return true, nil
	})
	return err
}

// commit is write, and returns nil once the record is applied.
func (k valueKeeper) commit(ctx context.Context, r record.Values) error {
	if err := k.write(ctx, r); err != nil {
		return err
	}
	return k.flush(ctx)
}

func (k valueKeeper) flush(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.barrier(ctx, k.l)
}

func valuesProposal(r record.Values) batchProposal {
	return batchProposal{Messages: record.Messages{Batch: r.Batch}, values: &r}
}

// valuesRecord returns the record of an update and of those messages that could be read.
func valuesRecord(u lastvalues.Update, messages ...lastvalues.Message) record.Values {
	var batch message.Batch
	for _, m := range messages {
		if m.Encoded != nil {
			u.Origins = append(u.Origins, m.Origin)
			batch.Bytes, batch.Count = append(batch.Bytes, m.Encoded...), batch.Count+1
		}
	}
	return record.Values{Update: u.Encode(), Batch: batch, Purges: u.PurgeBefore != 0}
}

// hasValues reports whether a leader may have values, also of keys whose move is not finished. The caller holds the lock.
func (s *Store) hasValues(l *leadership) bool {
	return s.settings.keepsLast() && (l.values.count > 0 || l.values.indexed < s.state.Index)
}
