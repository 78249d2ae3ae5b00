package jobs

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/bsonproto"
)

var group = bsonproto.Group{MaxAttempts: 3, AckTimeoutMillis: 1000}

func schedulerWith(jobs int64) *Scheduler {
	b := NewScheduler(group, new(State), 0, nil)
	for offset := range jobs {
		b.Add(Message{Offset: offset + 1, Bytes: []byte("x")})
	}
	b.Scanned = jobs
	return b
}

func TestTheWorkerWithTheMostRoomGetsTheOffer(t *testing.T) {
	b, offered := schedulerWith(3), []int64(nil)
	for _, free := range []int64{1, 5, 0, 2} {
		b.Join(&Worker{Free: free, Offer: func(int64) { offered = append(offered, free) }})
	}
	b.MakeOffers(1)
	if !slices.Equal(offered, []int64{5}) {
		t.Fatalf("offered to the workers with %v free", offered)
	}
	b.MakeOffers(1 + offerTimeout)
	if !slices.Equal(offered, []int64{5, 2, 1}) {
		t.Fatalf("with that one silent, offered to the workers with %v free", offered)
	}
}

func TestOneUnackedJobDoesNotMakeTheStateGrow(t *testing.T) {
	b, w, state := schedulerWith(3*maxPending), new(Worker), new(State)
	for b.sendable() > 0 {
		var taken []int64
		b.Assign(w, 1000, 0, func(m Message, _ int64) { taken = append(taken, m.Offset) })
		for _, offset := range slices.DeleteFunc(taken, func(offset int64) bool { return offset == 7 }) {
			b.Ack(offset, nil)
		}
		delta, _ := b.Delta(true)
		state.Apply(delta)
	}
	if state.Cursor != 3*maxPending || len(state.Jobs) != 1 || state.Finished() != 6 {
		t.Errorf("cursor %d, %d jobs, finished up to %d", state.Cursor, len(state.Jobs), state.Finished())
	}
}

func TestPendingJobsAreCapped(t *testing.T) {
	b, sent := schedulerWith(maxPending+10), 0
	b.Assign(new(Worker), 2*maxPending, 0, func(Message, int64) { sent++ })
	if sent != maxPending {
		t.Errorf("sent %d", sent)
	}
}

func TestAWorkerKeepsItsJobsThroughAChangeOfLeader(t *testing.T) {
	old, state := schedulerWith(2), new(State)
	old.Assign(new(Worker), 2, 0, func(Message, int64) {})
	delta, _ := old.Delta(false)
	state.Apply(delta)

	lastAttempt := bsonproto.Group{MaxAttempts: 1, AckTimeoutMillis: 60_000}
	b := NewScheduler(lastAttempt, state, 0, nil)
	if due := b.Due(reconnectGrace-1, 9, true); len(due) > 0 {
		t.Fatalf("%v were due before their worker could be back", due)
	}
	b.Extend(new(Worker), 1, 1)
	due := b.Due(reconnectGrace, 9, true)
	if len(due) != 1 || due[0].Offset != 2 {
		t.Fatalf("due: %v", due)
	}
	b.Load(Message{Offset: 2, Bytes: []byte("x")}, true)
	b.Ack(2, nil) // late, but done
	if stats := b.Stats(2, 0); stats != (bsonproto.GroupStats{InFlight: 1}) || b.CopiedBytes != 0 {
		t.Errorf("got %+v, and %d bytes copied", stats, b.CopiedBytes)
	}
}

// Whatever workers do, and whenever the leader changes, the replicated state loses no job.
func TestEveryJobIsDoneOrAccountedFor(t *testing.T) {
	const jobs = 12
	rapid.Check(t, func(t *rapid.T) {
		b, w, state, now := schedulerWith(jobs), new(Worker), new(State), int64(1)
		acked := map[int64]bool{}
		offset := rapid.Int64Range(1, jobs)
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				b.Assign(w, offset.Draw(t, "slots"), now, func(m Message, attempt int64) {
					if attempt > int64(group.MaxAttempts) {
						t.Fatalf("attempt %d of job %d", attempt, m.Offset)
					}
				})
			},
			"ack": func(t *rapid.T) {
				o := offset.Draw(t, "offset")
				acked[o] = acked[o] || b.jobs[o] != nil
				b.Ack(o, nil)
			},
			"nack":   func(t *rapid.T) { b.Nack(w, offset.Draw(t, "offset"), "no", 0, now) },
			"extend": func(t *rapid.T) { b.Extend(w, offset.Draw(t, "offset"), now) },
			"leave":  func(*rapid.T) { b.Leave(w, now) },
			"retry":  func(*rapid.T) { b.RetryDead(now) },
			"wait": func(t *rapid.T) {
				now += 700_000
				b.Expire(now)
				room := rapid.Bool().Draw(t, "room")
				for _, j := range b.Due(now, jobs, room) {
					b.Load(Message{Offset: j.Offset, Bytes: []byte("x")}, room)
				}
			},
			"record": func(t *rapid.T) {
				delta, _ := b.Delta(false)
				parsed, err := ParseDelta(delta.Append(nil))
				if err != nil {
					t.Fatal(err)
				}
				state.Apply(parsed)
				if got, want := slices.Sorted(maps.Keys(state.Jobs)), slices.Sorted(maps.Keys(b.jobs)); !slices.Equal(got, want) {
					t.Fatalf("the state has %v, and the scheduler %v", got, want)
				}
			},
			"fail over": func(*rapid.T) {
				b = NewScheduler(group, state, now, nil)
				for o := state.Cursor + 1; o <= jobs; o++ {
					b.Add(Message{Offset: o, Bytes: []byte("x")})
				}
				b.Scanned = jobs
			},
			"": func(t *rapid.T) {
				for o := int64(1); o <= state.Cursor; o++ {
					if j, pending := state.Jobs[o]; !pending && !acked[o] || pending && j.Copy == nil && state.Finished() >= o {
						t.Fatalf("job %d is lost", o)
					}
				}
			},
		})
	})
}

func FuzzParseDelta(f *testing.F) {
	f.Add(Delta{Cursor: 9, Put: []Job{{Offset: 3, Dead: true, Error: "e", CallID: "c", Copy: []byte("m")}}, Done: []int64{4}}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		d, err := ParseDelta(b)
		if err != nil {
			return
		}
		if again, err := ParseDelta(d.Append(nil)); err != nil || !slices.Equal(again.Append(nil), d.Append(nil)) {
			t.Errorf("%+v came back as %+v, %v", d, again, err)
		}
	})
}
