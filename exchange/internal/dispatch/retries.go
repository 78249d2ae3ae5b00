package dispatch

import (
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/clock"
)

// jobsPerRead is how many kept jobs are described at a time, to be read without the lock.
const jobsPerRead = 512

// loadRetries reads the messages of the kept jobs that are due, whenever the scheduler has room for them.
func (d *Dispatcher) loadRetries() error {
	for d.wantsRetries.Wait(d.Context()) {
		var due []jobs.Kept
		d.inspect(func(s *jobs.Scheduler, now int64) {
			if s.WantsRetries(now) {
				due = s.Due(now, jobsPerRead)
			}
		})
		if len(due) == 0 {
			continue
		}
		var messages []jobs.Message
		err := d.reading(d.Context(), d.ahead.pool, func(r *keptReader) (err error) {
			messages, due, err = r.messagesOf(due)
			d.Do(func(s *jobs.Scheduler, now int64) { s.Load(messages, due[len(due)-1].Offset, now) })
			return err
		})
		if err != nil {
			return err
		}
		if len(messages) == 0 { // They await a repair.
			_ = clock.Sleep(d.Context(), tickInterval) // The loop ends with the context.
		}
	}
	return nil
}

// messagesOf reads the messages of the first of some jobs, as many as a scheduler takes at a time. It also
// returns the jobs that it has tried.
func (r *keptReader) messagesOf(due []jobs.Kept) (messages []jobs.Message, tried []jobs.Kept, _ error) {
	bytes := 0
	for i, job := range due {
		m, err := r.message(job)
		if isPassing(err) {
			continue
		}
		if err != nil {
			return nil, due, err
		}
		messages = append(messages, m)
		bytes += len(m.Bytes) + len(m.Error)
		if bytes >= jobs.RetryBytes {
			return messages, due[:i+1], nil
		}
	}
	return messages, due, nil
}
