package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// ReadDead calls use with the next few dead jobs after an offset, oldest first, and at most limit. It reports
// whether there may be more. Large jobs count toward pool until it returns, so use must not block.
func (d *Dispatcher) ReadDead(ctx context.Context, pool *memory.Pool, after int64, limit int, use func(m jobs.Message, attempts int64)) (more bool, _ error) {
	var dead []jobs.Kept
	err := errEnded
	d.inspect(func(s *jobs.Scheduler, _ int64) { dead, err = s.DeadAfter(after, min(limit, jobsPerRead)), nil })
	if len(dead) == 0 {
		return false, err
	}
	return true, d.reading(ctx, pool, func(r *keptReader) error {
		for size := 0; len(dead) > 0 && size < jobs.RetryBytes; dead = dead[1:] {
			m, err := r.message(dead[0])
			if errors.Is(err, errChanged) {
				return nil // The next call looks it up again.
			}
			if err != nil {
				return fmt.Errorf("job %d: %w", dead[0].Offset, err)
			}
			use(m, dead[0].Attempts)
			size += len(m.Bytes)
		}
		return nil
	})
}

var errEnded = errors.New("the Exchange has changed leader, or the group was removed")

// awaitAhead waits until the jobs that went ahead have begun or come back, or can no longer begin. So a change that
// follows at once finds each job either running or waiting.
func (d *Dispatcher) awaitAhead() {
	const interval = 5 * time.Millisecond
	for end := time.Now().Add(wire.AheadLimit); ; {
		someLeft := false
		d.inspect(func(s *jobs.Scheduler, now int64) { someLeft = s.StopAhead(now) })
		if !someLeft || time.Now().After(end) || clock.Sleep(d.Context(), interval) != nil {
			return
		}
	}
}

// Steer retries or purges jobs, and returns their number once that is replicated.
func (d *Dispatcher) Steer(action wire.Action, chosen []int64) (count int64, err error) {
	if action == wire.PurgeWaiting {
		d.awaitAhead()
	}
	end, _ := d.all.Store.End()
	d.Do(func(s *jobs.Scheduler, now int64) {
		switch action {
		case wire.Retry:
			count = s.RetryDead(s.AllDead(), now)
		case wire.RetryChosen:
			count = s.RetryDead(slices.Values(chosen), now)
		case wire.Purge:
			count = s.PurgeDead(s.AllDead())
		case wire.PurgeChosen:
			count = s.PurgeDead(slices.Values(chosen))
		case wire.PurgeWaiting:
			count = s.PurgeWaiting(end)
		default:
			err = fmt.Errorf("unknown action %.32q for a group's jobs", action)
		}
	})
	if err != nil {
		return 0, err
	}
	return count, d.Commit()
}

// Purge drops every group's waiting jobs up to an offset, and returns once that is replicated.
func (all *Dispatchers) Purge(ctx context.Context, offset int64) error {
	for _, d := range all.list() {
		_, err := all.Find(ctx, d.group.Config.Name)
		if err == nil {
			err = d.doAt(offset, func(s *jobs.Scheduler) { s.PurgeUpTo(offset) })
		}
		if err != nil && (ctx.Err() != nil || d.Context().Err() == nil) { // Otherwise the group was removed meanwhile.
			return err
		}
	}
	return nil
}

// Hold returns the offset that is nearest to the given one, and to which the group can be rewound until release is called.
func (d *Dispatcher) Hold(offset int64) (held int64, release func()) { return d.group.Hold(offset) }

// Rewind makes the group go on after an offset from Hold, and returns once that is replicated.
func (d *Dispatcher) Rewind(offset int64) error {
	return d.doAt(offset, func(s *jobs.Scheduler) { s.Rewind(offset) })
}
