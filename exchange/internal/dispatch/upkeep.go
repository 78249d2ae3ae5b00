package dispatch

import "github.com/roq-go/roq/exchange/internal/jobs"

// carryBytes is about how much is written again in one round.
const carryBytes = 1 << 20

// keepUp writes kept jobs again at the log's end, whenever they would otherwise hold up retention.
func (d *Dispatcher) keepUp() error {
	for d.group.NeedsUpkeep.Wait(d.Context()) {
		upkeep := d.group.Upkeep()
		for after := int64(0); ; {
			var due []jobs.Kept
			d.inspect(func(s *jobs.Scheduler, _ int64) { due = s.ToCarry(upkeep, after, jobsPerRead) })
			if len(due) == 0 {
				break
			}
			err := d.reading(d.Context(), d.ahead.pool, func(r *keptReader) (err error) {
				after, err = r.carry(upkeep, due)
				return err
			})
			if err != nil {
				return err
			}
		}
		if upkeep.ScanFrom != 0 {
			d.Do(func(s *jobs.Scheduler, _ int64) { s.Rewrite(upkeep.ScanFrom) })
			if err := d.Commit(); err != nil {
				return err
			}
		}
	}
	return nil
}

// carry writes again the parts of the first of some jobs, and returns the offset of the last that it has tried.
func (r *keptReader) carry(upkeep jobs.Upkeep, due []jobs.Kept) (last int64, _ error) {
	type carried struct {
		job   jobs.Kept
		part  int
		bytes []byte
	}
	var all []carried
	var runs []jobs.Run
	for size := 0; len(due) > 0 && size < carryBytes; due = due[1:] {
		job := due[0]
		last = job.Offset
		if job.Status == jobs.Parked {
			runs = append(runs, jobs.Run{Kept: job})
			continue
		}
		for part := range job.Parts {
			if !upkeep.Wants(job, part) {
				continue
			}
			bytes, err := r.part(job, part)
			if isPassing(err) {
				continue // The next upkeep tries again.
			}
			if err != nil {
				return 0, err
			}
			all, size = append(all, carried{job, part, bytes}), size+len(bytes)
		}
	}
	r.Do(func(s *jobs.Scheduler, _ int64) {
		for _, c := range all {
			s.Carry(c.job, c.part, c.bytes)
		}
	})
	if _, err := r.rewriteRuns(runs, noCut, true); err != nil { // The next upkeep tries those that cannot be read now.
		return 0, err
	}
	return last, r.Commit()
}
