package jobs

import (
	"slices"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// detachOne returns an ordered group whose worker has just detached the job at offset 1.
func detachOne(t *testing.T) *rig {
	r := newRig(bsonproto.Group{MaxAttempts: 3, Ordered: true}, 1)
	r.worker.ID = 7
	r.commit()
	if taken := r.take(1, 0); len(taken) != 1 {
		t.Fatalf("took %v", taken)
	}
	r.Nack(r.worker, wire.NackFrame{Offset: 1, Attempt: 1, Kind: wire.Detached}, 0)
	r.worker.Answers++
	return r
}

func TestAConnectionsLateAnswerLeavesADetachedJobAlone(t *testing.T) {
	r, late := detachOne(t), &Worker{ID: 8}
	r.AckAttempt(late, 1, 1, nil)
	for _, kind := range []wire.NackKind{wire.Failed, wire.Detached} {
		r.Nack(late, wire.NackFrame{Offset: 1, Attempt: 1, Kind: kind}, 0)
	}
	if r.Extend(late, 1, 0) || !r.IsFetchedBy(1, r.worker.ID) {
		t.Error("the job is no longer its fetcher's")
	}
}

func TestAFetcherStaysInTheRosterUntilTheLogHasItsJob(t *testing.T) {
	for _, recorded := range []bool{false, true} {
		r := detachOne(t)
		if recorded {
			r.commit()
		}
		r.Leave(r.worker, 0)
		if listed := slices.Contains(r.BeginRound(0, 0, true)[0].Roster, r.worker.ID); listed == recorded {
			t.Errorf("recorded: %v, and listed: %v", recorded, listed)
		}
	}
}
