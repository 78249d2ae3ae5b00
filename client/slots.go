package client

import (
	"slices"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// slots shares a worker's concurrency among Exchanges, which it knows by their epochs. An Exchange offers
// jobs, the worker reserves slots and requests as many, and the Exchange fills some or all of them.
// So each slot is free, reserved or busy. It does no I/O.
type slots struct {
	free, busy int
	// maxJobs, unless it is 0, bounds the reserved and busy slots together with the finished jobs that count.
	maxJobs, finished int
	// offers holds the offers that are not answered yet, the oldest first.
	offers []slotShare
	// reserved holds the unfilled slots of each request that is still open, the oldest first.
	reserved []slotShare
}

// slotShare is a number of slots that an Exchange wants, or has.
type slotShare struct {
	epoch int64
	count int
}

func shareOf(epoch int64) func(slotShare) bool {
	return func(s slotShare) bool { return s.epoch == epoch }
}

// offer records that an Exchange has about so many jobs.
func (s *slots) offer(epoch, jobs int64) {
	count := int(min(max(jobs, 1), wire.MaxTake))
	if i := slices.IndexFunc(s.offers, shareOf(epoch)); i >= 0 {
		s.offers[i].count = count
		return
	}
	s.offers = append(s.offers, slotShare{epoch, count})
}

// available returns how many of the free slots may be reserved.
func (s *slots) available() int {
	if s.maxJobs == 0 {
		return s.free
	}
	left := s.maxJobs - s.finished - s.busy
	for _, share := range s.reserved {
		left -= share.count
	}
	return min(s.free, left)
}

// reserve gives the oldest offer its share of the available slots. It fails without an offer or a slot.
func (s *slots) reserve() (slotShare, bool) {
	available := s.available()
	if available == 0 || len(s.offers) == 0 {
		return slotShare{}, false
	}
	share := s.offers[0]
	share.count = min(share.count, (available+len(s.offers)-1)/len(s.offers))
	s.request(share.epoch, share.count)
	return share, true
}

// request reserves so many available slots for an Exchange, or none, which answers its offer if it has made one.
func (s *slots) request(epoch int64, count int) {
	s.offers = slices.DeleteFunc(s.offers, shareOf(epoch))
	s.reserved = append(s.reserved, slotShare{epoch, count})
	s.free -= count
}

func (s *slots) hasRequest(epoch int64) bool { return slices.ContainsFunc(s.reserved, shareOf(epoch)) }

// occupy takes a free slot for a job that came without one, if there is one.
func (s *slots) occupy() bool {
	if s.available() == 0 {
		return false
	}
	s.free, s.busy = s.free-1, s.busy+1
	return true
}

// fill puts jobs in the slots that are reserved for an Exchange. It fails if there are too few.
func (s *slots) fill(epoch int64, jobs int) bool {
	i := slices.IndexFunc(s.reserved, shareOf(epoch))
	if i < 0 || s.reserved[i].count < jobs {
		return false
	}
	s.reserved[i].count -= jobs
	s.busy += jobs
	return true
}

// release frees the unfilled slots of an Exchange's oldest request, and reports whether it had a request.
func (s *slots) release(epoch int64) bool {
	i := slices.IndexFunc(s.reserved, shareOf(epoch))
	if i >= 0 {
		s.free += s.reserved[i].count
		s.reserved = slices.Delete(s.reserved, i, i+1)
	}
	return i >= 0
}

// disconnect forgets an Exchange's offer and requests. Its jobs keep their slots until they finish.
func (s *slots) disconnect(epoch int64) {
	s.offers = slices.DeleteFunc(s.offers, shareOf(epoch))
	for s.release(epoch) {
		continue
	}
}

// finish frees the slot of a job that the worker is done with. counts says whether it counts toward maxJobs.
func (s *slots) finish(counts bool) {
	s.busy--
	s.free++
	if counts && s.maxJobs > 0 {
		s.finished++
	}
}

// isDone reports whether maxJobs jobs have finished.
func (s *slots) isDone() bool { return s.maxJobs > 0 && s.finished == s.maxJobs }

// idle reports whether no job runs, and none is on its way.
func (s *slots) idle() bool { return s.busy == 0 && len(s.reserved) == 0 }
