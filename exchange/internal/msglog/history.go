package msglog

import (
	"math/rand/v2"
	"slices"
)

// An offset alone does not name a message: a log that is restored from a backup, or salvaged, gives
// the offsets after its end to other messages. So each leader begins a history, with a random ID,
// before its first message, and a reader's position names the history that it has reached.

// history is the messages after the offset At, up to where the next history begins.
type history struct{ At, ID int64 }

const (
	// firstHistory holds the messages that were stored before any history was begun.
	firstHistory = 1
	// maxHistories bounds the checkpoint. A position before the oldest one is accepted unchecked.
	maxHistories = 4096
)

func newHistoryID() int64 { return firstHistory + 1 + rand.Int64N(1<<40) }

func (s *state) histories() []history {
	if len(s.Histories) == 0 {
		return []history{{0, firstHistory}}
	}
	return s.Histories
}

func (s *state) beginHistory(id int64) {
	all := append(s.histories(), history{s.Offset, id})
	for len(all) > maxHistories || all[1].At < s.TrimmedUpTo {
		all = all[1:] // The new one begins at or after the start, so it stays.
	}
	s.Histories = all
}

// historyAt returns the ID of the history that has the message at offset, or 0 if that is forgotten.
func (s *state) historyAt(offset int64) int64 {
	for _, h := range slices.Backward(s.histories()) {
		if h.At < offset {
			return h.ID
		}
	}
	return 0
}

// commonOffset returns how many of a reader's first offset messages are this log's too, given the
// history of the last of them. It reports false if the two have diverged at an unknown place.
func (s *state) commonOffset(offset, historyID int64) (int64, bool) {
	all := s.histories()
	if historyID == 0 || offset < s.TrimmedUpTo || offset <= all[0].At {
		return offset, offset <= s.Offset
	}
	switch i := slices.IndexFunc(all, func(h history) bool { return h.ID == historyID }); {
	case i < 0:
		return 0, false
	case i+1 < len(all):
		return min(offset, all[i+1].At), true
	default:
		return min(offset, s.Offset), true
	}
}
