package client

import (
	"slices"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// slots shares a worker's concurrency among Exchanges, which it knows by their epochs. Each slot is
// free, reserved for an Exchange that was asked for jobs, or busy with one. It does no I/O.
type slots struct {
	free, busy int
	// offers are not answered yet. The oldest is first.
	offers []claim
	// takes are not served yet, and count the slots that each still reserves. The oldest is first.
	takes []claim
}

// claim is a number of slots that an Exchange wants, or has.
type claim struct {
	epoch int64
	count int
}

func claimOf(epoch int64) func(claim) bool { return func(c claim) bool { return c.epoch == epoch } }

// offer notes that an Exchange has about so many jobs.
func (s *slots) offer(epoch, jobs int64) {
	count := int(min(max(jobs, 1), wire.MaxTake))
	if i := slices.IndexFunc(s.offers, claimOf(epoch)); i >= 0 {
		s.offers[i].count = count
		return
	}
	s.offers = append(s.offers, claim{epoch, count})
}

// take answers the oldest offer with its share of the free slots, if there are both.
func (s *slots) take() (claim, bool) {
	if s.free == 0 || len(s.offers) == 0 {
		return claim{}, false
	}
	c := s.offers[0]
	c.count = min(c.count, (s.free+len(s.offers)-1)/len(s.offers))
	s.offers = slices.Delete(s.offers, 0, 1)
	s.takes = append(s.takes, c)
	s.free -= c.count
	return c, true
}

// fill puts jobs in the slots that are reserved for an Exchange. It refuses more than those.
func (s *slots) fill(epoch int64, jobs int) bool {
	i := slices.IndexFunc(s.takes, claimOf(epoch))
	if i < 0 || s.takes[i].count < jobs {
		return false
	}
	s.takes[i].count -= jobs
	s.busy += jobs
	return true
}

// served frees what an Exchange has not used of its oldest take, and reports whether it had one.
func (s *slots) served(epoch int64) bool {
	i := slices.IndexFunc(s.takes, claimOf(epoch))
	if i >= 0 {
		s.free += s.takes[i].count
		s.takes = slices.Delete(s.takes, i, i+1)
	}
	return i >= 0
}

// lose forgets an Exchange's offer and takes. Its jobs keep their slots until they finish.
func (s *slots) lose(epoch int64) {
	s.offers = slices.DeleteFunc(s.offers, claimOf(epoch))
	for s.served(epoch) {
		continue
	}
}

func (s *slots) finish() {
	s.busy--
	s.free++
}

// idle reports that no job runs, and none is on its way.
func (s *slots) idle() bool { return s.busy == 0 && len(s.takes) == 0 }
