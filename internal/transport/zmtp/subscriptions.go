package zmtp

import (
	"fmt"
	"maps"
)

// The first byte of a subscription message.
const (
	unsubscribe = 0
	subscribe   = 1
)

// The most that one connection may subscribe to.
const (
	MaxSubscriptions     = 1 << 16
	MaxSubscriptionBytes = 4 << 20
)

// ErrTooManySubscriptions ends a connection that passes either limit.
var ErrTooManySubscriptions = fmt.Errorf("more than %d subscriptions, or %d bytes of them, on one connection",
	MaxSubscriptions, MaxSubscriptionBytes)

// Subscriptions is the set of one peer's prefixes. They are not counted here: libzmq passes on every
// subscription to a prefix, but only the last of its cancellations.
type Subscriptions struct {
	prefixes map[string]bool
	bytes    int
}

// Change is the effect of a message on a peer's set of prefixes.
type Change int

// The effects.
const (
	Unchanged Change = iota
	Added
	Removed
)

// Apply acts on a message from a subscriber. One that is not a subscription changes nothing.
func (s *Subscriptions) Apply(frames [][]byte) (prefix string, change Change, err error) {
	if len(frames) != 1 || len(frames[0]) == 0 || frames[0][0] > subscribe {
		return "", Unchanged, nil
	}
	prefix = string(frames[0][1:])
	if frames[0][0] == subscribe {
		change, err = s.Add(prefix)
		return prefix, change, err
	}
	if !s.prefixes[prefix] {
		return prefix, Unchanged, nil
	}
	delete(s.prefixes, prefix)
	s.bytes -= len(prefix)
	return prefix, Removed, nil
}

// Add subscribes to prefix.
func (s *Subscriptions) Add(prefix string) (Change, error) {
	if s.prefixes[prefix] {
		return Unchanged, nil
	}
	if len(s.prefixes) >= MaxSubscriptions || s.bytes+len(prefix) > MaxSubscriptionBytes {
		return Unchanged, ErrTooManySubscriptions
	}
	if s.prefixes == nil {
		s.prefixes = map[string]bool{}
	}
	s.prefixes[prefix] = true
	s.bytes += len(prefix)
	return Added, nil
}

// All yields each prefix once.
func (s *Subscriptions) All(yield func(string) bool) { maps.Keys(s.prefixes)(yield) }
