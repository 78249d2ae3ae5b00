package dispatch

import (
	"context"
	"slices"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// unloadTicks is how long a scheduler may keep jobs in memory that no worker takes, while memory is short. askedTicks
// replaces it once a worker has asked in vain, so that the jobs are still there when it asks again.
const unloadTicks, askedTicks = 4, 40

// readAhead counts a scheduler's ready jobs in the memory budget. The dispatcher's lock guards it.
type readAhead struct {
	pool *memory.Pool
	// large covers the large jobs. The pool itself counts the small ones.
	large                  memory.Lease
	smallBytes, largeBytes int
	// idleTicks counts the ticks since the ready jobs last changed, or were asked for.
	idleTicks int
	// asked is set from a worker's request until some jobs leave.
	asked bool
	// readFrom is the offset at which the read in progress began, and cancelRead ends that read.
	readFrom   int64
	cancelRead context.CancelFunc
}

// update must follow each change to the scheduler.
func (r *readAhead) update(s *jobs.Scheduler) {
	r.count(s.Held())
	if s.Scanned != r.readFrom {
		r.cancelRead()
	}
}

func (r *readAhead) count(small, large int) {
	if small+large < r.smallBytes+r.largeBytes {
		r.asked = false
	}
	if small != r.smallBytes {
		r.pool.Count(int64(small - r.smallBytes))
		r.smallBytes, r.idleTicks = small, 0
	}
	if large != r.largeBytes {
		r.large.Set(large)
		r.largeBytes, r.idleTicks = large, 0
	}
}

// tick unloads a scheduler whose workers are busy, if others need the memory.
func (r *readAhead) tick(s *jobs.Scheduler) {
	r.idleTicks++
	if r.idleTicks < unloadTicks || r.asked && r.idleTicks < askedTicks || r.smallBytes+r.largeBytes == 0 {
		return
	}
	if _, waiting := r.pool.Waiting(); waiting > 0 || r.pool.BudgetUnderPressure() {
		s.Unload()
	}
}

// feed reads the log ahead of the workers, and gives the matching messages to the scheduler.
func (d *Dispatcher) feed() error {
	cursor := d.all.Store.NewCursor(-1, memory.Jobs) // The first read moves it.
	defer cursor.ReleaseAll()
	var items []msglog.Item
	var matched []jobs.Message
	for {
		reading, err := d.awaitDemand(cursor)
		from := cursor.Offset()
		if err == nil {
			items, err = cursor.Next(reading, items[:0])
		}
		if err != nil || d.Context().Err() != nil {
			return err
		}
		for _, item := range items {
			switch item.Kind {
			case wire.End:
				return nil
			case wire.Messages:
				matched = d.appendMatching(matched, item)
			}
		}
		d.Do(func(s *jobs.Scheduler, now int64) {
			d.ahead.cancelRead()
			if s.Scanned != from {
				return // The scheduler has moved meanwhile.
			}
			for _, m := range matched {
				s.Add(m, now)
			}
			s.Scanned = cursor.Offset()
		})
		cursor.ReleaseAll()
		clear(items)
		clear(matched)
		matched = matched[:0]
	}
}

// awaitDemand waits until the scheduler wants more jobs, and moves the cursor to where those begin. It
// returns the context for the read, which ends if the scheduler moves.
func (d *Dispatcher) awaitDemand(cursor *msglog.Cursor) (context.Context, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.wantsMore.Until(d.Context(), &d.mu, func() bool { return d.scheduler != nil && d.scheduler.WantsMore() }); err != nil {
		return nil, err
	}
	reading, cancel := context.WithCancel(d.Context())
	d.ahead.readFrom, d.ahead.cancelRead = d.scheduler.Scanned, cancel
	if d.ahead.readFrom != cursor.Offset() {
		cursor.MoveTo(d.ahead.readFrom)
	}
	return reading, nil
}

// isFiltered reports whether the group takes only some keys.
func (d *Dispatcher) isFiltered() bool {
	return len(d.group.Config.Prefixes)+len(d.group.Config.Patterns) > 0
}

// appendMatching appends those of an item's messages that are jobs for the group.
func (d *Dispatcher) appendMatching(dst []jobs.Message, item msglog.Item) []jobs.Message {
	frame, filtered := item.Messages(), d.isFiltered()
	ordered, parts := d.group.Config.Ordered, d.group.KeyParts
	var r message.Reader
	r.Reset(frame.Batch)
	for offset := frame.Offset - frame.Batch.Count + 1; r.Next(); offset++ {
		if filtered && !d.filter.Matches(r.Key()) {
			continue
		}
		m := jobs.Message{Stamp: jobs.Stamp{Offset: offset, Time: item.StoredMicros}, Bytes: r.Encoded()}
		if ordered {
			m.Key = keyspace.HashOf(r.Key(), parts)
		}
		if !d.annotate(&m, r.Publisher()) {
			continue
		}
		if filtered && frame.Batch.Count > 1 {
			m.Bytes = slices.Clone(m.Bytes) // Otherwise each job might keep a whole batch in memory.
		}
		dst = append(dst, m)
	}
	return dst
}

// Ask notes that a worker asks for jobs, and returns the size of the large ones that are ready to be sent. They stay in
// memory while it keeps asking. Otherwise it might never have both a job and the memory to send it.
func (d *Dispatcher) Ask() (largeBytes int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ahead.asked, d.ahead.idleTicks = true, 0
	return d.ahead.largeBytes
}
