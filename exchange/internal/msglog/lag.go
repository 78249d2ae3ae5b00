package msglog

import (
	"time"

	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/storage/replica"
)

// lag tells when entries were stored while the wall clock is behind the log, as after a clock that was ahead has been
// put right. The log's times cannot go back, so they creep on from LogMicros until the wall clock catches up. Each
// microsecond of theirs stands for a millisecond since WallMicros. The zero value changes no time.
type lag record.Lag

const (
	creepRatio = 1000
	// maxLagGap is the longest time since the last entry that a lag bridges. A longer one may as well be the difference
	// between two clocks that are both behind, which would make all messages old at once.
	maxLagGap = 10 * time.Minute
)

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

// ifBelieved returns g if the clock is near to it, and nearer than to the log's last time. Otherwise it returns zero. So
// a lag that a wrong clock has recorded expires nothing early by a right one.
func (g lag) ifBelieved(now, last int64) lag {
	if apart := now - g.wallTime(last); max(apart, -apart) < min(last-now, maxLagGap.Microseconds()) {
		return g
	}
	return lag{}
}

// lagAt returns the lag by which ages go at the time now. The caller holds the lock.
func (s *Store) lagAt(now time.Time) lag {
	return s.state.Lag.ifBelieved(now.UnixMicro(), s.log.LastTime())
}

// noteLag records that the wall clock has fallen behind the log, or no longer is. It repeats the lag in an idle log, so
// that it stays believed. The caller holds the lock.
func (s *Store) noteLag(l *leadership) error { return s.noteLagAt(l, s.stampNow()) }

func (s *Store) noteLagAt(l *leadership, now int64) error {
	last := max(s.log.LastTime(), l.proposedMicros)
	g := l.lag.ifBelieved(now, last)
	isIdle := !g.IsZero() && now-g.wallTime(last) > maxLagGap.Microseconds()/2
	if g.IsZero() && last-now > maxDrift.Microseconds() {
		g = lag{LogMicros: last, WallMicros: now}
	}
	if g == l.lag && !isIdle || !s.mayStore(record.Lag(g)) {
		return nil
	}
	l.lag = g
	return s.replica.Propose(l.id, replica.Proposal{Time: s.stampAt(l, now), Data: record.Encode(record.Lag(g))})
}
