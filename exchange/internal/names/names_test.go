package names

import (
	"reflect"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
)

func TestALeaseHasOneHolderAtATime(t *testing.T) {
	const reader, standby, rewinder = 1, 2, 3
	l := NewLease(Entry{Serial: 1, Holder: reader}, 0)
	for i, step := range []struct {
		millis   int
		holder   int64
		step     wire.NameStep
		preempt  bool
		sequence int64
		// The results.
		held           bool
		stored, serial int64
	}{
		{1999, standby, wire.Acquire, false, 0, false, 0, 1}, // A new leader waits for the stored holder.
		{5000, reader, wire.Renew, false, 0, true, 0, 1},     // A lease that nobody has taken goes on, and stores nothing.
		{5100, reader, wire.Renew, false, 2, true, 2, 2},
		{5100, reader, wire.Renew, false, 1, true, 2, 2}, // An older position is ignored.
		{7099, standby, wire.Acquire, false, 0, false, 2, 2},
		{7100, standby, wire.Acquire, false, 0, true, 2, 3},
		{7100, standby, wire.Acquire, false, 0, true, 2, 3}, // A request may be repeated.
		{7200, reader, wire.Renew, false, 9, false, 2, 3},   // A displaced reader neither commits,
		{7200, reader, wire.Release, false, 9, false, 2, 3}, // nor releases.
		{7300, rewinder, wire.Acquire, true, 0, false, 2, 3},
		{7400, standby, wire.Renew, false, 0, false, 2, 3},
		{7400, standby, wire.Release, false, 3, false, 3, 5},
		{7400, reader, wire.Acquire, false, 0, false, 3, 5}, // The rewinder comes first,
		{8101, reader, wire.Acquire, false, 0, true, 3, 6},  // unless it has stopped asking.
	} {
		request := wire.NameRequest{Step: step.step, Holder: step.holder, Preempt: step.preempt}
		if step.sequence != 0 {
			request.Position = &bsonproto.NamedSubscriber{Sequence: step.sequence}
		}
		held := l.Handle(request, time.Duration(step.millis)*time.Millisecond)
		if held != step.held || l.Entry.Position.Sequence != step.stored || l.Entry.Serial != step.serial {
			t.Fatalf("step %d, %+v: got %v and %+v", i, step, held, l.Entry)
		}
	}
	if attached, standbys := l.Status(time.Minute); attached || standbys != 0 {
		t.Errorf("after a long silence, attached is %v, with %d standbys", attached, standbys)
	}
}

func TestACheckpointHasTheLastEntryOfEachName(t *testing.T) {
	kept := Entry{Serial: 2, Holder: 1 << 62, Position: bsonproto.NamedSubscriber{
		ID: 7, Generation: 3, Sequence: 4, LastEpoch: 2,
		Starts: []bsonproto.End{{Epoch: 2, Offset: 1 << 40}, {Epoch: 4, Offset: bsonproto.OffsetFinished}}, Histories: []int64{99, 0},
	}}
	other := bsonproto.NamedSubscriber{ID: 8}
	var s, restored State
	for _, e := range []Entry{{Serial: 1, Position: kept.Position}, {Serial: 1, Position: other}, kept, {Position: other}} {
		if err := s.Apply(e.Append(nil)); err != nil {
			t.Fatal(err)
		}
	}
	saved := s.Encode()
	if err := restored.Decode(saved); err != nil || !reflect.DeepEqual(restored.entries, map[int64]Entry{7: kept}) {
		t.Errorf("restored %+v: %v", restored, err)
	}
	for size := 1; size < len(saved); size++ {
		if restored.Decode(saved[:size]) == nil {
			t.Errorf("the first %d bytes were taken for a checkpoint", size)
		}
	}
}
