package stored

import (
	"bytes"
	"context"
	"slices"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// unloadTicks is how long a board may keep jobs that no worker takes, while memory is short.
const unloadTicks = 4

// readAhead is a dispatcher's account of the jobs that its board holds ready. The dispatcher's lock guards it.
type readAhead struct {
	pool *memory.Pool
	// large counts the board's large jobs, and the pool itself its small ones.
	large                  memory.Lease
	smallBytes, largeBytes int
	// unchanged counts the ticks since the board last gained or lost a job.
	unchanged int
	// from is the offset at which the read in progress began, and interrupt ends that read.
	from      int64
	interrupt context.CancelFunc
}

// follow is called after each change to the board.
func (r *readAhead) follow(board *jobs.Board) {
	if board.Unattended() {
		board.Unload()
	}
	r.count(board.Held())
	if board.Scanned < r.from {
		r.interrupt()
	}
}

func (r *readAhead) count(small, large int) {
	if small != r.smallBytes {
		r.pool.Count(int64(small - r.smallBytes))
		r.smallBytes, r.unchanged = small, 0
	}
	if large != r.largeBytes {
		r.large.Set(large)
		r.largeBytes, r.unchanged = large, 0
	}
}

// tick unloads a board whose workers are busy, if others need the memory.
func (r *readAhead) tick(board *jobs.Board) {
	r.unchanged++
	if r.unchanged < unloadTicks || r.smallBytes+r.largeBytes == 0 {
		return
	}
	if _, waiting := r.pool.Waiting(); waiting > 0 || r.pool.Tight() {
		board.Unload()
	}
}

// feed reads ahead of the workers.
func (d *Dispatcher) feed(cursor *Cursor) error {
	defer cursor.Close()
	var records []Record
	var matched []jobs.Message
	for {
		reading, err := d.awaitHunger(cursor)
		from := cursor.Offset
		if err == nil {
			records, err = cursor.Next(reading, records[:0])
		}
		if err != nil || d.Life.Err() != nil {
			return err
		}
		for _, r := range records {
			if r.Kind == wire.End {
				return nil
			}
			matched = d.appendJobs(matched, r)
		}
		d.Do(func(board *jobs.Board, _ int64) {
			d.ahead.interrupt()
			if board.Scanned != from {
				return // The board has gone back meanwhile.
			}
			for _, m := range matched {
				board.Add(m)
			}
			board.Scanned = cursor.Offset
		})
		cursor.Close()
		clear(records)
		clear(matched)
		matched = matched[:0]
	}
}

// awaitHunger waits until the board wants more, and brings the cursor to where that begins. The
// context ends if the board goes back.
func (d *Dispatcher) awaitHunger(cursor *Cursor) (context.Context, error) {
	d.mu.Lock()
	err := d.hungry.Until(d.Life, &d.mu, d.board.WantsMore)
	reading, interrupt := context.WithCancel(d.Life)
	d.ahead.from, d.ahead.interrupt = d.board.Scanned, interrupt
	from := d.ahead.from
	d.mu.Unlock()
	if err != nil || from == cursor.Offset {
		return reading, err
	}
	cursor.Offset, cursor.index, cursor.need = from, 0, 0
	room := d.ahead.pool.Lease()
	defer room.Release()
	return reading, d.loadDue(reading, &room) // Retries go first, and were unloaded too.
}

func (d *Dispatcher) appendJobs(dst []jobs.Message, r Record) []jobs.Message {
	if r.Kind != wire.Messages {
		return dst
	}
	var layout zmtp.Layout
	sparse := len(d.group.Prefixes) > 0
	for body, offset := r.Body, r.Offset-r.Count+1; len(body) > 0; body, offset = body[layout.Size:], offset+1 {
		m := scanJob(&layout, body)
		m.Offset, m.Time = offset, r.Time
		key := layout.Frame(body, 0)
		if !sparse {
			dst = append(dst, m)
		} else if slices.ContainsFunc(d.group.Prefixes, func(p string) bool { return len(key) >= len(p) && string(key[:len(p)]) == p }) {
			if len(m.Bytes) < len(r.Body) {
				m.Bytes = slices.Clone(m.Bytes) // or each might keep a whole batch in memory
			}
			dst = append(dst, m)
		}
	}
	return dst
}

func scanJob(layout *zmtp.Layout, body []byte) jobs.Message {
	_, _ = layout.Scan(body, len(body)) // it was checked on the way in, and by checksum since
	m := jobs.Message{Bytes: body[:layout.Size]}
	if id := layout.Frame(body, 1); len(id) <= 64 && bytes.HasPrefix(id, []byte(wire.CallPrefix)) {
		m.Caller = string(id)
	}
	return m
}

// LargeBytes returns the size of the large jobs that are ready to be sent.
func (d *Dispatcher) LargeBytes() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ahead.largeBytes
}
