package msglog

import (
	"time"

	"github.com/roq-go/roq/exchange/internal/record"
)

// lag tells when entries were stored while the wall clock is behind the log, as after a clock that was ahead has been
// put right. The log's times cannot go back, so they creep on from LogMicros until the wall clock catches up. Each
// microsecond of theirs stands for a millisecond since WallMicros. The zero value changes no time.
type lag record.Lag

const creepRatio = 1000

// IsZero keeps the zero value out of a checkpoint, which a roqd of level 1 may have to read.
func (g lag) IsZero() bool { return g == lag{} }

// logTime returns the log's time for a time of the wall clock.
func (g lag) logTime(wall int64) int64 {
	if g.IsZero() || wall <= g.WallMicros {
		return wall
	}
	return max(wall, g.LogMicros+(wall-g.WallMicros+creepRatio-1)/creepRatio)
}

// wallTime returns a time by which an entry with the log's time t was stored.
func (g lag) wallTime(t int64) int64 {
	crept := max(t-g.LogMicros, 0)
	if g.IsZero() || crept > (t-g.WallMicros)/creepRatio {
		return t
	}
	return min(t, g.WallMicros+crept*creepRatio)
}

// ifBelieved returns g if the clock is nearer to it than to the log's last time, and otherwise zero. So a lag that a
// wrong clock has recorded expires nothing early by a right one.
func (g lag) ifBelieved(now, last int64) lag {
	if apart := now - g.wallTime(last); max(apart, -apart) < last-now {
		return g
	}
	return lag{}
}

// lagAt returns the lag by which ages go at the time now. The caller holds the lock.
func (s *Store) lagAt(now time.Time) lag {
	return s.state.Lag.ifBelieved(now.UnixMicro(), s.log.LastTime())
}

// noteLag records that the wall clock is behind the log, unless the last lag still tells by how much. The caller
// holds the lock.
func (s *Store) noteLag(l *leadership) error {
	now, last := s.config.Clock.Now().UnixMicro(), max(s.log.LastTime(), l.proposedMicros)
	r := record.Lag{LogMicros: last, WallMicros: now}
	if last-now <= maxDrift.Microseconds() || !l.lag.ifBelieved(now, last).IsZero() || !s.mayStore(r) {
		return nil
	}
	l.lag = lag(r)
	return s.propose(l, r)
}
