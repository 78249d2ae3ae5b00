package jobs

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// rig is a scheduler with one worker, and the State that its rounds lead to.
type rig struct {
	*Scheduler
	worker   *Worker
	state    State
	index    int64
	outcomes []calls.Outcome
	// largest is the size of the largest update so far, and written that of all.
	largest, written int
}

func newRig(group bsonproto.Group, fresh int64) *rig {
	group.AckTimeoutMillis = 1000
	r := &rig{worker: &Worker{Offer: func(wire.OfferFrame) {}, Recorded: func(int64) {}}}
	r.Scheduler = NewScheduler(Config{Group: group, MayKeep: true, MaxKept: 1 << 20, OnOutcome: func(o calls.Outcome) { r.outcomes = append(r.outcomes, o) }})
	r.Join(r.worker)
	r.add(fresh, Message{Bytes: []byte("x")})
	return r
}

func (r *rig) add(count int64, m Message) {
	for range count {
		r.Scanned++
		m.Offset = r.Scanned
		r.Add(m, 0)
	}
}

func (r *rig) take(slots, now int64) (offsets []int64) {
	for _, job := range r.Due(now, int(slots)) {
		r.Load([]Message{{Stamp: Stamp{Offset: job.Offset}, Bytes: []byte("x"), CallID: job.CallID}}, job.Offset, now)
	}
	r.Assign(r.worker, slots, now, func(m Message, _ int64) { offsets = append(offsets, m.Offset) })
	return offsets
}

func (r *rig) fail(offsets []int64, reason []byte, now int64) {
	for _, offset := range offsets {
		r.Nack(r.worker, wire.NackFrame{Offset: offset, Reason: reason}, now)
	}
}

func (r *rig) commit() {
	for more := true; more; more = r.Behind() {
		updates := r.BeginRound(0, 0, true)
		var indexes []int64
		for _, u := range updates {
			r.index++
			indexes = append(indexes, r.index)
			r.state.Apply(u.Delta)
			if u.Keeps {
				r.state.ApplySummary(u.Summary, r.index)
			}
			size := len(u.Append(nil))
			r.largest, r.written = max(r.largest, size), r.written+size
		}
		r.EndRound(updates, indexes)
	}
}

func TestTheWorkerWithTheMostRoomGetsTheOffer(t *testing.T) {
	var offered []int64
	var workers []*Worker
	for _, free := range []int64{1, 5, 0, 2} {
		workers = append(workers, &Worker{Free: free, Offer: func(wire.OfferFrame) { offered = append(offered, free) }})
	}
	MakeOffers(workers, wire.OfferFrame{Jobs: 3}, 1)
	if !slices.Equal(offered, []int64{5}) {
		t.Fatalf("offered to the workers with %v free", offered)
	}
	MakeOffers(workers, wire.OfferFrame{Jobs: 3}, 1+offerTimeout)
	if !slices.Equal(offered, []int64{5, 2, 1}) {
		t.Fatalf("with that one silent, offered to the workers with %v free", offered)
	}
}

func TestOneUnackedJobDoesNotMakeTheStateGrow(t *testing.T) {
	r := newRig(bsonproto.Group{MaxAttempts: 1}, 2*maxInFlight)
	for taken := r.take(1000, 0); len(taken) > 0; taken = r.take(1000, 0) {
		for _, offset := range slices.DeleteFunc(taken, func(offset int64) bool { return offset == 7 }) {
			r.Ack(offset, nil)
		}
		r.commit()
	}
	if r.state.Cursor != 2*maxInFlight || len(r.state.Jobs) != 1 || r.state.Passed() != 6 {
		t.Errorf("cursor %d, %d jobs, passed %d", r.state.Cursor, len(r.state.Jobs), r.state.Passed())
	}
}

func TestLimitsStopTheSendingOfFreshJobs(t *testing.T) {
	r := newRig(bsonproto.Group{MaxAttempts: 1}, maxInFlight+10)
	taken := r.take(2*maxInFlight, 0)
	if len(taken) != maxInFlight {
		t.Fatalf("%d jobs are in flight", len(taken))
	}
	r.fail(taken[:maxUnrecordedBytes/wire.MaxError], make([]byte, wire.MaxError), 0)
	if len(r.take(1, 0)) != 0 {
		t.Error("a job was sent while the log is behind with errors")
	}
	r.commit()
	if len(r.take(1, 0)) != 1 {
		t.Error("no job was sent once the errors were recorded")
	}
	r.config.MaxKept = r.kept.len
	if len(r.take(1, 0)) != 0 {
		t.Error("a job was sent although the index is full")
	}
}

func TestManyDeadJobsStopNoOtherAndFitInSmallUpdates(t *testing.T) {
	const dead = 90_000
	r, reason := newRig(bsonproto.Group{MaxAttempts: 1}, dead), bytes.Repeat([]byte("e"), 100)
	for taken := r.take(3000, 0); len(taken) > 0; taken = r.take(3000, 0) {
		r.fail(taken, reason, 0)
		r.commit()
	}
	if len(r.state.Jobs) != 0 || r.state.Kept.Jobs != dead || r.state.Kept.Bytes != dead*100 {
		t.Fatalf("the State lists %d jobs, and keeps %+v", len(r.state.Jobs), r.state.Kept)
	}
	r.written = 0
	retried := r.RetryDead(r.AllDead(), 0)
	r.commit()
	if retried != dead || r.state.Kept.Bytes != 0 || r.written > dead*describedBytes || r.largest > updateBytes {
		t.Errorf("the retry of %d jobs wrote %d bytes, up to %d in one update, and left %+v", retried, r.written, r.largest, r.state.Kept)
	}
	r.add(1, Message{Bytes: []byte("x")})
	if taken := r.take(2, 0); !slices.Contains(taken, dead+1) || !slices.Contains(taken, 1) {
		t.Errorf("a fresh job and the retries do not take turns: got %v", taken)
	}
}

func TestTheBackoffDoublesWithJitterWithinItsBounds(t *testing.T) {
	r := newRig(bsonproto.Group{MinBackoffMillis: 250, MaxBackoffMillis: 600_000}, 0)
	for number, want := range map[int64][2]time.Duration{
		1:       {250 * time.Millisecond, 312500 * time.Microsecond},
		5:       {3 * time.Second, 5 * time.Second},
		1 << 40: {450 * time.Second, 600 * time.Second},
	} {
		var delays []time.Duration
		for offset := range int64(200) {
			delays = append(delays, time.Duration(r.backoff(&attempt{Stamp: Stamp{Offset: offset}, number: number}))*time.Microsecond)
		}
		if least, most := slices.Min(delays), slices.Max(delays); least < want[0] || most > want[1] || most-least < (want[1]-want[0])*8/10 {
			t.Errorf("after attempt %d, the delays go from %v to %v", number, least, most)
		}
	}
}

func TestOnlyAWaitingCallerMakesAJobDieSooner(t *testing.T) {
	r := newRig(bsonproto.Group{MaxAttempts: 20, CallAttempts: 1}, 1)
	r.add(1, Message{CallID: "waits", Expires: 100})
	r.add(1, Message{CallID: "has left", Expires: 10})
	r.fail(r.take(3, 0), []byte("no"), 50)
	if dead := slices.Collect(r.AllDead()); !slices.Equal(dead, []int64{2}) || len(r.outcomes) != 1 || !r.outcomes[0].Dead {
		t.Errorf("%v are dead, with the outcomes %v", dead, r.outcomes)
	}
	r.Ack(3, []byte("late"))
	if len(r.outcomes) != 2 || r.outcomes[1].CallID != "has left" {
		t.Errorf("a late result went to %v", r.outcomes)
	}
}

func TestAnAnswerIsRecordedByARoundThatBeganAfterIt(t *testing.T) {
	r, recorded := newRig(bsonproto.Group{MaxAttempts: 1}, 2), int64(0)
	r.worker.Recorded = func(answers int64) { recorded = answers }
	r.take(2, 0)
	r.worker.Answers++
	updates := r.BeginRound(0, 0, false)
	r.worker.Answers++
	r.EndRound(updates, []int64{1})
	if recorded != 1 {
		t.Errorf("%d answers count as recorded", recorded)
	}
}

func TestAnUnloadedSchedulerCountsAndOffersItsJobsAndReadsThemAgain(t *testing.T) {
	r, offered := newRig(bsonproto.Group{MaxAttempts: 2}, 3), int64(0)
	r.worker.Offer = func(o wire.OfferFrame) { offered = o.Jobs }
	r.fail(r.take(1, 0), nil, 0)
	const later = 1_000_000
	r.Load([]Message{{Stamp: Stamp{Offset: 1}, Bytes: []byte("x")}}, 1, later)
	r.Unload()
	r.add(1, Message{Bytes: []byte("x")})
	r.MakeOffers(later)
	stats, oldest := r.Stats(4)
	if small, large := r.Held(); small+large != 0 || offered != 4 || stats.Waiting != 4 || oldest.Offset != 1 || r.WantsRetries(later) {
		t.Fatalf("it holds %d bytes, offers %d, and shows %+v from %v", small+large, offered, stats, oldest)
	}
	if got := r.take(9, later); len(got) > 0 || r.Scanned != 1 || !r.WantsMore() || !r.WantsRetries(later) {
		t.Fatalf("it sent %v, and reads on from %d", got, r.Scanned)
	}
}

func TestJobsThatASalvageHasLostAreReadAgain(t *testing.T) {
	for lostSome, want := range map[bool]int64{true: 4, false: 9} {
		s := NewScheduler(Config{MayKeep: true})
		s.Replay(Update{Kept: []Kept{{Offset: 7, Status: Dead}}}, 1, 0)
		s.TakeOver(&State{Cursor: 9, Kept: Summary{Jobs: 2, ScanFrom: 1, FirstPart: never, FirstUncopied: 5}}, lostSome, 0)
		if s.Scanned != want {
			t.Errorf("with a loss: %v, it reads on from %d", lostSome, s.Scanned)
		}
	}
}

func TestAQueueKeepsItsOrderAndReusesItsStorage(t *testing.T) {
	var q queue
	var pushed, popped int64
	for step := range 5000 {
		for range 1 + step%7 {
			pushed++
			q.push(Message{Stamp: Stamp{Offset: pushed}})
		}
		for len(q.messages) > step%50 {
			popped++
			if m := q.pop(); m.Offset != popped {
				t.Fatalf("got %d, want %d", m.Offset, popped)
			}
		}
	}
	if len(q.storage) > 200 {
		t.Errorf("it has room for %d", len(q.storage))
	}
}

func TestARewindBringsBackAJobThatWasPurgedWhileItWasAhead(t *testing.T) {
	r := newRig(bsonproto.Group{MaxAttempts: 2}, 2)
	r.AssignAhead(r.worker, 2, 0, func(Message) {})
	r.PurgeWaiting(2)
	r.Rewind(1)
	r.add(1, Message{Bytes: []byte("x")})
	if got := r.take(9, 0); len(got) > 0 {
		t.Fatalf("%v were sent while a worker may be running them", got)
	}
	const later = 2_000_000
	r.Expire(later)
	if got := r.take(9, later); !slices.Equal(got, []int64{2}) {
		t.Errorf("once the silent worker has lost its jobs, %v are sent", got)
	}
}

func TestAJobThatEndsUnfinishedAfterARewindRunsOnceMore(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"failed":     func(r *rig) { r.fail([]int64{2}, nil, 0) },
		"dead":       func(r *rig) { r.Nack(r.worker, wire.NackFrame{Offset: 2, Kind: wire.Fatal}, 0) },
		"given back": func(r *rig) { r.Return(r.worker, slices.Values([]int64{2}), 0) },
	} {
		r := newRig(bsonproto.Group{MaxAttempts: 3}, 2)
		r.AssignAhead(r.worker, 2, 0, func(Message) {})
		r.Ack(1, nil)
		r.Rewind(0)
		end(r)
		const later = 3_600_000_000
		if got := r.take(9, later); len(got) > 0 || len(r.DeadAfter(0, 9)) > 0 {
			t.Errorf("%s: before the group has reached the job again, %v are sent and %v dead", name, got, r.DeadAfter(0, 9))
		}
		r.add(2, Message{Bytes: []byte("x")})
		if got := r.take(9, 0); !slices.Equal(got, []int64{1, 2}) || r.attempts[2].number != 1 {
			t.Errorf("%s: then %v are sent, and not both for their first attempt", name, got)
		}
	}
}

func TestAJobThatRunsThroughARewindHasAllItsAttemptsLeft(t *testing.T) {
	for name, m := range map[string]Message{"a job": {}, "a call that times out": {CallID: "call", Expires: 5}} {
		r := newRig(bsonproto.Group{MaxAttempts: 1}, 0)
		r.add(1, m)
		running := r.take(9, 0)
		r.Rewind(0)
		r.add(1, m)
		if got := r.take(9, 9); len(got) > 0 {
			t.Errorf("%s is started beside itself", name)
		}
		r.fail(running, nil, 9)
		if got := r.take(9, 9); !slices.Equal(got, running) || r.attempts[1].number != 1 {
			t.Errorf("%s has failed, and %v are sent", name, got)
		}
		r.fail(running, nil, 9)
		if dead := r.DeadAfter(0, 9); len(dead) != 1 {
			t.Errorf("%s has failed again, and %v are dead", name, dead)
		}
	}
}
