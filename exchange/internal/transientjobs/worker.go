package transientjobs

import (
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// offerInterval is how often waiting jobs are offered again, in case a worker has not answered its offer.
	offerInterval = 100 * time.Millisecond
	// maxFree bounds what a worker may say of its free slots, so that no sum overflows.
	maxFree = 1 << 30
)

// Worker is one worker's membership of a group.
type Worker struct {
	groups   *Groups
	group    *group
	offers   *jobs.Worker
	inFlight map[int64]job // by offset
	// waitingSlots are those of its take that waits. They count as free.
	waitingSlots int64
}

// Join adds a worker to the group that config describes. It calls welcome, and from then on offers.Offer
// whenever the worker should ask for jobs. Neither may block. The worker must Leave.
func (gs *Groups) Join(config bsonproto.Group, offers *jobs.Worker, welcome func()) (*Worker, error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g, err := gs.groupFor(config)
	if err != nil {
		return nil, err
	}
	w := &Worker{groups: gs, group: g, offers: offers, inFlight: map[int64]job{}}
	g.workers, g.offers = append(g.workers, w), append(g.offers, offers)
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
	i := slices.Index(g.workers, w)
	g.workers, g.offers = slices.Delete(g.workers, i, i+1), slices.Delete(g.offers, i, i+1)
	gs.workers.Add(-1)
	if len(g.workers) == 0 {
		gs.remove(g)
	}
	gs.makeOffers(g)
}

// SetFree notes how many free slots the worker has.
func (w *Worker) SetFree(free int64) {
	w.groups.mu.Lock()
	defer w.groups.mu.Unlock()
	w.offers.Free = min(max(free, 0), maxFree) + w.waitingSlots
	w.groups.makeOffers(w.group)
}

// Answerer answers a take with the jobs that assign sends. It must not block.
type Answerer func(assign func(send func(wire.Frame))) error

// Take answers a take, now or when it has waited, with jobs for the reserved slots, until they have passed maxBytes.
func (w *Worker) Take(take wire.TakeFrame, maxBytes int, answer Answerer) error {
	gs, g, slots := w.groups, w.group, min(max(take.Reserved, 0), wire.MaxTake)
	free := min(max(take.Free, 0), maxFree) + slots
	if !take.Waits {
		w.endWait()
		return answer(func(send func(wire.Frame)) {
			gs.mu.Lock()
			defer gs.mu.Unlock()
			w.offers.Free = free - w.assign(slots, maxBytes, send)
			w.offers.OfferAnswered()
			gs.makeOffers(g)
		})
	}
	gs.mu.Lock()
	defer gs.mu.Unlock()
	w.offers.EndWait()
	w.offers.Free, w.waitingSlots = free, slots
	w.offers.Wait(g.now(), func(withJobs bool, _ int64) (sent int64) {
		_ = answer(func(send func(wire.Frame)) { // If this fails, so does the next read.
			if withJobs {
				sent = w.assign(slots, maxBytes, send)
			}
		})
		w.offers.Free, w.waitingSlots = w.offers.Free-sent, 0
		return sent
	})
	gs.makeOffers(g)
	return nil
}

func (w *Worker) endWait() {
	w.groups.mu.Lock()
	defer w.groups.mu.Unlock()
	w.offers.EndWait()
}

// assign calls send with up to so many jobs, and returns their number. The caller holds the lock.
func (w *Worker) assign(slots int64, maxBytes int, send func(wire.Frame)) (sent int64) {
	gs, g, now := w.groups, w.group, time.Now()
	for sent < slots && maxBytes > 0 && len(g.waiting) > 0 {
		j := g.waiting[0]
		g.waiting[0], g.waiting = job{}, g.waiting[1:]
		g.waitingBytes -= j.cost()
		if j.timedOut(now) {
			gs.dropTimedOut(g, j)
			continue
		}
		w.inFlight[j.offset] = j
		sent++
		maxBytes -= len(j.message)
		gs.totals.Sent++
		gs.totals.SentBytes += int64(j.payloadSize)
		send(wire.JobFrame{Offset: j.offset, Attempt: 1, StoredMicros: j.block.cameMicros, Message: message.Batch{Bytes: j.message, Count: 1}}.Frame())
	}
	if g.waitingBytes < publishedLimit {
		gs.room.Broadcast()
	}
	return sent
}

// Answer applies a frame of acks, a result or a nack. It ignores the jobs that the worker does not have.
func (w *Worker) Answer(f wire.Frame) error {
	w.groups.mu.Lock()
	defer w.groups.mu.Unlock()
	switch {
	case f.Kind == wire.Ack:
		for offset := range wire.Offsets(f.Body) {
			w.ack(offset, nil)
		}
	case f.Kind == wire.Result:
		w.ack(f.Result().Offset, f.Result().Result)
	case f.Kind == wire.Nack && f.Nack().Kind >= wire.Failed && f.Nack().Kind <= wire.NotStarted:
		w.nack(f.Nack())
	default:
		return f.Kind.Unexpected()
	}
	return nil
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
		w.groups.makeOffers(g)
		return
	}
	reason := strings.ToValidUTF8(string(nack.Reason[:min(len(nack.Reason), wire.MaxError)]), "")
	w.groups.fail(w.group, j, []byte(reason))
}

func (g *group) now() int64 { return time.Since(g.began).Microseconds() }

func (gs *Groups) makeOffers(g *group) {
	if len(g.waiting) == 0 {
		return
	}
	jobs.MakeOffers(g.offers, wire.OfferFrame{Jobs: int64(len(g.waiting))}, g.now())
	switch {
	case len(g.workers) == 1 || len(g.waiting) == 0: // Nobody else could be offered any jobs.
	case g.offerAgain != nil:
		g.offerAgain.Reset(offerInterval)
	default:
		g.offerAgain = time.AfterFunc(offerInterval, func() {
			gs.mu.Lock()
			defer gs.mu.Unlock()
			gs.makeOffers(g)
		})
	}
}
