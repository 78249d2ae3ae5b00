package jobs

import (
	"cmp"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// MaxPending caps the jobs that were sent and are neither done nor set aside.
	MaxPending = 1 << 16
	// maxAside caps the dead jobs that are set aside. Others stay pending, and hold the log.
	maxAside = 1 << 16
	// readyBytes is about how much is read ahead of the workers.
	readyBytes = 512 << 10

	firstBackoff, longestBackoff = 250_000, 60_000_000
	// reconnectGrace lets a worker that has lost its leader find the next, and claim or ack its jobs.
	reconnectGrace = 2_000_000
)

// Message is a job with its bytes, in their form on the wire.
type Message struct {
	Offset, Time int64
	Bytes        []byte
	Caller       string
}

// Outcome is the end of a job that has a caller.
type Outcome struct {
	Caller string
	Dead   bool
	// Body is the result, or the last error.
	Body []byte
}

// Board hands out a group's jobs. A job goes waiting → sent → done, or back to waiting, or dead.
type Board struct {
	maxAttempts, ackTimeout int64
	// Ended is told the outcome of each job that has a caller.
	Ended func(Outcome)

	jobs  map[int64]*entry
	aside int // how many of them have a copy
	// AsideBytes is the size of those copies.
	AsideBytes int64
	cursor     int64
	// Scanned is the offset up to which the log has been read. What matched is in fresh. Only Take and
	// Join lower it, to have jobs read again that were unloaded.
	Scanned      int64
	fresh, again queue
	// retryDue says that a job would be in again, if the board were not unloaded.
	unloaded, retryDue bool
	workers            []*Worker

	// dirty holds the offsets whose entries the State does not show, and told its cursor.
	dirty map[int64]struct{}
	told  int64
}

type entry struct {
	Job
	worker   *Worker // that has it, until deadline
	deadline int64
	// loaded is true while it waits in again, and known once the State has it.
	loaded, known bool
}

// NewBoard takes over from the last leader. The jobs that its workers had are tried again.
func NewBoard(group bsonproto.Group, s *State, now int64) *Board {
	b := &Board{
		maxAttempts: int64(group.MaxAttempts), ackTimeout: group.AckTimeoutMillis * 1000, Ended: func(Outcome) {},
		jobs: map[int64]*entry{}, dirty: map[int64]struct{}{}, cursor: s.Cursor, Scanned: s.Cursor, told: s.Cursor,
	}
	for offset, j := range s.Jobs {
		e := &entry{Job: j, known: true}
		b.jobs[offset] = e
		if b.countAside(e, +1); !j.Dead && j.NotBefore == 0 {
			b.fail(e, "its Exchange changed leader", max(backoff(e), reconnectGrace), now)
		}
	}
	return b
}

func (b *Board) countAside(e *entry, sign int) {
	if e.Copy != nil {
		b.aside += sign
		b.AsideBytes += int64(sign * len(e.Copy))
	}
}

// WantsMore reports whether to read on in the log.
func (b *Board) WantsMore() bool { return b.fresh.bytes < readyBytes }

// Add takes the next message of the log that is for the group.
func (b *Board) Add(m Message) {
	if b.unloaded {
		b.fresh.note(m)
	} else {
		b.fresh.push(m)
	}
}

// Due returns, oldest first, up to limit jobs whose message must be read and given to Load: to be tried
// again, or to be set aside, if there is room for that.
func (b *Board) Due(now int64, limit int, room bool) []Job {
	var due []Job
	for _, e := range b.jobs {
		retry := !e.Dead && e.worker == nil && !e.loaded && e.NotBefore <= now &&
			(b.again.bytes < readyBytes || e.Attempts >= b.maxAttempts)
		if retry && b.unloaded && e.Attempts < b.maxAttempts {
			retry, b.retryDue = false, true
		}
		if retry || e.Dead && e.Copy == nil && room && b.aside < maxAside {
			due = append(due, e.Job)
		}
	}
	slices.SortFunc(due, func(a, b Job) int { return cmp.Compare(a.Offset, b.Offset) })
	return due[:min(len(due), limit)]
}

// Load takes the message of a job that is due, which the caller will not change. It reports false if
// there is no use in loading more for now.
func (b *Board) Load(m Message, room bool) bool {
	e := b.jobs[m.Offset]
	switch {
	case e == nil || e.worker != nil || e.loaded:
	case e.Attempts < b.maxAttempts:
		if b.again.bytes >= readyBytes || b.unloaded {
			return false
		}
		e.loaded, m.Time = true, e.Time
		b.again.push(m)
	default:
		if !e.Dead && m.Caller != "" {
			b.Ended(Outcome{Caller: m.Caller, Dead: true, Body: []byte(e.Error)})
		}
		if e.Copy == nil && room && b.aside < maxAside {
			e.Copy = m.Bytes
			b.countAside(e, +1)
		}
		e.Dead, b.dirty[e.Offset] = true, struct{}{}
	}
	return true
}

// Ack ends a job, whoever says so: a worker that comes late has done the work all the same.
func (b *Board) Ack(offset int64, result []byte) {
	if e := b.jobs[offset]; e != nil {
		if b.remove(e); e.Caller != "" {
			b.Ended(Outcome{Caller: e.Caller, Body: result})
		}
	}
}

func (b *Board) remove(e *entry) {
	delete(b.jobs, e.Offset)
	if b.countAside(e, -1); e.known {
		b.dirty[e.Offset] = struct{}{}
	} else {
		delete(b.dirty, e.Offset)
	}
}

// Nack takes back a job that w has. A delay of 0 means the usual back-off.
func (b *Board) Nack(w *Worker, offset int64, why string, delay, now int64) {
	if e := b.jobs[offset]; e != nil && e.worker == w {
		b.reject(e, why, delay, now)
	}
}

// Extend gives w the whole time again for a job. One that nobody has is w's again: it has reconnected,
// and is still at it.
func (b *Board) Extend(w *Worker, offset, now int64) {
	e := b.jobs[offset]
	if e == nil || e.Dead || e.worker != nil && e.worker != w {
		return
	}
	if e.worker == nil {
		e.worker, e.NotBefore, e.loaded, b.dirty[offset] = w, 0, false, struct{}{}
	}
	e.deadline = now + b.ackTimeout
}

// Expire takes back the jobs whose time is up.
func (b *Board) Expire(now int64) {
	for _, e := range b.jobs {
		if e.worker != nil && e.deadline <= now {
			b.reject(e, "it was not acked in time", 0, now)
		}
	}
}

func backoff(e *entry) int64 {
	return min(int64(firstBackoff)<<min(max(e.Attempts-1, 0), 16), longestBackoff)
}

// reject is fail for an attempt that is known to be over, so the last one need not wait.
func (b *Board) reject(e *entry, why string, delay, now int64) {
	if e.Attempts >= b.maxAttempts {
		delay = 0
	} else if delay <= 0 {
		delay = backoff(e)
	}
	b.fail(e, why, delay, now)
}

func (b *Board) fail(e *entry, why string, delay, now int64) {
	const longestDelay = 365 * 24 * 3600 * 1_000_000
	e.worker, e.NotBefore, e.Error = nil, now+min(delay, longestDelay), why[:min(len(why), wire.MaxError)]
	b.dirty[e.Offset] = struct{}{}
}

// Dead returns the dead jobs, oldest first.
func (b *Board) Dead() []Job {
	var dead []Job
	for _, offset := range slices.Sorted(maps.Keys(b.jobs)) {
		if e := b.jobs[offset]; e.Dead {
			dead = append(dead, e.Job)
		}
	}
	return dead
}

// Revive gives each dead job its attempts anew, or with purge drops it. It returns their number.
func (b *Board) Revive(purge bool, now int64) (n int64) {
	for _, e := range b.jobs {
		if !e.Dead {
			continue
		}
		if n++; purge {
			b.remove(e)
		} else {
			e.Dead, e.Attempts, e.NotBefore, b.dirty[e.Offset] = false, 0, now, struct{}{}
		}
	}
	return n
}

// Delta returns what has changed since the last call, and false if nothing has. A cursor that has only
// passed other groups' messages counts if lazily is false.
func (b *Board) Delta(lazily bool) (Delta, bool) {
	d := Delta{Cursor: b.passed()}
	if len(b.dirty) == 0 && (d.Cursor == b.told || lazily && b.cursor <= b.told) {
		return d, false
	}
	for offset := range b.dirty {
		if e := b.jobs[offset]; e != nil {
			e.known, d.Put = true, append(d.Put, e.Job)
		} else {
			d.Done = append(d.Done, offset)
		}
	}
	clear(b.dirty)
	b.told = d.Cursor
	return d, true
}

// passed returns the offset up to which every message has been sent, or is not for the group.
func (b *Board) passed() int64 {
	if b.fresh.count > 0 {
		return b.fresh.messages[0].Offset - 1
	}
	return b.Scanned
}

// Idle reports whether time alone can change nothing.
func (b *Board) Idle() bool {
	if b.told != b.passed() || len(b.workers) > 0 && b.fresh.count > 0 || len(b.jobs) > b.aside {
		return false
	}
	for _, e := range b.jobs {
		if !e.Dead {
			return false
		}
	}
	return true
}

// Stats returns the figures, given the offset of the log's end.
func (b *Board) Stats(end, now int64) bsonproto.GroupStats {
	stats := bsonproto.GroupStats{Waiting: max(end-b.Scanned, 0) + int64(b.fresh.count), Workers: len(b.workers)}
	oldest := now
	if b.fresh.count > 0 {
		oldest = min(oldest, b.fresh.messages[0].Time)
	}
	for _, e := range b.jobs {
		switch {
		case e.Dead:
			stats.Dead++
			continue
		case e.worker != nil:
			stats.InFlight++
		default:
			stats.Waiting++
		}
		oldest = min(oldest, e.Time)
	}
	stats.OldestMillis = (now - oldest) / 1000
	return stats
}
