package msglog

import (
	"testing"
	"time"

	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

func TestAQueueAtItsLimitStillForgetsPublishers(t *testing.T) {
	t.Parallel()
	s := &Store{state: newState(), settings: Settings{Level: level.Current}}
	apply := func(r record.Record, count int64) {
		if err := s.state.apply(commitlog.Entry{Offset: s.state.Offset + count}, r); err != nil {
			t.Fatal(err)
		}
	}
	const perMemory = int(wire.ResendHorizon / time.Second)
	for second := 1; second <= 3*perMemory; second++ { // Each second has a new publisher, and a trim.
		apply(record.Messages{Publisher: uint64(second), Batch: message.Batch{Count: 1}}, 1)
		for _, r := range s.dueRecords(new(leadership), s.state.Offset, time.Duration(second)*time.Second) {
			apply(r, 0)
		}
		if n := len(s.state.publishers); n < min(second, perMemory) || n > perMemory*11/10 || s.state.TrimmedUpTo != s.state.Offset {
			t.Fatalf("after %d s, %d publishers are remembered and %d messages dropped", second, n, s.state.TrimmedUpTo)
		}
	}
}

func TestAStepOfTheWallClockExpiresNothingEarly(t *testing.T) {
	t.Parallel()
	const maxAge = 10 * time.Minute
	start := time.Unix(1_700_000_000, 0)
	c := ageClock{origin: start}
	for _, step := range []struct{ steady, wall, want time.Duration }{
		{time.Minute, time.Minute, time.Minute},
		{2 * time.Minute, 62 * time.Minute, 2 * time.Minute}, // It steps an hour forward.
		{11 * time.Minute, 71 * time.Minute, 11 * time.Minute},
		{12 * time.Minute, 72 * time.Minute, 72 * time.Minute}, // All from before the step is old by now.
		{13 * time.Minute, 13 * time.Minute, 13 * time.Minute}, // It steps back,
		{14 * time.Minute, 74 * time.Minute, 14 * time.Minute}, // and forward again.
	} {
		if got := c.now(start.Add(step.wall), step.steady, maxAge).Sub(start); got != step.want {
			t.Errorf("at %v, with the wall clock at %v, it is %v, want %v", step.steady, step.wall, got, step.want)
		}
	}
}

func TestHistoriesAreBounded(t *testing.T) {
	t.Parallel()
	var l state
	for id := int64(2); id < 2*maxHistories; id++ {
		l.beginHistory(id)
		l.Offset++
	}
	if len(l.Histories) != maxHistories || l.historyAt(1) != 0 || l.historyAt(l.Offset) != 2*maxHistories-1 {
		t.Errorf("%d histories are kept, the last message in %d", len(l.Histories), l.historyAt(l.Offset))
	}
	if shared, known := l.commonOffset(1, 2); shared != 1 || !known {
		t.Error("a position in a forgotten history is refused")
	}
	l.TrimmedUpTo = l.Offset
	last := l.historyAt(l.Offset)
	l.beginHistory(2 * maxHistories)
	if shared, known := l.commonOffset(l.Offset, last); shared != l.Offset || !known || len(l.Histories) != 2 {
		t.Errorf("after retention, %d histories are kept, and the end is shared up to %d", len(l.Histories), shared)
	}
}
