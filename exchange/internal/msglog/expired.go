package msglog

import (
	"maps"

	"github.com/roq-go/roq/exchange/internal/record"
)

// expiredSet counts the messages that readers have skipped for their TTL, once each however many do so.
type expiredSet struct {
	// An earlier leader may have counted the messages up to the offset floor.
	floor int64
	// pages has a bit for each later offset that is counted.
	pages map[int64]*[offsetsPerPage / 64]uint64
	// total is the count in all the Exchange's life, and last the highest offset in it.
	total, last int64
}

const offsetsPerPage = 4096

func newExpiredSet(recorded record.Expired) expiredSet {
	return expiredSet{floor: recorded.Last, last: recorded.Last, total: recorded.Total, pages: map[int64]*[offsetsPerPage / 64]uint64{}}
}

func (e *expiredSet) add(offset int64) {
	if offset <= e.floor {
		return
	}
	page := e.pages[offset/offsetsPerPage]
	if page == nil {
		page = new([offsetsPerPage / 64]uint64)
		e.pages[offset/offsetsPerPage] = page
	}
	if word, bit := &page[offset%offsetsPerPage/64], uint64(1)<<(offset%64); *word&bit == 0 {
		*word |= bit
		e.total, e.last = e.total+1, max(e.last, offset)
	}
}

// forgetUpTo frees the pages of deleted messages.
func (e *expiredSet) forgetUpTo(offset int64) {
	maps.DeleteFunc(e.pages, func(page int64, _ *[offsetsPerPage / 64]uint64) bool { return page < offset/offsetsPerPage })
}

// CountExpired notes that a subscriber or a group has skipped the message at offset, because its TTL had passed.
func (s *Store) CountExpired(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leadership != nil {
		s.leadership.skipped.add(offset)
	}
}
