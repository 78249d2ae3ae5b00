package client

import "cmp"

// losses remembers which goroutines have yet to hear that a message of theirs was given up. Without
// it, the first Flush on a shared publisher would take the news from all the others. Its publisher's
// lock guards it.
type losses struct {
	// recent and earlier hold at least the last generationSize goroutines, since some never flush.
	recent, earlier map[int64]*loss
	latest          *loss
}

// loss is one failure. Only the latest keeps its lists of messages, which bounds their memory.
type loss struct{ failure *DeliveryError }

func (l *losses) owe(goroutine int64, failure *DeliveryError) {
	if l.latest != nil && l.latest.failure != failure {
		l.latest.failure = &DeliveryError{First: l.latest.failure.First, Cause: l.latest.failure.Cause}
		l.latest = nil
	}
	l.latest = cmp.Or(l.latest, &loss{failure})
	if l.recent == nil || len(l.recent) >= generationSize {
		l.earlier, l.recent = l.recent, map[int64]*loss{}
	}
	l.recent[goroutine] = l.latest
}

// take returns the failure that a goroutine has yet to hear of, or nil.
func (l *losses) take(goroutine int64) *DeliveryError {
	owed := cmp.Or(l.recent[goroutine], l.earlier[goroutine])
	if owed == nil {
		return nil
	}
	delete(l.recent, goroutine)
	delete(l.earlier, goroutine)
	return owed.failure
}
