package msglog

import (
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

const day = 24 * time.Hour

// agingLog is a log with one message. Its stores run no goroutine.
type agingLog struct {
	t       *testing.T
	replica *fakeReplica
	store   *Store
	message jobs.Stamp
	skew    time.Duration
}

func simulateAging(t *testing.T, test func(*agingLog)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		log, err := commitlog.Create("/log", commitlog.Point{}, commitlog.Options{FS: faultfs.New()})
		a := &agingLog{t: t, replica: &fakeReplica{log: log}}
		a.must(err)
		defer log.Close()
		a.restart(0)
		test(a)
	})
}

func (a *agingLog) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

// restart opens another store, on a host whose clock is off by skew.
func (a *agingLog) restart(skew time.Duration) {
	var saved []byte
	if a.store != nil {
		saved = a.replica.machine.Checkpoint()
	}
	a.skew = skew
	var err error
	a.store, err = Open(Config{
		Clock:  func() time.Time { return time.Now().Add(a.skew) },
		Memory: memory.NewBudget(1<<30, 1<<20),
		OpenReplica: func(machine replica.StateMachine) (Replica, error) {
			a.replica.machine = machine
			return a.replica, machine.Restore(saved)
		},
	})
	a.must(err)
	a.store.Configure(Settings{Level: level.Current, Storage: bsonproto.Storage{MaxAgeMillis: day.Milliseconds()}})
	a.replica.lead(1)
}

// write puts a proposal into the log at an index.
func (a *agingLog) write(index, term uint64, p replica.Proposal) commitlog.Entry {
	entries := []commitlog.Entry{{Index: index, Term: term, Type: replica.TypeProposal, Count: p.Count, Time: p.Time, Data: p.Data}}
	a.must(a.replica.log.Append(entries))
	if p.Count > 0 {
		a.message = jobs.Stamp{Offset: entries[0].Offset, Time: entries[0].Time}
	}
	return entries[0]
}

// commit changes only the state, as a snapshot does.
func (a *agingLog) commit(p replica.Proposal) {
	r, err := record.Decode(p.Data)
	a.must(err)
	a.must(a.store.state.apply(a.write(a.replica.log.Last().Index+1, 1, p), r))
}

// publish stores a message as a leader does, which also notes when it came.
func (a *agingLog) publish() {
	p := a.newMessage()
	a.must(a.replica.machine.Apply(a.write(a.replica.log.Last().Index+1, 1, p)))
}

// newMessage returns the proposal of a message, and commits what the leader has proposed before it.
func (a *agingLog) newMessage() replica.Proposal {
	l, batch := a.store.leadership, batchProposal{Messages: record.Messages{Batch: batchWithKeys("k")}}
	l.historyProposed = true
	_, err := a.store.proposeBatch(l.ctx, l, batch, func() (bool, error) { return true, nil })
	a.must(err)
	proposed := a.replica.takeProposed()
	for _, p := range proposed[:len(proposed)-1] {
		a.commit(p)
	}
	return proposed[len(proposed)-1]
}

// pass lets time pass, with a round of maintenance at its start and after each minute.
func (a *agingLog) pass(minutes int) {
	for ; ; minutes-- {
		a.must(a.store.noteLag(a.store.leadership))
		for _, p := range a.replica.takeProposed() {
			a.commit(p)
		}
		if minutes == 0 {
			return
		}
		time.Sleep(time.Minute)
	}
}

func (a *agingLog) expectAge(least, most time.Duration) {
	a.t.Helper()
	if age := a.store.Age(a.message); age < least || age > most {
		a.t.Errorf("the message's age is %v, want %v to %v", age, least, most)
	}
}

func TestTwoClocksThatAreBehindMakeNoMessageOld(t *testing.T) {
	t.Parallel()
	simulateAging(t, func(a *agingLog) {
		a.commit(a.newMessage())
		a.restart(-30 * day)
		a.pass(1)
		a.restart(-20 * day)
		a.expectAge(0, time.Minute)
		a.pass(1)
		a.expectAge(time.Minute, 2*time.Minute)
	})
}

func TestALagEndsOnceTheClockIsRight(t *testing.T) {
	t.Parallel()
	simulateAging(t, func(a *agingLog) {
		a.commit(a.newMessage())
		a.restart(-30 * day)
		a.pass(0)
		a.restart(0)
		a.pass(1)
		a.commit(replica.Proposal{Time: time.Now().UnixMicro(), Data: record.Encode(record.Barrier{})})
		a.restart(-30*day + creepRatio*time.Minute) // By the lag, this would be the time of the last entry.
		a.expectAge(0, time.Minute)
	})
}

func TestALagLastsThroughAnIdleLog(t *testing.T) {
	t.Parallel()
	simulateAging(t, func(a *agingLog) {
		a.restart(30 * day)
		a.commit(a.newMessage())
		a.restart(0)
		a.pass(60)
		time.Sleep(3 * time.Minute)
		a.restart(0)
		a.expectAge(63*time.Minute, 63*time.Minute)
	})
}

func TestAMessageFromASnapshotIsNotAsOldAsTheProcess(t *testing.T) {
	t.Parallel()
	simulateAging(t, func(a *agingLog) {
		time.Sleep(time.Hour)
		a.commit(a.newMessage())
		a.replica.lead(0)
		a.must(a.replica.machine.Restore(a.replica.machine.Checkpoint()))
		a.expectAge(0, 0)
	})
}

func TestAMessageInPlaceOfAnUncommittedOneIsNotAsOldAsTheProcess(t *testing.T) {
	t.Parallel()
	simulateAging(t, func(a *agingLog) {
		a.write(1, 1, a.newMessage())
		a.restart(0)
		time.Sleep(time.Hour)
		p := a.newMessage()
		a.replica.lead(0)
		a.must(a.replica.machine.Apply(a.write(1, 2, p)))
		a.expectAge(0, 0)
	})
}

func TestAMessageRightAfterAStepIsNotAsOldAsTheEntryBeforeIt(t *testing.T) {
	t.Parallel()
	simulateAging(t, func(a *agingLog) {
		a.restart(30 * day)
		a.publish()
		a.skew = -time.Hour
		a.pass(1)
		a.expectAge(time.Minute, time.Minute)
		a.skew = 0 // No round of maintenance sees this before the message comes.
		a.publish()
		a.expectAge(0, 0)
	})
}

func TestAMessageOfALeaderThatIsBehindIsNotOldForTheNext(t *testing.T) {
	t.Parallel()
	simulateAging(t, func(a *agingLog) {
		a.restart(30 * day)
		a.publish()
		a.restart(0)
		a.pass(1)
		a.restart(-time.Hour)
		a.publish()
		a.restart(0)
		a.expectAge(0, 0)
	})
}

func TestABriefStepBackMakesNoMessageOld(t *testing.T) {
	t.Parallel()
	simulateAging(t, func(a *agingLog) {
		a.skew = -time.Hour
		a.publish()
		a.skew = 0
		a.expectAge(0, 0)
	})
}

func TestASecondStepForwardHasAWaitOfItsOwn(t *testing.T) {
	t.Parallel()
	simulateAging(t, func(a *agingLog) {
		time.Sleep(time.Minute)
		a.skew = time.Hour
		a.publish()
		a.expectAge(0, 0)
		time.Sleep(day - time.Minute)
		a.publish()
		a.skew += time.Hour
		time.Sleep(time.Minute)
		a.expectAge(time.Minute, time.Minute)
	})
}

func TestNoStepsOfTheLeadersClockMakeAMessageOld(t *testing.T) {
	t.Parallel()
	type move struct {
		Wait, Skew                      time.Duration
		Maintains, Publishes, LeadsAnew bool
	}
	waits := rapid.SampledFrom([]time.Duration{0, 300 * time.Millisecond, 3 * time.Second, 4 * time.Minute, 11 * time.Minute, day / 2})
	skews := rapid.SampledFrom([]time.Duration{0, 2 * time.Second, -10 * time.Second, 5 * time.Minute, time.Hour, -time.Hour, 30 * day, -30 * day})
	moves := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) move {
		flag := func(name string) bool { return rapid.Bool().Draw(t, name) }
		return move{waits.Draw(t, "wait"), skews.Draw(t, "skew"), flag("maintains"), flag("publishes"), flag("leads anew")}
	}), 1, 40)
	rapid.Check(t, func(r *rapid.T) {
		all, early := moves.Draw(r, "moves"), time.Duration(0)
		simulateAging(t, func(a *agingLog) {
			stored := map[jobs.Stamp]time.Time{}
			for _, m := range all {
				time.Sleep(m.Wait)
				a.skew = m.Skew
				if m.LeadsAnew {
					a.replica.lead(a.store.leadership.id + 1)
				}
				if m.Maintains {
					a.pass(0)
				}
				if m.Publishes {
					a.publish()
					stored[a.message] = time.Now()
				}
				for message, at := range stored {
					if age := time.Since(at); age < day {
						early = max(early, a.store.Age(message)-age)
					}
				}
			}
		})
		if early > 0 {
			r.Fatalf("a message is too old by %v", early)
		}
	})
}
