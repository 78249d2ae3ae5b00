package msglog

import (
	"sort"

	"github.com/roq-go/roq/exchange/internal/varints"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// usage tells how much of the log is messages, and how much is bookkeeping or delayed messages, which must
// not push messages out. It is a list of points in the log, oldest first, whose last is the log's end.
// The points are thinned out as the log grows, so an answer may be off by about a 256th of the log.
type usage []usagePoint

// usagePoint has the bytes that were stored up to and including an entry, since counting began.
type usagePoint struct {
	index, offset         int64
	messages, bookkeeping int64
}

const maxUsagePoints = 1024

func (p usagePoint) total() int64 { return p.messages + p.bookkeeping }

// end returns the last point, or zero.
func (u usage) end() usagePoint {
	if len(u) == 0 {
		return usagePoint{}
	}
	return u[len(u)-1]
}

func (u usage) with(e commitlog.Entry, isBookkeeping bool) usage {
	if len(u) == 0 {
		u = usage{{index: int64(e.Index) - 1, offset: e.Offset - e.Count}}
	}
	p := u.end()
	p.index, p.offset = int64(e.Index), e.Offset
	if isBookkeeping {
		p.bookkeeping += int64(e.StoredBytes())
	} else {
		p.messages += int64(e.StoredBytes())
	}
	return append(u, p)
}

// thinned drops the points that lie before both an offset and an index, and those that are close to
// their neighbours. A large entry keeps the points on both of its sides.
func (u usage) thinned(offset, index int64) usage {
	rest := u[max(min(u.search(func(p usagePoint) bool { return p.offset > offset }), u.atIndex(index))-1, 0):]
	step := (rest.end().total() - rest[0].total()) / (maxUsagePoints / 4)
	kept := append(u[:0], rest[0])
	for i := 1; i < len(rest); i++ {
		if i == len(rest)-1 || rest[i+1].total()-kept.end().total() > step {
			kept = append(kept, rest[i])
		}
	}
	return kept
}

func (u usage) search(reached func(usagePoint) bool) int {
	return sort.Search(len(u), func(i int) bool { return reached(u[i]) })
}

func (u usage) atIndex(index int64) int {
	return u.search(func(p usagePoint) bool { return p.index >= index })
}

// afterEntry returns the first point at or after the entry of an index.
func (u usage) afterEntry(index int64) usagePoint { return u[min(u.atIndex(index), len(u)-1)] }

// beforeMessage returns the last point before the message that follows an offset, or else the first point.
func (u usage) beforeMessage(offset int64) usagePoint {
	return u[max(u.search(func(p usagePoint) bool { return p.offset > offset })-1, 0)]
}

// messageBytesAfter estimates the bytes of the counted messages after an offset.
func (u usage) messageBytesAfter(offset int64) int64 {
	i := u.search(func(p usagePoint) bool { return p.offset > offset })
	if i == len(u) {
		return 0
	}
	bytes := u.end().messages - u[i].messages
	if i > 0 {
		share := float64(u[i].offset-offset) / float64(u[i].offset-u[i-1].offset)
		bytes += int64(share * float64(u[i].messages-u[i-1].messages))
	}
	return bytes
}

// excess returns an offset up to which messages do not fit in limit bytes. It reports false if all counted ones do.
func (u usage) excess(limit int64) (int64, bool) {
	end := u.end()
	switch i := u.search(func(p usagePoint) bool { return end.messages-p.messages <= limit }); {
	case i == 0:
		return 0, false
	case u[i].index == u[i-1].index+1:
		return u[i].offset, true
	default: // The exact place lies between the two, and to keep a little more is safe.
		return u[i-1].offset, true
	}
}

func (u usage) encode() (b []byte) {
	var before usagePoint
	for _, p := range u {
		b = varints.Append(b, p.index-before.index, p.offset-before.offset, p.messages-before.messages, p.bookkeeping-before.bookkeeping)
		before = p
	}
	return b
}

func decodeUsage(b []byte) (u usage, _ error) {
	r := varints.NewReader(b)
	for r.Left() > 0 {
		p := u.end()
		u = append(u, usagePoint{p.index + r.Number(), p.offset + r.Number(), p.messages + r.Number(), p.bookkeeping + r.Number()})
	}
	return u, r.Err()
}

// messageBytesAfter estimates the bytes of the messages after an offset. The caller holds the lock.
func (s *Store) messageBytesAfter(offset int64) int64 {
	u := s.state.usage
	if u.end().bookkeeping == 0 {
		return s.log.BytesAfter(offset)
	}
	bytes := u.messageBytesAfter(offset)
	if offset < u[0].offset { // These were stored before counting began.
		bytes += max(s.log.BytesAfter(offset)-s.log.BytesAfter(u[0].offset), 0)
	}
	return bytes
}

// BytesAfter estimates the bytes of the messages that a reader at an offset has yet to get.
func (s *Store) BytesAfter(offset int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	offset = max(offset, s.state.start())
	if offset < s.state.Offset {
		return s.messageBytesAfter(offset)
	}
	return 0
}

// excessOffset returns the offset up to which messages do not fit in limit bytes.
func (s *Store) excessOffset(limit int64) (int64, error) {
	s.mu.Lock()
	u := s.state.usage
	offset, found := u.excess(limit)
	first, end := u[:min(len(u), 1)].end(), u.end()
	s.mu.Unlock()
	if end.bookkeeping == 0 {
		return s.log.SeekSize(limit)
	}
	if found {
		return offset, nil
	}
	offset, err := s.log.SeekSize(limit + end.bookkeeping - first.bookkeeping) // Some were stored before counting began.
	return min(offset, first.offset), err
}
