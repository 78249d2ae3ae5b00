package delays

import (
	"math"
	"time"

	"github.com/roq-go/roq/internal/message"
)

// Clock is the time by which one leader's messages are due. It starts as the wall clock, and follows none of
// its steps, so that no step makes a delay shorter.
type Clock struct {
	// Origin is the Unix time at which it started.
	Origin int64
	// skew is how far it is ahead of the wall clock.
	skew int64
}

// minStep is the least change of the skew that counts. Two readings of the clocks never quite agree, and
// messages with one due time must get one due, or they would lose their order.
const minStep = 100_000

// Now returns the time after the clock has run for so long.
func (c *Clock) Now(elapsed time.Duration) int64 { return c.Origin + elapsed.Microseconds() }

// NewUpdate returns an empty update, given both clocks' present times.
func (c *Clock) NewUpdate(now, wall int64) Update {
	if skew := now - wall; skew-c.skew >= minStep || c.skew-skew >= minStep {
		c.skew = skew
	}
	return Update{WallMicros: now - c.skew, Skew: c.skew}
}

// Due returns when a message is due that u delays for the first time.
func (u *Update) Due(a message.Attributes) int64 {
	if a.AtMicros != 0 {
		return min(max(a.AtMicros, 0), math.MaxInt64/2) + u.Skew
	}
	return u.WallMicros + u.Skew + a.Delay.Microseconds() + 2 // Both the time and the delay were rounded down.
}

// AppendDue appends a delayed message in the form in which it is stored, so long after it was due.
func AppendDue(dst, delayed []byte, lateMicros int64) []byte {
	block := message.BlockSize(delayed)
	a, _ := message.ParseBlock(delayed[:block]) // The Exchange has checked it.
	a.Delay, a.AtMicros = 0, 0
	if a.TTL != 0 { // If it has passed, the readers skip and count the message like any other.
		a.TTL = max(a.TTL-time.Duration(lateMicros)*time.Microsecond, time.Nanosecond)
	}
	return append(a.AppendBlock(dst), delayed[block:]...)
}
