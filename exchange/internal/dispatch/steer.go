package dispatch

import (
	"errors"
	"fmt"
	"slices"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// EachDead calls use with each dead job after an offset, oldest first, until that returns false.
func (d *Dispatcher) EachDead(after int64, use func(m jobs.Message, attempts int64) bool) error {
	for more := true; more; {
		var dead []jobs.Kept
		serving := false
		d.inspect(func(s *jobs.Scheduler, _ int64) { dead, serving = s.DeadAfter(after, jobsPerRead), true })
		if !serving {
			return errEnded
		}
		if len(dead) == 0 {
			return nil
		}
		var messages []jobs.Message
		err := d.reading(func(r *keptReader) error {
			for size := 0; len(messages) < len(dead) && size < jobs.RetryBytes; {
				job := dead[len(messages)]
				m, err := r.message(job)
				if errors.Is(err, errChanged) {
					return nil // It is looked up again.
				}
				if err != nil {
					return fmt.Errorf("job %d: %w", job.Offset, err)
				}
				messages, size = append(messages, m), size+len(m.Bytes)
			}
			return nil
		})
		for i := 0; i < len(messages) && more; i++ {
			after, more = messages[i].Offset, use(messages[i], dead[i].Attempts)
		}
		if err != nil && more {
			return err
		}
	}
	return nil
}

var errEnded = errors.New("the Exchange has changed leader, or the group was removed")

// Steer retries or purges jobs, and returns their number once that is replicated.
func (d *Dispatcher) Steer(action wire.Action, chosen []int64) (count int64, err error) {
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

// Rewind makes the group go on after an offset, or at the oldest message if that is later. It calls accept
// with the place, and goes there unless that fails. It returns once the change is replicated.
func (d *Dispatcher) Rewind(offset int64, accept func(offset int64) error) error {
	offset, release := d.group.Hold(offset)
	defer release()
	if err := accept(offset); err != nil {
		return err
	}
	d.Do(func(s *jobs.Scheduler, _ int64) { s.Rewind(offset) })
	return d.Commit()
}
