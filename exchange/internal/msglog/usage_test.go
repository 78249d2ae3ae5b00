package msglog

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// The exact figures come from a list that is never thinned.
func TestUsageIsCloseAndNeverTrimsAMessageThatFits(t *testing.T) {
	t.Parallel()
	const limit = 4 << 20
	random, data := rand.New(rand.NewPCG(1, 1)), make([]byte, 3<<20)
	var thin, exact usage
	var e commitlog.Entry
	var trimmed int64
	for step := range 20_000 {
		isBookkeeping := random.IntN(3) > 0 || step/2000%4 == 3
		e.Index, e.Count, e.Data = e.Index+1, 0, data[:random.IntN(4000)]
		if random.IntN(2000) == 0 {
			e.Data = data
		}
		if !isBookkeeping {
			e.Count, e.Offset = 1, e.Offset+1
		}
		if len(thin) >= maxUsagePoints {
			thin = thin.thinned(trimmed, int64(e.Index))
		}
		thin, exact = thin.with(e, isBookkeeping), exact.with(e, isBookkeeping)

		slack := (thin.end().total() - thin[0].total()) / 100
		if got, want := thin.messageBytesAfter(trimmed), exact.messageBytesAfter(trimmed); got < want-slack || got > want+slack {
			t.Fatalf("step %d: %d bytes of messages, want %d", step, got, want)
		}
		got, _ := thin.excess(limit)
		want, _ := exact.excess(limit)
		trimmed = max(trimmed, got)
		if got > want || exact.messageBytesAfter(trimmed) > limit+slack || len(thin) > maxUsagePoints {
			t.Fatalf("step %d: %d points give an excess up to %d, want %d", step, len(thin), got, want)
		}
	}
	if decoded, err := decodeUsage(thin.encode()); err != nil || !slices.Equal(decoded, thin) || trimmed == 0 {
		t.Errorf("it does not come back from a checkpoint (%v), or nothing was trimmed", err)
	}
}
