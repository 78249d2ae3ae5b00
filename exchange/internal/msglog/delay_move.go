package msglog

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
)

// This file is how delayed messages follow their keys to another Exchange. While a range is being copied, none of its
// messages is released and none at all is carried, so the copy only ever has to add the newer ones.

// delayedByKey is the [keyTable] of a leadership's delayed messages.
type delayedByKey struct {
	*Store
	l *leadership
}

// restrictSchedule lets only those messages become due whose keys are at home, and are not being copied. The caller
// holds the lock.
func (s *Store) restrictSchedule(l *leadership) {
	if s.settings.Queue.Keyed == nil || l.delayed.schedule == nil {
		return
	}
	home, copied := l.home.Keys, slices.Collect(maps.Values(l.delayed.copiers))
	l.delayed.schedule.Restrict(func(point int64) bool {
		return home.Contains(point) && !slices.ContainsFunc(copied, func(r bsonproto.KeyRange) bool { return r.Contains(point) })
	})
	s.wakeReleaser.Notify()
}

// betweenSteps calls use while the releaser is between two of its steps. It does not if nothing is delayed.
func (t delayedByKey) betweenSteps(ctx context.Context, use func(*releaser, *delays.Schedule) error) error {
	select {
	case t.l.delayed.turn <- struct{}{}:
		defer func() { <-t.l.delayed.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	t.mu.Lock()
	err := t.changed.Until(ctx, &t.mu, func() bool { return t.l.delayed.schedule != nil || t.state.delayed.Count == 0 })
	r, schedule := t.l.delayed.releaser, t.l.delayed.schedule
	t.mu.Unlock()
	if err != nil || schedule == nil {
		return err
	}
	return use(r, schedule)
}

type delayedCopier struct {
	delayedByKey
	keys bsonproto.KeyRange
	// The messages up to sent are copied.
	sent delays.Location
}

func (t delayedByKey) newCopier(keys bsonproto.KeyRange) tableCopier {
	c := &delayedCopier{delayedByKey: t, keys: keys}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.l.delayed.copiers[c] = keys
	t.restrictSchedule(t.l)
	return c
}

func (c *delayedCopier) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.l.delayed.copiers, c)
	c.restrictSchedule(c.l)
}

// copy sends each piece as a [record.Delay], whose WallMicros is the time on the clock of its dues.
func (c *delayedCopier) copy(ctx context.Context, send func([]byte) error) error {
	var reader *releaser
	var messages []delays.Message
	err := c.betweenSteps(ctx, func(r *releaser, schedule *delays.Schedule) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		reader, messages = r, schedule.Select(c.sent, math.MaxInt, c.keys.Contains)
		c.sent = delays.Location{Entry: c.state.Index, At: math.MaxUint32}
		return nil
	})
	// The target numbers them anew, in the order in which they arrive.
	slices.SortFunc(messages, func(a, b delays.Message) int { return cmp.Compare(a.Number, b.Number) })
	for batches := range slices.Chunk(inBatches(messages, carryBytes), carriesPerBarrier) {
		if err != nil {
			break
		}
		var pieces [][]byte // They are sent after the read, whose memory must not wait for the target.
		err = reader.reading(batches, func(batch []delays.Message, encoded [][]byte) error {
			update := delays.Update{WallMicros: c.l.delayed.now()}
			for _, m := range batch {
				update.Add(m.Due, 0, m.Size(), m.Point())
			}
			pieces = append(pieces, record.Encode(record.Delay{Update: update.Encode(), Batch: batchOf(encoded)}))
			return nil
		})
		for i := 0; i < len(pieces) && err == nil; i++ {
			err = send(pieces[i])
		}
	}
	return err
}

// inBatches splits messages into runs of at most limit bytes, or of one message.
func inBatches(messages []delays.Message, limit int) (batches [][]delays.Message) {
	for len(messages) > 0 {
		n := 1
		for size := messages[0].Size(); n < len(messages) && size+messages[n].Size() <= limit; n++ {
			size += messages[n].Size()
		}
		batches, messages = append(batches, messages[:n]), messages[n:]
	}
	return batches
}

func batchOf(encoded [][]byte) message.Batch {
	return message.Batch{Bytes: slices.Concat(encoded...), Count: int64(len(encoded))}
}

// receive shifts all dues of an attempt alike, which keeps their order. The shift includes the time that the first
// piece took to arrive, so no message is early, whatever the two hosts' clocks say.
func (t delayedByKey) receive(ctx context.Context, piece []byte) error {
	decoded, err := record.Decode(piece)
	delay, _ := decoded.(record.Delay) // Any other record has no update, which fails below.
	theirs, parseErr := delays.ParseUpdate(delay.Update)
	if err := errors.Join(err, parseErr); err != nil {
		return err
	}
	t.mu.Lock()
	d, update := &t.l.delayed, t.newUpdate(t.l)
	if d.sourceShift == nil {
		d.sourceShift = new(d.now() - theirs.WallMicros)
	}
	for _, m := range theirs.Added {
		d.lastNumber++
		update.Add(m.Due+*d.sourceShift, d.lastNumber, m.Size(), m.Point())
	}
	t.mu.Unlock()
	delay.Update = update.Encode()
	_, err = t.proposeBatch(ctx, t.l, delayProposal(delay), func() (bool, error) { return true, nil })
	return err
}

func (t delayedByKey) keepOnly(ctx context.Context, keys bsonproto.KeyRange) (err error) {
	const removalsPerRecord = 8 << 10
	t.mu.Lock()
	t.l.delayed.sourceShift = nil
	t.mu.Unlock()
	var after delays.Location
	for more := true; more && err == nil; {
		more = false
		err = t.betweenSteps(ctx, func(r *releaser, schedule *delays.Schedule) error {
			var update delays.Update
			t.mu.Lock()
			update.Remove(schedule.Select(after, removalsPerRecord, func(point int64) bool { return !keys.Contains(point) }))
			schedule.Apply(update, 0)
			t.mu.Unlock()
			if len(update.Removed) == 0 {
				return nil
			}
			more, after = true, update.Removed[len(update.Removed)-1]
			return r.write(delayProposal(record.Delay{Update: update.Encode()}))
		})
	}
	return err
}
