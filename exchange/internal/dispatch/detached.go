package dispatch

import (
	"context"
	"errors"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/memory"
)

// maxDetachedReads is how often a job's copy may move while it is being read.
const maxDetachedReads = 3

// ReadDetached calls use with the message of a detached attempt, unless that is no longer in flight.
func (d *Dispatcher) ReadDetached(ctx context.Context, pool *memory.Pool, offset, attempt int64, use func(jobs.Message)) error {
	return d.reading(ctx, pool, func(r *keptReader) error {
		for reads := 1; ; reads++ {
			var job jobs.Kept
			var inFlight bool
			d.inspect(func(s *jobs.Scheduler, _ int64) { job, inFlight = s.DescribeDetached(offset, attempt) })
			if !inFlight {
				return nil
			}
			m, err := r.message(job)
			if err == nil {
				use(m)
			}
			if !errors.Is(err, errChanged) || reads == maxDetachedReads {
				return err
			}
		}
	})
}
