package msglog

import (
	"cmp"
	"context"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file is how delayed messages enter the log, and release.go how they leave it.

// delayed is what a leadership knows of delayed messages beyond the state. The store's lock guards it.
type delayed struct {
	clock      delays.Clock
	began      time.Time
	lastNumber int64
	// Earlier leaders wrote the entries up to the index inheritedUpTo. No entry after lastIndex delays a message.
	inheritedUpTo, lastIndex int64
	// schedule is nil until a releaser has read it from the log, and stopReleaser ends that releaser.
	schedule     *delays.Schedule
	stopReleaser context.CancelFunc
	releaser     *releaser
	// turn is held, by putting a value in, during each of the releaser's steps.
	turn chan struct{}
	// copiers has the ranges that are being copied to other Exchanges. sourceShift turns the dues that are being
	// copied from one into this leader's.
	copiers     map[*delayedCopier]bsonproto.KeyRange
	sourceShift *int64
	// purged counts the messages that the last purge has deleted.
	purged int64
	// upkeepIsDue is set once in each round of maintenance.
	upkeepIsDue bool
}

func (s *Store) newDelayed() delayed {
	return delayed{
		clock: delays.Clock{Origin: s.config.Clock.Now().UnixMicro()}, began: time.Now(),
		lastNumber: s.state.delayed.LastNumber, inheritedUpTo: s.state.Index, stopReleaser: func() {},
		turn: make(chan struct{}, 1), copiers: map[*delayedCopier]bsonproto.KeyRange{},
	}
}

func (d *delayed) now() int64 { return d.clock.Now(time.Since(d.began)) }

// newUpdate returns an empty update with the present time. The caller holds the lock.
func (s *Store) newUpdate(l *leadership) delays.Update {
	return l.delayed.clock.NewUpdate(l.delayed.now(), s.config.Clock.Now().UnixMicro())
}

// Delay is [Session.Append] for a batch whose messages are all delayed.
func (session *Session) Delay(ctx context.Context, frame wire.BatchFrame) (proposed bool, _ error) {
	s, l := session.store, session.leadership
	session.scanKeys(frame.Batch)
	s.mu.Lock()
	update, number := s.newUpdate(l), l.delayed.lastNumber
	l.delayed.lastNumber += frame.Batch.Count
	s.mu.Unlock()
	var r message.Reader
	r.Reset(frame.Batch)
	for i := 0; r.Next(); i++ {
		var point int64
		if session.keyed != nil {
			point = session.batch.messages[i].Hash.Point()
		}
		number++
		update.Add(update.Due(r.Attributes()), number, len(r.Encoded()), point)
	}
	delay := record.Delay{Publisher: session.id, First: frame.First, Update: update.Encode(), Batch: frame.Batch}
	return session.propose(ctx, delayProposal(delay), frame.First)
}

func delayProposal(r record.Delay) batchProposal {
	return batchProposal{Messages: record.Messages{Publisher: r.Publisher, Batch: r.Batch}, delay: &r}
}

// applyDelays takes the encoded update of the record that is being applied.
func (s *state) applyDelays(update []byte) error {
	change, err := delays.ParseChange(update)
	if err == nil {
		s.delayed.Apply(change, s.Index)
	}
	return err
}

// schedule adds the messages of a record that this leader has just applied. The caller holds the lock.
func (s *Store) schedule(r record.Delay) {
	if schedule := s.leadership.delayed.schedule; schedule != nil {
		update, _ := delays.ParseUpdate(r.Update) // This leader has encoded it.
		update.Removed = nil                      // The releaser has taken those out.
		schedule.Apply(update, s.state.Index)
	}
	s.leadership.delayed.lastIndex = s.state.Index
	s.wakeReleaser.Notify()
}

const (
	// describedDelayBytes is about what a delayed message takes in its update.
	describedDelayBytes = 12
	// A new leader reads at most about maxScanBytes, and scanFactor times the delayed messages' size, to find those.
	scanFactor = 8
	// memoryPerDelayed is how much of the memory limit allows an Exchange one delayed message. That takes about a third of it.
	memoryPerDelayed = 128
)

// carryDelayedBefore returns the index before which delayed messages must be written again at the log's end, or 0.
// As for kept jobs, that is only when it gains more than it writes. First is the oldest entry that has one. The caller
// holds the lock.
func (s *Store) carryDelayedBefore(first int64) int64 {
	summary, usage := s.state.delayed, s.state.usage
	bytes := summary.Bytes + summary.Count*describedDelayBytes
	if first == 0 || bytes > maxKeptOnFullDisk && s.diskFault() != nil {
		return 0
	}
	if usage.end().total()-usage.afterEntry(first).total() >= maxScanBytes+scanFactor*bytes {
		return s.state.Index + 1
	}
	return s.carryBefore(first, bytes)
}

// oldestOf returns the lower of two indexes, where 0 is none.
func oldestOf(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }
