package names

import (
	"maps"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// standbyTimeout is how long a caller counts as waiting after it last asked.
	standbyTimeout = 4 * wire.NameInterval
	// maxStandbys bounds those that are counted. Any number may wait.
	maxStandbys = 1024
)

// Lease decides who holds one name, during one leadership. Its times are those of a steady clock.
type Lease struct {
	// Entry is as the leader has last proposed it.
	Entry Entry

	expires time.Duration
	// heard is set once the holder has spoken to this leader.
	heard bool
	// standbys has when each caller that waits last asked. successor is the one that has preempted the holder, or 0.
	standbys  map[int64]time.Duration
	successor int64
}

// NewLease begins with a name's stored entry. Its holder gets a full lease, in which to find this leader.
func NewLease(stored Entry, now time.Duration) *Lease {
	return &Lease{Entry: stored, expires: now + wire.NameLease, standbys: map[int64]time.Duration{}}
}

// Handle carries out a request, and reports whether the caller now holds the lease. If it has raised
// the Serial of the Entry, that must be stored before the caller is answered.
func (l *Lease) Handle(r wire.NameRequest, now time.Duration) (held bool) {
	if r.Step == wire.Ping {
		return false
	}
	delete(l.standbys, r.Holder)
	l.forgetSilent(now)
	if r.Step == wire.Acquire && l.Entry.Holder != r.Holder {
		l.acquire(r, now)
	}
	if l.Entry.Holder != r.Holder {
		return false
	}
	if r.Position != nil && r.Position.Compare(l.Entry.Position) > 0 {
		position := *r.Position
		position.Name, position.ID = "", r.ID
		l.Entry.Position = position
		l.Entry.Serial++
	}
	if r.Step == wire.Release {
		l.Entry.Holder = 0
		l.Entry.Serial++
		return false
	}
	if l.successor != 0 {
		return false
	}
	l.expires, l.heard = now+wire.NameLease, true
	return true
}

// acquire makes the caller the holder, or else a standby.
func (l *Lease) acquire(r wire.NameRequest, now time.Duration) {
	if r.Preempt {
		l.successor = r.Holder
	}
	if free := l.Entry.Holder == 0 || now >= l.expires; free && (l.successor == 0 || l.successor == r.Holder) {
		l.Entry.Holder, l.successor = r.Holder, 0
		l.Entry.Serial++
	} else if len(l.standbys) < maxStandbys || r.Preempt {
		l.standbys[r.Holder] = now
	}
}

// forgetSilent forgets the standbys that have stopped asking.
func (l *Lease) forgetSilent(now time.Duration) {
	maps.DeleteFunc(l.standbys, func(_ int64, asked time.Duration) bool { return now-asked > standbyTimeout })
	if _, waits := l.standbys[l.successor]; !waits {
		l.successor = 0
	}
}

// Status returns the name as it is now.
func (l *Lease) Status(now time.Duration) (attached bool, standbys int) {
	l.forgetSilent(now)
	return l.Entry.Holder != 0 && l.heard && now < l.expires, len(l.standbys)
}
