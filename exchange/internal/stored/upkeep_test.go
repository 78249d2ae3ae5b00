package stored

import (
	"testing"
	"time"

	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

func TestAQueueAtItsLimitStillForgetsPublishers(t *testing.T) {
	t.Parallel()
	s := &Store{ledger: ledger{senders: map[uint64]sender{}}, settings: Settings{Level: level.Current}}
	apply := func(h wire.Header, count int64) {
		if err := s.ledger.apply(commitlog.Entry{Offset: s.ledger.Offset + count}, h, nil); err != nil {
			t.Fatal(err)
		}
	}
	const perMemory = int(wire.PublisherMemory / time.Second)
	for second := 1; second <= 3*perMemory; second++ { // Each second has a new publisher, and a trim.
		apply(wire.Header{Kind: wire.Messages, Publisher: uint64(second), Count: 1}, 1)
		for _, h := range s.dueRecords(new(term), s.ledger.Offset, time.Duration(second)*time.Second) {
			apply(h, 0)
		}
		if n := len(s.ledger.senders); n < min(second, perMemory) || n > perMemory*11/10 || s.ledger.Start != s.ledger.Offset {
			t.Fatalf("after %d s, %d publishers are remembered and %d messages dropped", second, n, s.ledger.Start)
		}
	}
}

func TestAStepOfTheWallClockExpiresNothingEarly(t *testing.T) {
	t.Parallel()
	const maxAge = 10 * time.Minute
	start := time.Unix(1_700_000_000, 0)
	c := ageClock{lead: start}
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
	var l ledger
	for id := int64(2); id < 2*maxHistories; id++ {
		l.beginHistory(id)
		l.Offset++
	}
	if len(l.Histories) != maxHistories || l.historyAt(1) != 0 || l.historyAt(l.Offset) != 2*maxHistories-1 {
		t.Errorf("%d histories are kept, the last message in %d", len(l.Histories), l.historyAt(l.Offset))
	}
	if shared, known := l.shared(1, 2); shared != 1 || !known {
		t.Error("a position in a forgotten history is refused")
	}
	l.Start = l.Offset
	last := l.historyAt(l.Offset)
	l.beginHistory(2 * maxHistories)
	if shared, known := l.shared(l.Offset, last); shared != l.Offset || !known || len(l.Histories) != 2 {
		t.Errorf("after retention, %d histories are kept, and the end is shared up to %d", len(l.Histories), shared)
	}
}
