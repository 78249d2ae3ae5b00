package jobs

import (
	"slices"
	"testing"
)

func takeAll(b *Scheduler, w *Worker, now int64) (offsets []int64) {
	b.Assign(w, 100, now, func(m Message, _ int64) { offsets = append(offsets, m.Offset) })
	return offsets
}

func TestAnUnloadedSchedulerCountsAndOffersItsJobsAndReadsThemAgain(t *testing.T) {
	b, offered := schedulerWith(3), int64(0)
	w := &Worker{Free: 1, Offer: func(n int64) { offered = n }}
	b.Join(w)
	b.Assign(w, 1, 0, func(Message, int64) {})
	b.Unload()
	b.Add(Message{Offset: 4, Bytes: []byte("x")})
	b.Scanned = 4
	b.MakeOffers(1)
	delta, _ := b.Delta(false)
	if small, large := b.Held(); small+large != 0 || offered != 3 || b.Stats(4, 0).Waiting != 3 || delta.Cursor != 1 {
		t.Fatalf("it holds %d bytes, offers %d, shows %+v and has the cursor %d", small+large, offered, b.Stats(4, 0), delta.Cursor)
	}
	if got := takeAll(b, w, 2); len(got) > 0 || b.Scanned != 1 || !b.WantsMore() {
		t.Fatalf("it sent %v, and reads on from %d", got, b.Scanned)
	}
}

func TestARetryOutlivesUnloading(t *testing.T) {
	const later = longestBackoff
	b, w := schedulerWith(1), new(Worker)
	b.Nack(w, takeAll(b, w, 0)[0], "no", 0, 0)
	retry := Message{Offset: 1, Bytes: []byte("x")}
	b.Load(retry, true)
	b.Unload()
	if due := b.Due(later, 9, true); len(due) > 0 || b.sendable() != 1 {
		t.Fatalf("unloaded, %v are to be read and %d are offered", due, b.sendable())
	}
	b.Join(w)
	if due := b.Due(later, 9, true); len(due) != 1 || !b.Load(retry, true) || !slices.Equal(takeAll(b, w, later), []int64{1}) {
		t.Fatalf("with a worker, %v are to be read, and the job is not sent", due)
	}
}
