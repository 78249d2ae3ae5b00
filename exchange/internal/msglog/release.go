package msglog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

const (
	// releaseBytes bounds a batch of messages that are due, unless it is one message.
	releaseBytes = 128 << 10
	// batchesPerPass bounds the batches that are read together. Messages that are due together may lie all over the
	// log, so a releaser that has fallen behind catches up by reading each entry for more of them.
	batchesPerPass = 32
	// carryBytes bounds one that is delayed again. It is small, since it is read whole for each of its messages.
	carryBytes = 16 << 10
	// carriesPerBarrier bounds the carried batches that lie in Raft ahead of a message that becomes due.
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
		select {
		case r.l.delayed.turn <- struct{}{}:
		case <-r.ctx.Done():
			return r.ctx.Err()
		}
		wait, err = r.step(schedule)
		<-r.l.delayed.turn
		if wait == 0 {
			continue
		}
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
		r.l.delayed.schedule, r.l.delayed.releaser = schedule, r
		r.restrictSchedule(r.l)
		r.changed.Broadcast()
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
	var due [][]delays.Message
	for now, bytes := r.l.delayed.now(), 0; len(due) < batchesPerPass && bytes < batchesPerPass*releaseBytes; {
		batch := r.takeDue(schedule, now)
		if len(batch) == 0 {
			break
		}
		due, bytes = append(due, batch), bytes+sizeOf(batch)
	}
	if err := r.reading(due, r.release); err != nil {
		return 0, err
	}
	if carried, err := r.keepUp(schedule); carried || err != nil || len(due) > 1 {
		return 0, err
	}
	if len(due) > 0 {
		return 0, clock.Sleep(r.ctx, releaseSpacing)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if next, ok := schedule.NextDue(); ok && r.mayRelease() {
		return time.Duration(min(max(next-r.l.delayed.now(), 0), time.Hour.Microseconds())) * time.Microsecond, nil
	}
	return time.Hour, nil // Maintenance wakes it long before.
}

// mayRelease is false in a stopped queue, where a message could expire before anybody may read it. The caller holds the lock.
func (r *releaser) mayRelease() bool { return r.settings.Running && r.diskFault() == nil }

// takeDue holds the lock for only one batch, so that publishers need not wait long.
func (r *releaser) takeDue(schedule *delays.Schedule, now int64) []delays.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.mayRelease() {
		return nil
	}
	return schedule.TakeDue(now, releaseBytes)
}

// release stores a batch of messages that are due.
func (r *releaser) release(due []delays.Message, encoded [][]byte) error {
	var update delays.Update
	update.Remove(due)
	stored := record.Messages{
		SentMicros: r.config.Clock.Now().UnixMicro(), Released: update.Encode(),
		Batch: message.Batch{Bytes: make([]byte, 0, sizeOf(due)), Count: int64(len(due))},
	}
	now := r.l.delayed.now()
	for i, m := range due {
		stored.Batch.Bytes = delays.AppendDue(stored.Batch.Bytes, encoded[i], now-m.Due)
	}
	var messages message.Reader
	for messages.Reset(stored.Batch); messages.Next(); {
		stored.PayloadBytes += int64(len(messages.Payload()))
	}
	return r.write(batchProposal{Messages: stored})
}

// keepUp lets retention have the entries that no delayed message needs, and carries some of the messages that are in
// its way. It reports whether it has carried any.
func (r *releaser) keepUp(schedule *delays.Schedule) (carried bool, _ error) {
	r.mu.Lock()
	if len(r.l.delayed.copiers) > 0 { // A message that is carried would be copied twice.
		r.mu.Unlock()
		return false, nil
	}
	var oldest [][]delays.Message
	for bytes := 0; bytes < carriesPerBarrier*carryBytes; {
		batch := schedule.TakeOldest(r.keepFrom, carryBytes)
		if len(batch) == 0 {
			break
		}
		oldest, bytes = append(oldest, batch), bytes+sizeOf(batch)
	}
	from := int64(0)
	// Each move of From may cost a checkpoint, so it waits for a round of maintenance.
	if len(oldest) == 0 && r.l.delayed.upkeepIsDue {
		from, r.l.delayed.upkeepIsDue = schedule.FirstEntry(), false
		r.keepFrom = r.carryDelayedBefore(from)
	}
	movesFrom := from > r.state.delayed.From
	r.mu.Unlock()

	if movesFrom {
		update := delays.Update{Change: delays.Change{From: from}}
		return false, r.write(delayProposal(record.Delay{Update: update.Encode()}))
	}
	if len(oldest) == 0 {
		return false, nil
	}
	if err := r.reading(oldest, r.carry); err != nil {
		return false, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return true, r.barrier(r.ctx, r.l)
}

// carry writes a batch of messages again at the log's end.
func (r *releaser) carry(oldest []delays.Message, encoded [][]byte) error {
	r.mu.Lock()
	update := r.newUpdate(r.l)
	r.mu.Unlock()
	update.Remove(oldest)
	for _, m := range oldest {
		update.Add(m.Due, m.Number, m.Size(), m.Point())
	}
	return r.write(delayProposal(record.Delay{Update: update.Encode(), Batch: batchOf(encoded)}))
}

func (r *releaser) write(p batchProposal) error {
	_, err := r.proposeBatch(r.ctx, r.l, p, func() (bool, error) { return r.ctx.Err() == nil, r.ctx.Err() })
	return err
}
