package dispatch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// restFactor is how many times as long as it took to make or use an answer each side rests, so that very many
// unfinished keys take only a small part of a dispatcher's time.
const restFactor = 10

// configureGate must follow each change of the settings. The caller holds the lock.
func (d *Dispatcher) configureGate(s *jobs.Scheduler) {
	if !d.settings.Ordered {
		return
	}
	hadWaits := len(d.gate.waits) > 0
	d.gate.configure(d.settings.KeyFences, d.settings.Group)
	d.gateChanged.Notify()
	if hadWaits { // A former home may have ended.
		s.Recheck(d.now())
	}
}

// followFormerHomes runs a goroutine for each of the gate's questions.
func (d *Dispatcher) followFormerHomes() error {
	var followers sync.WaitGroup
	defer followers.Wait()
	cancels := map[*question]context.CancelFunc{}
	for d.group.Config.Ordered && d.gateChanged.Wait(d.Context()) {
		var open []*question
		d.inspect(func(*jobs.Scheduler, int64) { open = d.gate.questions() })
		for q, cancel := range cancels {
			if !slices.Contains(open, q) {
				cancel()
				delete(cancels, q)
			}
		}
		for _, q := range open {
			if cancels[q] == nil {
				ctx, cancel := context.WithCancel(d.Context())
				cancels[q] = cancel
				followers.Go(func() { d.follow(ctx, q) })
			}
		}
	}
	return nil
}

// follow passes a former home's answers to the gate, through any changes of its leader, until ctx ends.
func (d *Dispatcher) follow(ctx context.Context, q *question) {
	// A change of leader takes less time than this, and is not worth a warning.
	const warnAfter, warnEvery = 10 * time.Second, 10 * time.Minute
	hello := wire.Hello{Service: wire.Unfinished, Group: d.group.Config.Name, GroupID: d.group.Config.ID, Progress: &q.ProgressQuery}
	var warnAt time.Time
	for retry := backoff.Reconnect(); ctx.Err() == nil; retry.Wait(ctx) {
		err := d.all.FollowFormerHome(ctx, d.Settings().Queue, q.epoch, hello, func(p Progress) {
			retry.Reset()
			warnAt = time.Time{}
			began := time.Now()
			d.Do(func(s *jobs.Scheduler, now int64) {
				d.gate.learn(q, p)
				s.Recheck(now)
			})
			d.gateChanged.Notify()
			_ = clock.Sleep(ctx, restFactor*time.Since(began)) // The connection ends with the context too.
		})
		if warnAt.IsZero() {
			warnAt = time.Now().Add(warnAfter)
		} else if ctx.Err() == nil && time.Now().After(warnAt) {
			warnAt = time.Now().Add(warnEvery)
			d.all.Log.Warn("keys of an ordered group wait for their former home, which does not answer", "group", hello.Group, "cause", err)
		}
	}
}
