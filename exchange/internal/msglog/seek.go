package msglog

import (
	"context"
	"errors"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// ErrOtherHistory means that a position was not made from this log as it is now.
var ErrOtherHistory = errors.New("the position lies in a history that the Exchange does not have, as after a restore " +
	"from a backup or a salvage: start without it, from the start or from a time")

// Subscribe returns a cursor at the point that hello asks for, or at the oldest message if that point
// is deleted. The Welcome says where that is. Its MaxPayload bounds the frames that the log has now.
func (s *Store) Subscribe(ctx context.Context, hello wire.Hello) (*Cursor, wire.Welcome, error) {
	var offset int64
	var err error
	askedUptime := s.uptime() - hello.Ago
	if hello.From == wire.FromTime && hello.Ago <= 0 {
		offset, err = s.seekTimeThroughRepair(ctx, hello.Time)
		if err != nil {
			return nil, wire.Welcome{}, s.failOnDamage(err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var welcome wire.Welcome
	switch {
	case hello.Ago > 0:
		offset = s.arrivals.offsetAt(askedUptime, s.state.Offset)
	case hello.From == wire.FromNow:
		offset = s.state.Offset
	case hello.From == wire.FromTime:
		// If the log begins at this very offset, the time of the message before it is not known.
		welcome.Trimmed = offset < s.state.start() || offset > 0 && offset == s.log.Base().Offset
		offset = min(offset, s.state.Offset)
	case hello.From == wire.FromOffset:
		offset, err = s.resumeOffset(ctx, hello)
		if err != nil {
			return nil, wire.Welcome{}, err
		}
	}
	welcome.Offset, welcome.Rewound = max(offset, s.state.start()), max(hello.Offset-offset, 0)
	welcome.History, welcome.End = s.state.historyAt(welcome.Offset), s.state.Offset
	welcome.MaxPayload = max(s.state.LargestBatch, len(fenceItem(0, s.state.fencesUpTo(s.state.Offset)).Body))
	return s.NewCursor(welcome.Offset, memory.Outgoing), welcome, nil
}

// resumeOffset returns the offset from which a returning subscriber goes on. If it has read a history
// that this log has left, that is where the two diverged. The caller holds the lock.
func (s *Store) resumeOffset(ctx context.Context, hello wire.Hello) (int64, error) {
	if common, known := s.state.commonOffset(hello.Offset, hello.History); known && common == hello.Offset {
		return common, nil
	}
	// A leader that has been replaced without knowing it would also lack the subscriber's last messages.
	if err := s.barrier(ctx, s.leadership); err != nil {
		return 0, err
	}
	common, known := s.state.commonOffset(hello.Offset, hello.History)
	if !known {
		return 0, ErrOtherHistory
	}
	return common, nil
}

// seekTime is [commitlog.Log.SeekTime], once there is memory for the entries that it reads on its way.
func (s *Store) seekTime(ctx context.Context, micros int64) (int64, error) {
	lease := s.config.Memory.Pool(memory.Scratch).Lease()
	defer lease.Release()
	if err := lease.Wait(ctx, s.ReadCost()); err != nil {
		return 0, err
	}
	return s.log.SeekTime(micros)
}

// seekTimeThroughRepair waits briefly for a repair if the answer lies in a damaged part of the log.
func (s *Store) seekTimeThroughRepair(ctx context.Context, micros int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, wire.MaxSilence)
	defer cancel()
	for {
		offset, err := s.seekTime(ctx, micros)
		if !commitlog.IsHole(err) || ctx.Err() != nil {
			return offset, err
		}
		s.replica.AwaitRepair(ctx, err)
	}
}
