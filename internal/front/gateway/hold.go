package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/client"
)

const (
	// absenceLimit is how long a PUSH is held back for a queue that does not exist.
	absenceLimit = time.Minute
	maxAbsences  = 256
)

// absences are the queues that one connection has sent to, and that do not exist.
type absences struct {
	limit   time.Duration
	byQueue map[string]absence
}

// absence is when a queue was first found missing, and when last.
type absence struct{ first, last time.Time }

// worthWaiting reports whether a message should wait for its queue. Once the limit has passed, those
// that follow do not, or each would hold the connection's other queues up as long again.
func (all *absences) worthWaiting(queue string, now time.Time) bool {
	a, known := all.byQueue[queue]
	if !known || now.Sub(a.last) > all.limit {
		a.first = now
	}
	if !known && (all.byQueue == nil || len(all.byQueue) >= maxAbsences) {
		all.byQueue = map[string]absence{}
	}
	a.last = now
	all.byQueue[queue] = a
	return now.Sub(a.first) < all.limit
}

// holdUntilOpen returns a queue's outlet for a PUSH. That socket cannot be told of a failure, so it is
// held back for as long as the queue exists.
func (s *sender) holdUntilOpen(ctx context.Context, queue []byte) (*outlet, error) {
	for logged := false; ; logged = true {
		change := s.g.cluster.nextChange()
		o, err := s.g.pushOutlets.get(ctx, queue)
		switch {
		case err == nil:
			delete(s.absences.byQueue, o.queue)
			return o, nil
		case ctx.Err() != nil, errors.Is(err, errStopping), errors.Is(err, client.ErrRefused):
			return nil, err
		case errors.Is(err, client.ErrNoQueue) && !s.absences.worthWaiting(string(queue), time.Now()):
			return nil, err
		case !logged:
			s.g.config.Log.Warn("the gateway holds a PUSH back until its queue takes messages", "peer", s.conn.RemoteAddr(), "cause", err)
		}
		select {
		case <-change:
		case <-time.After(missMemory):
		case <-ctx.Done():
		case <-s.conn.Closed():
			return nil, err
		}
	}
}
