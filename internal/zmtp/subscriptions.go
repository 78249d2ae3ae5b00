package zmtp

import "fmt"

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

// Subscriptions counts one peer's prefixes: one that was subscribed twice must be cancelled twice.
type Subscriptions struct {
	counts map[string]int
	bytes  int
}

// Change is the effect of a message on a peer's set of prefixes.
type Change int

// The effects.
const (
	Unchanged Change = iota
	Added
	Removed
)

// Apply takes a message from a subscriber. One that is no subscription changes nothing.
func (s *Subscriptions) Apply(frames [][]byte) (prefix string, change Change, err error) {
	if len(frames) != 1 || len(frames[0]) == 0 || frames[0][0] > subscribe {
		return "", Unchanged, nil
	}
	prefix = string(frames[0][1:])
	if frames[0][0] == subscribe {
		change, err = s.Add(prefix)
		return prefix, change, err
	}
	switch s.counts[prefix] {
	case 0:
	case 1:
		delete(s.counts, prefix)
		s.bytes -= len(prefix)
		change = Removed
	default:
		s.counts[prefix]--
	}
	return prefix, change, nil
}

// Add subscribes to prefix once more.
func (s *Subscriptions) Add(prefix string) (Change, error) {
	if s.counts[prefix] > 0 {
		s.counts[prefix]++
		return Unchanged, nil
	}
	if len(s.counts) >= MaxSubscriptions || s.bytes+len(prefix) > MaxSubscriptionBytes {
		return Unchanged, ErrTooManySubscriptions
	}
	if s.counts == nil {
		s.counts = map[string]int{}
	}
	s.counts[prefix] = 1
	s.bytes += len(prefix)
	return Added, nil
}

// All yields each prefix once.
func (s *Subscriptions) All(yield func(string) bool) {
	for prefix := range s.counts {
		if !yield(prefix) {
			return
		}
	}
}
