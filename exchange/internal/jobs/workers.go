package jobs

import (
	"cmp"
	"slices"
)

// offerPatience is how long an offer keeps its jobs from being offered to others too.
const offerPatience = 100_000

// Worker is one worker's connection. A job goes to it only once it has reserved a slot, so a worker
// that serves several Exchanges never sits on a job that another could run.
type Worker struct {
	// Offer tells it that about so many jobs wait. It answers, when it has room, with Take.
	Offer func(jobs int64)
	// Free is how many slots it last said that it has.
	Free int64

	offered, offeredAt int64
}

// Join adds a worker.
func (b *Board) Join(w *Worker) {
	b.workers = append(b.workers, w)
	b.reload()
}

// Leave takes back a worker's jobs.
func (b *Board) Leave(w *Worker, now int64) {
	b.workers = slices.DeleteFunc(b.workers, func(other *Worker) bool { return other == w })
	for _, e := range b.jobs {
		if e.worker == w {
			b.fail(e, "its worker disconnected", backoff(e), now)
		}
	}
}

func (b *Board) sendable() int64 {
	retries := b.again.count
	if b.retryDue {
		retries = 1
	}
	return int64(retries + min(b.fresh.count, max(MaxPending-len(b.jobs)+b.aside, 0)))
}

// MakeOffers offers what is ready to the best match: the workers with the most free slots, as many as
// it takes. If they are not enough, the busy ones get an offer too, for when they have room.
func (b *Board) MakeOffers(now int64) {
	uncovered := b.sendable()
	var candidates []*Worker
	for _, w := range b.workers {
		if w.offered == 0 {
			candidates = append(candidates, w)
		} else if now-w.offeredAt < offerPatience {
			uncovered -= min(w.offered, w.Free)
		}
	}
	if uncovered <= 0 {
		return
	}
	// Among equals, the one whose last offer is oldest, so that they take turns.
	slices.SortFunc(candidates, func(a, b *Worker) int {
		return cmp.Or(cmp.Compare(b.Free, a.Free), cmp.Compare(a.offeredAt, b.offeredAt))
	})
	for _, w := range candidates {
		if uncovered <= 0 {
			return
		}
		w.offered, w.offeredAt = uncovered, now
		w.Offer(uncovered)
		uncovered -= w.Free
	}
}

// Take calls send with up to slots jobs for w, those to be tried again first. An unloaded board
// has none at hand, and offers them again once they are read.
func (b *Board) Take(w *Worker, slots, now int64, send func(m Message, attempt int64)) {
	w.offered = 0
	b.reload()
	for ; slots > 0 && b.sendable() > 0; slots-- {
		var m Message
		var e *entry
		if b.again.count > 0 {
			m = b.again.pop()
			if e = b.jobs[m.Offset]; e == nil || !e.loaded { // acked or claimed meanwhile
				slots++
				continue
			}
		} else {
			m = b.fresh.pop()
			e = &entry{Job: Job{Offset: m.Offset, Time: m.Time, Caller: m.Caller}}
			b.jobs[m.Offset], b.cursor = e, m.Offset
		}
		e.Attempts++
		e.NotBefore, e.loaded, e.worker, e.deadline = 0, false, w, now+b.ackTimeout
		b.dirty[m.Offset] = struct{}{}
		send(m, e.Attempts)
	}
	w.Free += max(slots, 0)
}
