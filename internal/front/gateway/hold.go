package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
)

const (
	// absenceLimit is how long a PUSH is held back for a queue that does not exist.
	absenceLimit = time.Minute
	maxAbsences  = 256
)

// absences holds the queues that one connection has sent to, and that do not exist.
type absences struct{ byQueue map[string]absence }

// absence is when a queue was first found missing, and when last.
type absence struct{ first, last time.Time }

// worthWaiting reports whether a message should wait for its queue. Once absenceLimit has passed,
// later messages do not wait, or each would delay the connection's other queues for as long again.
func (all *absences) worthWaiting(queue string, now time.Time) bool {
	a, known := all.byQueue[queue]
	if !known || now.Sub(a.last) > absenceLimit {
		a.first = now
	}
	if !known && (all.byQueue == nil || len(all.byQueue) >= maxAbsences) {
		all.byQueue = map[string]absence{}
	}
	a.last = now
	all.byQueue[queue] = a
	return now.Sub(a.first) < absenceLimit
}

// holdUntilOpen returns a queue's publisher for a PUSH. That socket cannot be told of a failure, so it is
// held back for as long as the queue exists.
func (s *sender) holdUntilOpen(ctx context.Context, queue []byte) (*relay.Publisher, error) {
	for logged := false; ; logged = true {
		change := s.g.relay.NextChange()
		p, err := s.g.relay.RetryingPublishers.Get(ctx, queue)
		switch {
		case err == nil:
			delete(s.absences.byQueue, p.Queue)
			return p, nil
		case ctx.Err() != nil, errors.Is(err, relay.ErrStopping), errors.Is(err, client.ErrRefused):
			return nil, err
		case errors.Is(err, client.ErrNoQueue) && !s.absences.worthWaiting(string(queue), time.Now()):
			return nil, err
		case !logged:
			s.g.config.Log.Warn("the gateway holds a PUSH back until its queue takes messages", "peer", s.conn.RemoteAddr(), "cause", err)
		}
		select {
		case <-change:
		case <-time.After(relay.FailureLifetime):
		case <-ctx.Done():
		case <-s.conn.Closed():
			return nil, err
		}
	}
}
