package msglog

import (
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
)

// Age returns how long ago a message was stored. After a step back of the wall clock, that is at
// least as long as this process has had the message, and a step forward does not count at once.
func (s *Store) Age(m jobs.Stamp) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.readClocks().age(m)
}

// clockReading is all that tells the ages of a log's messages at one moment.
type clockReading struct {
	now                time.Time
	lag                lag
	uptime, restoredAt time.Duration
	// arrivals is the store's own slice, so a reading that outlasts the lock needs a copy.
	arrivals arrivals
}

// readClocks needs the caller to hold the lock.
func (s *Store) readClocks() clockReading {
	now := s.ageNow()
	return clockReading{now: now, lag: s.lagAt(now), uptime: s.uptime(), restoredAt: s.restoredAt, arrivals: s.arrivals}
}

func (c clockReading) age(m jobs.Stamp) time.Duration {
	byWallClock := c.now.Sub(time.UnixMicro(c.lag.wallTime(m.Time)))
	return max(byWallClock, c.uptime-max(c.arrivals.latestFor(m.Offset), c.restoredAt))
}
