package msglog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file is the log's side of the steps that package keyspace decides on.

// keyTable is something that an Exchange remembers for each key beside its messages, and that follows the key to its next
// home. A table must neither use nor change what it has for keys outside the leadership's home. Its methods are called
// without the store's lock, and wait until the leader has read the table from the log.
type keyTable interface {
	// newCopier begins a copy of the table's part in a range.
	newCopier(keys bsonproto.KeyRange) tableCopier
	// receive proposes records that add a piece from another Exchange's copier. It must not keep the piece.
	receive(ctx context.Context, piece []byte) error
	// keepOnly proposes records that drop all keys outside a range, if there are any.
	keepOnly(ctx context.Context, keys bsonproto.KeyRange) error
}

// tableCopier makes the pieces for [keyTable.receive].
type tableCopier interface {
	// copy sends at least all that was applied before the call, apart from what earlier calls have sent. The range's
	// publishers wait for the last call, so its time should depend on what has changed, and not on the table's size.
	copy(ctx context.Context, send func(piece []byte) error) error
	close()
}

// The tables' numbers in a [wire.PieceFrame].
const (
	delayedTable = iota
	idTable
	lastValueTable
	formerHomeTable
	keyTables
)

// tables returns a leadership's tables by their numbers. Those that the queue does not use are nil.
func (s *Store) tables(l *leadership) (all [keyTables]keyTable) {
	all[formerHomeTable] = formerHomes{s, l}
	all[delayedTable] = delayedByKey{s, l}
	all[idTable] = idKeeper{s, l}
	if s.KeepsLast() {
		all[lastValueTable] = valueKeeper{s, l}
	}
	return all
}

// SourceConn is a connection from the target of a move to the leader of its source.
type SourceConn interface {
	// Copy has the source send what has changed since the last call, and calls receive with each piece. With cut, the
	// source first commits its handover, and the result is the fence on its log.
	Copy(ctx context.Context, cut bool, receive func(wire.PieceFrame) error) (fence []wire.EpochOffset, _ error)
	Close()
}

// The rounds of a copy get smaller, unless keys change faster than they are copied. It ends with one that is small,
// or with the last that is allowed.
const smallRoundBytes, maxRounds = 64 << 10, 8

// keyKeeper makes a leader's keys follow the queue's map.
type keyKeeper struct {
	*Store
	l        *leadership
	progress keyspace.Progress
	// source and fence belong to the move under way.
	source SourceConn
	fence  []wire.EpochOffset
}

// keepKeys runs a keyKeeper, an idKeeper and a valueKeeper whenever this replica leads an Exchange of a keyed queue, until ctx ends.
func (s *Store) keepKeys(ctx context.Context) {
	for s.wakeKeyKeeper.Wait(ctx) {
		s.mu.Lock()
		k, keyed := &keyKeeper{Store: s, l: s.leadership}, s.settings.Queue.Keyed != nil
		s.mu.Unlock()
		if k.l != nil && keyed {
			var helper sync.WaitGroup
			helper.Go(idKeeper{s, k.l}.run)
			valueKeeper{s, k.l}.start(&helper)
			k.run(k.l.ctx)
			helper.Wait()
			s.wakeKeyKeeper.Notify() // It may have taken the next one's signal.
		}
	}
}

// run returns when ctx ends. It tries a failed move again for as long as the map asks for that.
func (k *keyKeeper) run(ctx context.Context) {
	defer k.disconnect()
	for retry := backoff.Reconnect(); ctx.Err() == nil; {
		k.mu.Lock()
		queue, was := k.settings.Queue, k.l.home
		step, home, progress := k.progress.Next(k.settings.ID, was, *queue.Keys)
		k.mu.Unlock()
		err := k.do(ctx, step, queue, was, home)
		if err == nil {
			k.progress = progress
			if step == keyspace.TakeOver {
				retry.Reset()
			}
			continue
		}
		if ctx.Err() == nil {
			k.config.OnMoveFailed(err)
		}
		k.disconnect()
		k.progress = keyspace.Progress{}
		retry.Wait(ctx)
	}
}

func (k *keyKeeper) do(ctx context.Context, step keyspace.Step, queue bsonproto.Queue, was, home keyspace.Home) (err error) {
	switch step {
	case keyspace.Rest:
		k.disconnect()
		k.wakeKeyKeeper.Wait(ctx)
	case keyspace.Tidy:
		k.disconnect()
		err = k.Flush(ctx) // A failed copy's last records must be in the tables, to be dropped.
		for _, table := range k.tables(k.l) {
			if table != nil && err == nil {
				err = table.keepOnly(ctx, was.Keys)
			}
		}
	case keyspace.Copy:
		err = k.copy(ctx, queue)
	case keyspace.Cut:
		k.fence, err = k.source.Copy(ctx, true, func(piece wire.PieceFrame) error { return k.receive(ctx, piece) })
	case keyspace.Adopt:
		err = k.become(ctx, was, home, nil)
	case keyspace.TakeOver:
		err = k.become(ctx, was, home, k.fence)
	}
	return err
}

// copy copies the source's tables, and then what has changed meanwhile, so that little is left for after the handover.
func (k *keyKeeper) copy(ctx context.Context, queue bsonproto.Queue) (err error) {
	if k.source, err = k.config.OpenSource(ctx, queue); err != nil {
		return err
	}
	for round := 1; ; round++ {
		bytes := 0
		_, err := k.source.Copy(ctx, false, func(piece wire.PieceFrame) error {
			bytes += len(piece.Data)
			return k.receive(ctx, piece)
		})
		if err == nil {
			err = k.Flush(ctx)
		}
		if err != nil || bytes <= smallRoundBytes || round == maxRounds {
			return err
		}
	}
}

func (k *keyKeeper) receive(ctx context.Context, piece wire.PieceFrame) error {
	tables := k.tables(k.l)
	if piece.Table < 0 || piece.Table >= keyTables || tables[piece.Table] == nil {
		return fmt.Errorf("the source sent a piece of the table %d, which this Exchange does not have", piece.Table)
	}
	return tables[piece.Table].receive(ctx, piece.Data)
}

// become commits a fence and then a home, unless the Exchange has handed keys over since that was decided.
func (k *keyKeeper) become(ctx context.Context, was, home keyspace.Home, fence []wire.EpochOffset) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.l.home != was {
		return errors.New("its keys have changed meanwhile")
	}
	if unsafeNoFence { // It is false, except under the build tag roq_unsafe_no_fence.
		fence = nil
	}
	for positions := range slices.Chunk(fence, wire.MaxFences) {
		if err := k.propose(k.l, fenceRecord(positions)); err != nil {
			return err
		}
	}
	return k.commitHome(ctx, k.l, home)
}

func fenceRecord(positions []wire.EpochOffset) (fence record.Fence) {
	for _, p := range positions {
		fence.Positions = append(fence.Positions, record.EpochOffset(p))
	}
	return fence
}

func (k *keyKeeper) disconnect() {
	if k.source != nil {
		k.source.Close()
	}
	k.source, k.fence = nil, nil
}

// Handover is the source's side of one attempt at a move. One goroutine may use it.
type Handover struct {
	store *Store
	l     *leadership
	// version is that of the map which the move leads to.
	version int64
	copiers [keyTables]tableCopier
}

// BeginHandover fails unless the Exchange is the source of the move to a version. The caller must close the result.
func (s *Store) BeginHandover(version int64) (*Handover, error) {
	s.mu.Lock()
	h := &Handover{store: s, l: s.leadership, version: version}
	keys := s.settings.Queue.Keys
	_, err := h.homeAfter()
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	for number, table := range s.tables(h.l) {
		if table != nil {
			h.copiers[number] = table.newCopier(keys.Move.KeyRange)
		}
	}
	return h, nil
}

// homeAfter returns the home that the handover leads to. The caller holds the lock.
func (h *Handover) homeAfter() (keyspace.Home, error) {
	switch s := h.store; {
	case h.l == nil || s.leadership != h.l:
		return keyspace.Home{}, ErrNotLeader
	case s.settings.Queue.Keyed == nil:
		return keyspace.Home{}, errors.New("its queue is not keyed")
	default:
		return keyspace.HandOver(s.settings.ID, h.l.home, *s.settings.Queue.Keys, h.version)
	}
}

// Copy is the source's side of [SourceConn.Copy].
func (h *Handover) Copy(ctx context.Context, cut bool, send func(wire.PieceFrame) error) (fence []wire.EpochOffset, err error) {
	if cut {
		if fence, err = h.cut(ctx); err != nil {
			return nil, err
		}
	}
	for number, copier := range h.copiers {
		if copier != nil && err == nil {
			err = copier.copy(ctx, func(piece []byte) error { return send(wire.PieceFrame{Table: int64(number), Data: piece}) })
		}
	}
	return fence, err
}

// cut commits the handover, and returns the fence for the takeover. That repeats this Exchange's own fences, since a
// reader need not pass those to reach its end, and the Exchange may end before the ones that they name.
func (h *Handover) cut(ctx context.Context) ([]wire.EpochOffset, error) {
	s := h.store
	s.mu.Lock()
	defer s.mu.Unlock()
	home, err := h.homeAfter()
	if err == nil {
		err = s.commitHome(ctx, h.l, home)
	}
	if err != nil {
		return nil, err
	}
	queue := s.settings.Queue
	fence := []wire.EpochOffset{{Epoch: s.settings.Epoch, Offset: s.state.Offset}}
	for _, p := range s.state.fencesUpTo(s.state.Offset) {
		isListed := slices.ContainsFunc(queue.Exchanges, func(x bsonproto.Exchange) bool { return x.Epoch == p.Epoch })
		if isListed && p.Epoch != s.settings.Epoch {
			fence = append(fence, wire.EpochOffset(p))
		}
	}
	return fence, nil
}

// Close ends the attempt.
func (h *Handover) Close() {
	for _, copier := range h.copiers {
		if copier != nil {
			copier.close()
		}
	}
}
