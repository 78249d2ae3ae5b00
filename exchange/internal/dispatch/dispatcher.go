package dispatch

import (
	"context"
	"sync"
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/notify"
)

const (
	// tickInterval is how often deadlines and back-offs are checked, while any may be due.
	tickInterval = 50 * time.Millisecond
	// idleTicks is how many ticks apart a cursor is recorded that has only passed messages which are no jobs.
	idleTicks = 10
	// memoryPerKeptJob is how much of the memory limit allows a group one kept job. That takes about a quarter of it.
	// In an ordered group, each may also have a key to itself.
	memoryPerKeptJob, memoryPerOrderedJob = 256, 1024
)

// Dispatcher serves one group during one leadership. It feeds the group's scheduler with fresh jobs
// (readahead.go), retries (retries.go) and backlogs (runs.go), records its progress (rounds.go), and keeps its jobs ahead of
// retention (upkeep.go). Its lock is taken before the store's.
type Dispatcher struct {
	all   *Dispatchers
	group *msglog.Group
	// filter holds the group's prefixes and patterns.
	filter message.Filter[struct{}]
	ready  chan struct{} // closed once there is a scheduler
	// The scheduler's clock starts as the wall clock at began, and follows none of its steps.
	began      time.Time
	beganMicro int64

	mu        sync.Mutex
	scheduler *jobs.Scheduler // nil before it is ready, and after a handover or its end
	settings  *msglog.GroupSettings
	// wantsMore is broadcast, and the others are notified, when the scheduler has room for such jobs.
	wantsMore               notify.Cond
	wantsRetries, wantsRuns notify.Signal
	ahead                   readAhead
	rounds                  rounds
	// gateChanged is notified when the gate may have other questions.
	gate        gate
	gateChanged notify.Signal
}

// Context returns a context that ends with the leadership, or when the group is removed.
func (d *Dispatcher) Context() context.Context { return d.group.Context }

// Settings returns the group's present settings.
func (d *Dispatcher) Settings() *msglog.GroupSettings { return d.group.Settings() }

func (d *Dispatcher) now() int64 { return d.beganMicro + time.Since(d.began).Microseconds() }

// Do calls change with the scheduler and the time. It then makes the offers that follow, and has the
// change recorded. After a handover, or the dispatcher's end, it does nothing.
func (d *Dispatcher) Do(change func(s *jobs.Scheduler, now int64)) {
	d.inspect(func(s *jobs.Scheduler, now int64) {
		change(s, now)
		d.react(s, now)
		if !d.rounds.resting {
			d.group.Changed.Notify()
		}
	})
}

// react does what follows from a change to the scheduler. The caller holds the lock.
func (d *Dispatcher) react(s *jobs.Scheduler, now int64) {
	if !s.Active() {
		s.Unload()
	}
	s.MakeOffers(now)
	d.ahead.update(s)
	if s.WantsRuns() {
		d.wantsRuns.Notify()
	}
	if s.WantsMore() {
		d.wantsMore.Broadcast()
	}
	if s.WantsRetries(now) {
		d.wantsRetries.Notify()
	}
}

// inspect calls use with the scheduler and the time, under the lock, if there is a scheduler.
func (d *Dispatcher) inspect(use func(s *jobs.Scheduler, now int64)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.scheduler == nil {
		return
	}
	if settings := d.group.Settings(); settings != d.settings {
		d.settings = settings
		d.scheduler.Configure(settings.Group, settings.MayKeep, d.now())
		d.configureGate(d.scheduler)
	}
	use(d.scheduler, d.now())
}

func (d *Dispatcher) run() {
	if err := d.takeOver(); err != nil {
		d.group.Stop(err)
		return
	}
	close(d.ready)
	var helpers sync.WaitGroup
	for _, work := range []func() error{d.feed, d.loadRetries, d.loadRuns, d.keepUp, d.followFormerHomes} {
		helpers.Go(func() {
			if err := work(); err != nil {
				d.group.Stop(err)
			}
		})
	}
	d.group.Stop(d.tickAndRecord())
	helpers.Wait()

	d.mu.Lock()
	defer d.mu.Unlock()
	d.ahead.count(0, 0)
	d.scheduler = nil
}

// takeOver makes a scheduler from what the earlier leaders have recorded.
func (d *Dispatcher) takeOver() error {
	state, err := d.group.Resume()
	if err != nil {
		return err
	}
	settings := d.group.Settings()
	maxKept := d.all.Memory.Limit() / memoryPerKeptJob
	if settings.Ordered {
		maxKept = d.all.Memory.Limit() / memoryPerOrderedJob
	}
	d.gate.configure(settings.KeyFences, settings.Group)
	s := jobs.NewScheduler(jobs.Config{
		Group: settings.Group, MayKeep: settings.MayKeep, MaxKept: maxKept,
		OnOutcome: d.all.OnOutcome, OnExpired: d.all.Store.CountExpired, MayRun: d.gate.mayRun,
	})
	lostSome := false
	if state.Kept.Jobs > 0 {
		lostSome, err = d.group.Scan(state.Kept.ScanFrom, func(u jobs.Update, index int64) { s.Replay(u, index, d.beganMicro) })
	}
	if err != nil {
		return err
	}
	s.TakeOver(state, lostSome, d.now())
	d.mu.Lock()
	defer d.mu.Unlock()
	d.scheduler, d.settings = s, settings
	d.gateChanged.Notify()
	return nil
}

// tickAndRecord handles deadlines and back-offs, and records progress, until the group's context ends.
func (d *Dispatcher) tickAndRecord() (err error) {
	timer := time.NewTimer(tickInterval)
	defer timer.Stop()
	d.rounds.rested = time.NewTimer(restTime)
	defer d.rounds.rested.Stop()
	var armedFor int64 // 0 while the timer is stopped
	for ticks, ticked, rested := 0, false, false; err == nil; {
		d.inspect(func(s *jobs.Scheduler, now int64) {
			d.rounds.resting = d.rounds.resting && !rested
			if ticked {
				d.ahead.tick(s)
				s.Expire(now)
			}
			err = d.advance(s, now, ticked && ticks%idleTicks == 0)
			d.react(s, now)
			if at, ok := s.NextCheck(now); ok && (armedFor == 0 || max(at, now+tickInterval.Microseconds()) < armedFor) {
				armedFor = max(at, now+tickInterval.Microseconds())
				timer.Reset(time.Duration(armedFor-now) * time.Microsecond)
			}
		})
		ticked, rested = false, false
		select {
		case <-d.group.Changed:
		case <-d.rounds.rested.C:
			rested = true
		case <-timer.C:
			ticks, ticked, armedFor = ticks+1, true, 0
		case <-d.Context().Done():
			return nil
		}
	}
	return err
}
