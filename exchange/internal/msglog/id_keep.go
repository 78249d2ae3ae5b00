package msglog

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/ids"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file is how a leader writes IDs to the log, keeps them ahead of retention, and lets them expire.

const (
	// The tail is written once it has a block of IDs, or spans maxTailBytes of the log or one step of the window. The
	// clock is recorded once in each step too. So an ID may be remembered, and a restart may lose, about a step.
	maxTailBytes, stepsPerWindow = 8 << 20, 32
	// A new leader reads at most about maxChainCost, and chainFactor times the IDs' size, to find those.
	maxChainCost, chainFactor = 16 << 20, 3
	// updatesPerBarrier bounds the carried IDs that lie in Raft ahead of a publisher's batch.
	updatesPerBarrier = 32
)

// idKeeper looks after a leadership's IDs, and is their [keyTable]. Its methods take the store's lock for one block at a
// time, so that publishers need not wait long.
type idKeeper struct {
	*Store
	l *leadership
}

// run returns when the leadership ends.
func (k idKeeper) run() {
	ctx := k.l.ctx
	err := k.load(ctx)
	for err == nil && k.l.ids.upkeepIsDue.Wait(ctx) {
		err = k.upkeep(ctx)
	}
	if ctx.Err() == nil && !errors.Is(err, ErrNotLeader) {
		k.replica.Fail(fmt.Errorf("remembered IDs: %w", err))
	}
}

// write proposes an update with some of the table's blocks. It sets the fields that describe the table. The caller holds the lock.
func (k idKeeper) write(table *ids.Table, u ids.Update) error {
	if k.l.closeProposed || k.state.Closed { // No record follows that, and no key comes back.
		return nil
	}
	r := &k.l.ids
	u.Clock, u.Count, u.From, u.Earlier = k.idClock(k.l), table.Len(), max(u.From, r.written.From), k.state.ids.Heads
	encoded := u.Encode()
	for _, b := range u.Blocks {
		b.Record = ids.Location{Entry: k.state.Index + 1, Cost: r.chainCost}
	}
	r.written, r.chainCost = ids.Change{Clock: u.Clock, Count: u.Count, From: u.From}, r.chainCost+ids.ReadCost(len(encoded))
	return k.propose(k.l, record.IDs{Update: encoded})
}

// writeTail proposes the IDs of all batches so far, and drops from earlier updates those outside a range. The caller
// holds the lock.
func (k idKeeper) writeTail(keys bsonproto.KeyRange) (err error) {
	table := k.l.ids.table
	runs := ids.Pack(table.TakeUnwritten())
	if len(runs) == 0 {
		runs = append(runs, nil)
	}
	for i := 0; i < len(runs) && err == nil; i++ {
		err = k.write(table, ids.Update{Change: ids.Change{EndsTail: i == len(runs)-1}, Keys: keys, Blocks: runs[i]})
	}
	return err
}

// boundTail writes the tail, unless it still fits in a block with so many more IDs. The caller holds the lock.
func (k idKeeper) boundTail(more int) error {
	if unwritten := k.l.ids.table.Unwritten(); unwritten > 0 && unwritten+more > ids.BlockIDs {
		return k.writeTail(keyspace.All())
	}
	return nil
}

// trimLimit returns how far a trim that is about to be proposed may go toward an offset. It must not take a message
// whose ID is in no update, since an export leaves out such messages. The caller holds the lock.
func (k idKeeper) trimLimit(offset int64) int64 {
	summary := &k.state.ids
	if summary.Tail == 0 || offset <= summary.TailOffset {
		return offset
	}
	if k.l.ids.table == nil || k.writeTail(keyspace.All()) != nil { // If that fails, the trim would too.
		return summary.TailOffset
	}
	return offset
}

// upkeep is the work of one round of maintenance.
func (k idKeeper) upkeep(ctx context.Context) error {
	k.mu.Lock()
	table, now, window := k.l.ids.table, k.idClock(k.l), k.settings.Queue.Keyed.DedupeWindow().Microseconds()
	expired := table.Select(func(b *ids.Block) bool { return b.Record.Entry != 0 && now-b.Added > window })
	k.mu.Unlock()
	k.drop(table, expired, func(ids.ID, ids.Place) bool { return true })

	k.mu.Lock()
	var oldest []*ids.Block
	if before := k.carryIDsBefore(table); before != 0 {
		oldest = table.Select(func(b *ids.Block) bool { return b.Record.Entry != 0 && b.Record.Entry < before })
	}
	k.mu.Unlock()
	if err := k.carry(ctx, table, oldest); err != nil {
		return err
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	r, step, usage := &k.l.ids, window/stepsPerWindow, k.state.usage
	tailIsLong := k.state.ids.Tail != 0 && usage.end().total()-usage.afterEntry(k.state.ids.Tail).total() >= maxTailBytes
	if table.Unwritten() > 0 && (tailIsLong || now-r.tailSince >= step) {
		if err := k.writeTail(keyspace.All()); err != nil {
			return err
		}
	}
	from := table.Oldest().Entry
	isDue := table.Len() > 0 && now-r.written.Clock >= step || table.Len() == 0 && r.written.Count > 0
	if from > r.written.From || isDue {
		return k.write(table, ids.Update{Change: ids.Change{From: from}, Keys: keyspace.All()})
	}
	return nil
}

// drop forgets the unwanted IDs of some blocks, and returns their number.
func (k idKeeper) drop(table *ids.Table, blocks []*ids.Block, isUnwanted func(ids.ID, ids.Place) bool) (dropped int) {
	for _, b := range blocks {
		k.mu.Lock()
		dropped += table.Drop(b, isUnwanted)
		k.l.ids.memory.Set(int(table.Bytes()))
		k.mu.Unlock()
	}
	return dropped
}

// carryIDsBefore returns the index before which IDs must be written again at the log's end, or 0. As for kept jobs, that is
// only when it gains more than it writes. The caller holds the lock.
func (k idKeeper) carryIDsBefore(table *ids.Table) int64 {
	oldest, bytes := table.Oldest(), table.StoredBytes()
	switch {
	case oldest.Entry == 0 || bytes > maxKeptOnFullDisk && k.diskFault() != nil:
		return 0
	case k.l.ids.chainCost-oldest.Cost >= maxChainCost+chainFactor*bytes:
		return math.MaxInt64
	}
	return k.carryBefore(oldest.Entry, bytes)
}

// carry writes some blocks at the log's end.
func (k idKeeper) carry(ctx context.Context, table *ids.Table, blocks []*ids.Block) (err error) {
	k.mu.Lock()
	runs := ids.Pack(blocks)
	k.mu.Unlock()
	for i := 0; i < len(runs) && err == nil; i++ {
		k.mu.Lock()
		err = k.write(table, ids.Update{Keys: keyspace.All(), Blocks: runs[i]})
		if err == nil && (i+1)%updatesPerBarrier == 0 {
			err = k.barrier(ctx, k.l)
		}
		k.mu.Unlock()
	}
	return err
}

// applyIDs takes the encoded update of the record that is being applied.
func (s *state) applyIDs(update []byte) error {
	change, err := ids.ParseChange(update)
	if err == nil {
		s.ids.Apply(change, s.Index)
	}
	return err
}
