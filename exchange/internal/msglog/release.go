package msglog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

const (
	// releaseBytes bounds a batch of messages that are due, unless it is one message.
	releaseBytes = 128 << 10
	// carryBytes bounds one that is delayed again. It is small, since it is read whole for each of its messages.
	carryBytes = 16 << 10
	// carriesPerBarrier bounds the records that lie in Raft ahead of a message that becomes due.
	carriesPerBarrier = 32
	// releaseSpacing lets messages that are due close together share a batch and an fsync.
	releaseSpacing = 5 * time.Millisecond
)

// releaser stores delayed messages when they are due, and keeps the others ahead of retention. One record both
// stores a message and ends its delay, so no crash can lose or repeat it.
type releaser struct {
	*Store
	// ctx ends with the leadership, or at a purge.
	ctx context.Context
	l   *leadership
	// keepFrom is the index before which no delayed message may stay.
	keepFrom int64
	// batch is that of the entry of the index batchEntry, which was read last.
	batch      []byte
	batchEntry int64
}

// runReleasers runs a releaser whenever this replica leads and has delayed messages, until ctx ends.
func (s *Store) runReleasers(ctx context.Context) {
	for s.wakeReleaser.Wait(ctx) {
		r := s.newReleaser()
		if r == nil {
			continue
		}
		err := r.run()
		if r.ctx.Err() != nil {
			s.wakeReleaser.Notify() // It may have taken the next one's signal.
		} else if !errors.Is(err, ErrNotLeader) {
			s.replica.Fail(fmt.Errorf("delayed messages: %w", err))
		}
		s.mu.Lock()
		r.l.delayed.stop()
		s.mu.Unlock()
	}
}

func (d *delayed) stop() {
	d.stopReleaser()
	d.schedule = nil
}

func (s *Store) newReleaser() *releaser {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leadership == nil || s.state.delayed.Count == 0 {
		return nil
	}
	r := &releaser{Store: s, l: s.leadership}
	r.ctx, r.l.delayed.stopReleaser = context.WithCancel(r.l.ctx)
	return r
}

// run returns only with an error, which is meaningless once ctx has ended.
func (r *releaser) run() error {
	schedule, err := r.load()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for err == nil {
		var wait time.Duration
		wait, err = r.step(schedule)
		if wait == 0 {
			continue
		}
		r.batch, r.batchEntry = nil, 0
		timer.Reset(wait)
		select {
		case <-timer.C:
		case <-r.wakeReleaser:
		case <-r.ctx.Done():
			return r.ctx.Err()
		}
	}
	return err
}

// load reads the schedule from the log. From then on, the store adds to it what it applies.
func (r *releaser) load() (*delays.Schedule, error) {
	r.mu.Lock()
	err := r.barrier(r.ctx, r.l) // A purge may be on its way.
	next := cmp.Or(r.state.delayed.From, r.state.Index+1)
	r.l.delayed.lastIndex = r.state.Index
	schedule := new(delays.Schedule)
	for err == nil && next <= r.l.delayed.lastIndex {
		from, end := next, r.state.Index+1
		r.mu.Unlock()
		err = r.scan(r.ctx, from, end, func(e commitlog.Entry) error { return r.replay(schedule, e) })
		r.mu.Lock()
		next = end
	}
	err = cmp.Or(err, r.ctx.Err())
	if err == nil {
		r.l.delayed.schedule = schedule
	}
	correction := schedule.Correction(r.state.delayed)
	r.mu.Unlock()
	if err == nil && correction.Change != (delays.Change{}) {
		err = r.write(delayProposal(record.Delay{Update: correction.Encode()}))
	}
	return schedule, err
}

// replay applies to schedule what an entry says about delayed messages.
func (r *releaser) replay(schedule *delays.Schedule, e commitlog.Entry) error {
	if e.Type != replica.TypeProposal {
		return nil
	}
	var encoded []byte
	switch decoded, err := record.Decode(e.Data); decoded := decoded.(type) {
	case record.Messages:
		encoded = decoded.Released
	case record.Delay:
		encoded = decoded.Update
	case record.Purge:
		if decoded.Delayed {
			*schedule = delays.Schedule{}
		}
	default:
		return err
	}
	if encoded == nil {
		return nil
	}
	update, err := delays.ParseUpdate(encoded)
	if int64(e.Index) <= r.l.delayed.inheritedUpTo { // An earlier leader wrote it.
		update.Inherit(r.l.delayed.clock.Origin)
	}
	schedule.Apply(update, int64(e.Index))
	return err
}

// step does the most urgent piece of work. If there is none, it returns how long to wait for some.
func (r *releaser) step(schedule *delays.Schedule) (wait time.Duration, _ error) {
	r.mu.Lock()
	now := r.l.delayed.now()
	// In a stopped queue, a message could expire before anybody may read it.
	mayRelease := r.settings.Running && r.diskFault() == nil
	var due []delays.Message
	if mayRelease {
		due = schedule.TakeDue(now, releaseBytes)
	}
	next, hasNext := schedule.NextDue()
	r.mu.Unlock()

	var err error
	if len(due) > 0 {
		err = r.release(due)
	}
	carried := false
	if err == nil {
		carried, err = r.keepUp(schedule)
	}
	switch {
	case err != nil || carried || len(due) > 0 && hasNext && next <= now:
		return 0, err
	case len(due) > 0:
		return 0, clock.Sleep(r.ctx, releaseSpacing)
	case mayRelease && hasNext:
		return time.Duration(min(next-now, time.Hour.Microseconds())) * time.Microsecond, nil
	}
	return time.Hour, nil // Maintenance wakes it long before.
}

// release stores messages that are due.
func (r *releaser) release(due []delays.Message) error {
	return r.reading(due, func(encoded [][]byte) error {
		var update delays.Update
		update.Remove(due)
		stored := record.Messages{SentMicros: r.config.Clock.Now().UnixMicro(), Released: update.Encode(), Batch: message.Batch{Count: int64(len(due))}}
		stored.Batch.Bytes = make([]byte, 0, -update.Bytes)
		now := r.l.delayed.now()
		for i, m := range due {
			stored.Batch.Bytes = delays.AppendDue(stored.Batch.Bytes, encoded[i], now-m.Due)
		}
		var messages message.Reader
		for messages.Reset(stored.Batch); messages.Next(); {
			stored.PayloadBytes += int64(len(messages.Payload()))
		}
		return r.write(batchProposal{Messages: stored})
	})
}

// keepUp lets retention have the entries that no delayed message needs, and carries some of the messages that are in
// its way. It reports whether it has carried any.
func (r *releaser) keepUp(schedule *delays.Schedule) (carried bool, err error) {
	for range carriesPerBarrier {
		r.mu.Lock()
		oldest, update := schedule.TakeOldest(r.keepFrom, carryBytes), r.newUpdate(r.l)
		r.mu.Unlock()
		if len(oldest) == 0 {
			break
		}
		if err := r.carry(oldest, update); err != nil {
			return false, err
		}
		carried = true
	}
	r.mu.Lock()
	if carried {
		defer r.mu.Unlock()
		return true, r.barrier(r.ctx, r.l)
	}
	// Each move of From may cost a checkpoint, so it waits for the next round of maintenance.
	first, isDue := schedule.FirstEntry(), r.l.delayed.upkeepIsDue
	r.l.delayed.upkeepIsDue = false
	movesFrom := isDue && first > r.state.delayed.From
	if isDue {
		r.keepFrom = r.carryDelayedBefore(first)
	}
	r.mu.Unlock()
	if movesFrom {
		update := delays.Update{Change: delays.Change{From: first}}
		err = r.write(delayProposal(record.Delay{Update: update.Encode()}))
	}
	return false, err
}

// carry writes messages again at the log's end.
func (r *releaser) carry(oldest []delays.Message, update delays.Update) error {
	update.Remove(oldest)
	for _, m := range oldest {
		update.Add(m.Due, m.Number, m.Size())
	}
	return r.reading(oldest, func(encoded [][]byte) error {
		batch := message.Batch{Bytes: slices.Concat(encoded...), Count: int64(len(oldest))}
		return r.write(delayProposal(record.Delay{Update: update.Encode(), Batch: batch}))
	})
}

func (r *releaser) write(p batchProposal) error {
	_, err := r.proposeBatch(r.ctx, r.l, p, func() (bool, error) { return r.ctx.Err() == nil, r.ctx.Err() })
	return err
}

// reading calls use with the bytes of some messages, once there is memory for them. It waits for the repair of damage.
func (r *releaser) reading(messages []delays.Message, use func(encoded [][]byte) error) error {
	lease := r.config.Memory.Pool(memory.Scratch).Lease()
	defer lease.Release()
	for {
		if err := cmp.Or(r.ctx.Err(), lease.Wait(r.ctx, r.ReadCost())); err != nil {
			return err
		}
		encoded, err := r.read(messages)
		if err == nil {
			return use(encoded)
		}
		if !commitlog.IsHole(err) {
			return err
		}
		lease.Release()
		r.replica.AwaitRepair(r.ctx, err)
	}
}

// read goes through the log in its order, and so reads each entry once.
func (r *releaser) read(messages []delays.Message) ([][]byte, error) {
	order := make([]int, len(messages))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int { return delays.CompareLocations(messages[i], messages[j]) })
	encoded := make([][]byte, len(messages))
	for _, i := range order {
		at, size := messages[i].Location(), int64(messages[i].Size())
		if err := r.readBatch(at.Entry); err != nil {
			return nil, err
		}
		if at.At+size > int64(len(r.batch)) {
			return nil, fmt.Errorf("entry %d lacks a message that it describes", at.Entry)
		}
		encoded[i] = r.batch[at.At : at.At+size]
		if len(messages) > 1 { // Otherwise each might keep a whole entry in memory.
			encoded[i] = slices.Clone(encoded[i])
		}
	}
	return encoded, nil
}

func (r *releaser) readBatch(index int64) error {
	if index == r.batchEntry {
		return nil
	}
	entries, err := r.log.Read(uint64(index), uint64(index)+1, 0)
	if err != nil {
		return err
	}
	decoded, err := record.Decode(entries[0].Data)
	delay, _ := decoded.(record.Delay) // The caller finds any other record too short.
	r.batch, r.batchEntry = delay.Batch.Bytes, index
	return err
}
