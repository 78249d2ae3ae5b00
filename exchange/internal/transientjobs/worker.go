package transientjobs

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// offerTimeout is how long an offer keeps its jobs from being offered to others too.
	offerTimeout = 100 * time.Millisecond
	// maxFree bounds what a worker may say of its free slots, so that no sum overflows.
	maxFree = 1 << 30
)

// Worker is one worker's connection. Only one goroutine may use it.
type Worker struct {
	groups   *Groups
	group    *group
	offer    func(jobs int64)
	inFlight map[int64]job // by offset
	// free is how many slots it last said that it has. offered is the number of jobs in its unanswered
	// offer, or 0, and offeredAt the time of its last offer.
	free, offered int64
	offeredAt     time.Time
}

// Join adds a worker to the group that config describes. It calls welcome, and from then on offer whenever
// the worker should ask for jobs. Neither may block. The worker must Leave.
func (gs *Groups) Join(config bsonproto.Group, welcome func(), offer func(jobs int64)) (*Worker, error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g, err := gs.groupFor(config)
	if err != nil {
		return nil, err
	}
	w := &Worker{groups: gs, group: g, offer: offer, inFlight: map[int64]job{}}
	g.workers = append(g.workers, w)
	gs.workers.Add(1)
	welcome()
	return w, nil
}

// Leave fails the worker's jobs for this reason. The last worker to leave ends its group.
func (w *Worker) Leave(reason string) {
	gs, g := w.groups, w.group
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, j := range w.inFlight {
		gs.fail(g, j, []byte(reason))
	}
	g.workers = slices.DeleteFunc(g.workers, func(other *Worker) bool { return other == w })
	gs.workers.Add(-1)
	if len(g.workers) == 0 {
		gs.remove(g)
	}
	gs.makeOffers(g, time.Now())
}

// Handle applies a frame from the worker. For a [wire.Take] it appends jobs to dst, until they have filled
// the slots or passed maxBytes.
func (w *Worker) Handle(f wire.Frame, dst []wire.JobFrame, maxBytes int) ([]wire.JobFrame, error) {
	gs, now := w.groups, time.Now()
	gs.mu.Lock()
	defer gs.mu.Unlock()
	switch f.Kind {
	case wire.Capacity:
		w.free = min(max(f.Capacity().Free, 0), maxFree)
	case wire.Take:
		dst = w.take(f.Take(), dst, maxBytes, now)
	case wire.Ack:
		for offset := range wire.Offsets(f.Body) {
			w.ack(offset, nil)
		}
	case wire.Result:
		w.ack(f.Result().Offset, f.Result().Result)
	case wire.Nack:
		w.nack(f.Nack())
	case wire.Extend: // A job has no deadline here, since it could not be sent again.
	default:
		return dst, f.Kind.Unexpected()
	}
	gs.makeOffers(w.group, now)
	return dst, nil
}

func (w *Worker) take(take wire.TakeFrame, dst []wire.JobFrame, maxBytes int, now time.Time) []wire.JobFrame {
	gs, g := w.groups, w.group
	slots := min(max(take.Reserved, 0), wire.MaxTake)
	for slots > 0 && maxBytes > 0 && len(g.waiting) > 0 {
		j := g.waiting[0]
		g.waiting[0], g.waiting = job{}, g.waiting[1:]
		g.waitingBytes -= j.cost()
		if j.timedOut(now) {
			gs.dropTimedOut(g, j)
			continue
		}
		w.inFlight[j.offset] = j
		slots--
		maxBytes -= len(j.message)
		gs.totals.Sent++
		gs.totals.SentBytes += int64(j.payloadSize)
		dst = append(dst, wire.JobFrame{Offset: j.offset, Attempt: 1, StoredMicros: j.block.cameMicros, Message: message.Batch{Bytes: j.message, Count: 1}})
	}
	w.offered, w.free = 0, min(max(take.Free, 0), maxFree)+slots
	if g.waitingBytes < publishedLimit {
		gs.room.Broadcast()
	}
	return dst
}

func (w *Worker) ack(offset int64, result []byte) {
	if j, ok := w.inFlight[offset]; ok {
		delete(w.inFlight, offset)
		w.groups.end(j, calls.Outcome{Body: result})
	}
}

func (w *Worker) nack(nack wire.NackFrame) {
	j, ok := w.inFlight[nack.Offset]
	if !ok {
		return
	}
	delete(w.inFlight, nack.Offset)
	if g := w.group; nack.Kind == wire.NotStarted {
		g.waiting = slices.Insert(g.waiting, 0, j)
		g.waitingBytes += j.cost()
		return
	}
	reason := strings.ToValidUTF8(string(nack.Reason[:min(len(nack.Reason), wire.MaxError)]), "")
	w.groups.fail(w.group, j, []byte(reason))
}

// makeOffers offers the waiting jobs to as many workers as they need, those with the most free slots first.
func (gs *Groups) makeOffers(g *group, now time.Time) {
	if len(g.waiting) == 0 {
		return
	}
	uncovered := int64(len(g.waiting))
	var candidates []*Worker
	for _, w := range g.workers {
		if w.offered == 0 {
			candidates = append(candidates, w)
		} else if now.Sub(w.offeredAt) < offerTimeout {
			uncovered -= min(w.offered, w.free)
		}
	}
	slices.SortFunc(candidates, func(a, b *Worker) int { return cmp.Or(cmp.Compare(b.free, a.free), a.offeredAt.Compare(b.offeredAt)) })
	for _, w := range candidates {
		if uncovered <= 0 {
			gs.offerLater(g)
			return
		}
		w.offered, w.offeredAt = uncovered, now
		w.offer(uncovered)
		uncovered -= w.free
	}
}

// offerLater makes further offers once the present ones have timed out.
func (gs *Groups) offerLater(g *group) {
	if g.offerAgain != nil {
		g.offerAgain.Reset(offerTimeout)
		return
	}
	g.offerAgain = time.AfterFunc(offerTimeout, func() {
		gs.mu.Lock()
		defer gs.mu.Unlock()
		gs.makeOffers(g, time.Now())
	})
}
