package transientjobs

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// rig is the groups of one Exchange, with the outcomes of their calls.
type rig struct {
	*Groups
	t        *testing.T
	offset   int64
	outcomes []calls.Outcome
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t}
	r.Groups = &Groups{OnOutcome: func(o calls.Outcome) { r.outcomes = append(r.outcomes, o) }}
	return r
}

func (r *rig) tryJoin(name string, prefixes ...string) (*Worker, error) {
	return r.Join(bsonproto.Group{Name: name, Prefixes: prefixes, AckTimeoutMillis: 1000}, &jobs.Worker{Offer: func(wire.OfferFrame) {}}, func() {})
}

func (r *rig) join(name string, prefixes ...string) *Worker {
	r.t.Helper()
	w, err := r.tryJoin(name, prefixes...)
	if err != nil {
		r.t.Fatal(err)
	}
	return w
}

func published(key string, size int) (frame wire.BatchFrame) {
	frame.Batch.Append([]byte(key), []byte("publisher"), make([]byte, size))
	return frame
}

func called(size int, timeout time.Duration) (frame wire.BatchFrame) {
	frame.Batch.Append([]byte("k"), wire.Call{Caller: "0123456789abcdef", Number: 1, Timeout: timeout}.AppendID(nil), make([]byte, size))
	return frame
}

// add reports whether the publisher may go on.
func (r *rig) add(frame wire.BatchFrame) bool {
	if r.Add(frame, r.offset) != nil {
		return false
	}
	r.offset += frame.Batch.Count
	return true
}

func (r *rig) answer(w *Worker, f wire.Frame) {
	r.t.Helper()
	if err := w.Answer(f); err != nil {
		r.t.Fatal(err)
	}
}

// expectTake expects the jobs of these offsets.
func (r *rig) expectTake(w *Worker, slots int64, want ...int64) {
	r.t.Helper()
	var got []int64
	err := w.Take(wire.TakeFrame{Reserved: slots}, 1<<30, func(assign func(func(wire.Frame))) error {
		assign(func(f wire.Frame) {
			job, _ := f.Job() // A malformed one has the offset 0.
			got = append(got, job.Offset)
		})
		return nil
	})
	if err != nil || !slices.Equal(got, want) {
		r.t.Fatalf("got the jobs %v, want %v", got, want)
	}
}

func (r *rig) expectRejections(want ...wire.Rejection) {
	r.t.Helper()
	if !slices.EqualFunc(r.outcomes, want, func(o calls.Outcome, why wire.Rejection) bool { return o.Rejected == why }) {
		r.t.Fatalf("got %+v, want the rejections %v", r.outcomes, want)
	}
	r.outcomes = nil
}

func TestAFullGroupHoldsThePublisherAndNoOtherGroupGetsTheBatchTwice(t *testing.T) {
	r := newRig(t)
	quick, slow := r.join("quick"), r.join("slow", "k", "key")
	if !r.add(published("key", publishedLimit)) {
		t.Fatal("an empty group has refused a batch")
	}
	r.expectTake(quick, 9, 1)
	room := r.Add(published("key", 1), r.offset)
	if room == nil || !r.add(published("other", 1)) {
		t.Fatal("exactly the keys of the full group should be held back")
	}
	r.expectTake(slow, 9, 1)
	<-room
	r.add(published("key", 1))
	r.expectTake(quick, 9, 2, 3)
	r.expectTake(slow, 9, 3)
}

func TestAFullGroupDropsJobsIfItMustNotSlowPublishers(t *testing.T) {
	r := newRig(t)
	r.DropWhenSlow = true
	r.join("g")
	r.add(published("k", publishedLimit))
	if !r.add(published("k", 1)) || r.Stats(time.Now())[0].Dropped != 1 || r.Tick(time.Now()) != (Totals{Dropped: 1}) {
		t.Errorf("got %+v", r.Stats(time.Now()))
	}
}

func TestCallsAreRejectedAndNeverHeldBack(t *testing.T) {
	r := newRig(t)
	r.join("g")
	call := called(callLimit/4, 0)
	for range 5 {
		if !r.add(call) {
			t.Fatal("a call was held back")
		}
	}
	r.expectRejections(wire.NoRoom)
}

func TestJobsKeepToTheMemoryBudget(t *testing.T) {
	r, budget := newRig(t), memory.NewBudget(memory.Least(1<<20), 1<<20)
	r.Memory = budget.Pool(memory.Jobs)
	others := budget.Pool(memory.HostTraffic).Lease()
	others.Set(int(budget.Shared()))
	w, frame := r.join("g"), published("k", 1<<20)
	for r.add(frame) { // The worker takes every job, and answers none.
		r.expectTake(w, 1, r.offset)
		if r.offset > 8 {
			t.Fatal("the jobs in flight grow although memory is short")
		}
	}
	r.add(called(1<<20, 0))
	r.expectRejections(wire.NoRoom)
	w.Leave("it has gone")
	others.Release()
	if held := budget.Shared() - budget.Free(); r.offset < 2 || held != 0 {
		t.Errorf("after %d jobs, %d bytes are still held", r.offset, held)
	}
}

func TestATimedOutCallIsDroppedAtATakeOrATick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		w := r.join("g")
		for _, timeout := range []time.Duration{time.Second, time.Second + time.Millisecond, 2 * time.Second, 0} {
			r.add(called(1, timeout))
		}
		time.Sleep(time.Second)
		r.expectTake(w, 1, 2)
		r.expectRejections(wire.TimedOut)
		time.Sleep(time.Hour)
		r.Tick(time.Now())
		r.expectRejections(wire.TimedOut)
		r.expectTake(w, 9, 4)
	})
}

func TestOnlyAJobThatHasNotStartedIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		first, second := r.join("g"), r.join("g")
		for range 4 {
			r.add(published("k", 1))
		}
		r.expectTake(first, 3, 1, 2, 3)
		r.answer(second, wire.NackFrame{Offset: 1, Kind: wire.NotStarted}.Frame()) // It is not this worker's.
		r.answer(first, wire.NackFrame{Offset: 2, Kind: wire.NotStarted}.Frame())
		r.answer(first, wire.NackFrame{Offset: 3}.Frame())
		first.Leave("it has gone")
		r.expectTake(second, 9, 2, 4)
		if got := r.Stats(time.Now())[0]; got != (bsonproto.GroupStats{Name: "g", InFlight: 2, Workers: 1, Failed: 2}) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestABatchThatAnotherExchangeMayHaveTakenMakesNoJobs(t *testing.T) {
	r, call := newRig(t), called(1, 0)
	call.InDoubt = true
	r.add(call)
	w := r.join("g")
	r.add(call)
	r.expectRejections(wire.InDoubt, wire.InDoubt)
	r.expectTake(w, 1)
}

func TestGroupsAreLimitedAndEndWithTheirLastWorker(t *testing.T) {
	r := newRig(t)
	var last *Worker
	for n := range bsonproto.MaxGroups {
		last = r.join(fmt.Sprint("g", n))
	}
	if _, err := r.tryJoin("more"); err == nil {
		t.Error("one group too many was let in")
	}
	last.Leave("it has gone")
	r.join("more")
}

func TestABatchCostsNoAllocationWithoutWorkers(t *testing.T) {
	r, frame := newRig(t), published("k", 1)
	if n := testing.AllocsPerRun(10, func() { r.add(frame) }); n > 0 {
		t.Errorf("got %v allocations", n)
	}
}
