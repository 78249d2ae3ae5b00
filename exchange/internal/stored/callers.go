package stored

import (
	"errors"
	"slices"
	"sync"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// ErrCallerTaken means that another user waits for the results of a caller's ID.
var ErrCallerTaken = errors.New("another user's caller has that ID")

// maxKeptOutcomes and maxKeptBytes bound the results that wait for a caller to connect.
const maxKeptOutcomes, maxKeptBytes = 4096, 32 << 20

// callers passes the outcomes of jobs on to those who wait for them.
type callers struct {
	mu        sync.Mutex
	waiting   map[string]*waiter // by the caller's ID
	kept      []jobs.Outcome
	keptBytes int
}

type waiter struct {
	user string
	send func(jobs.Outcome)
}

func callerOf(o jobs.Outcome) string {
	id := o.Caller[len(wire.CallPrefix):]
	return id[:min(len(id), 16)]
}

func (c *callers) tell(o jobs.Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.waiting[callerOf(o)]; w != nil {
		w.send(o)
		return
	}
	o.Body = slices.Clone(o.Body)
	c.kept, c.keptBytes = append(c.kept, o), c.keptBytes+len(o.Body)
	for len(c.kept) > maxKeptOutcomes || c.keptBytes > maxKeptBytes {
		c.keptBytes -= len(c.kept[0].Body)
		c.kept[0], c.kept = jobs.Outcome{}, c.kept[1:]
	}
}

// AwaitOutcomes calls send, which must not block, for each job of a caller's, until leave is called.
// Before any, it calls accept. Subscribers see callers' IDs, so one that another user waits under is refused.
func (s *Store) AwaitOutcomes(caller, user string, accept func() error, send func(jobs.Outcome)) (leave func(), _ error) {
	c := &s.callers
	c.mu.Lock()
	defer c.mu.Unlock()
	if other := c.waiting[caller]; other != nil && other.user != user {
		return nil, ErrCallerTaken
	}
	if err := accept(); err != nil {
		return nil, err
	}
	if c.waiting == nil {
		c.waiting = map[string]*waiter{}
	}
	w := &waiter{user, send}
	c.waiting[caller] = w
	c.kept = slices.DeleteFunc(c.kept, func(o jobs.Outcome) bool {
		if callerOf(o) != caller {
			return false
		}
		c.keptBytes -= len(o.Body)
		send(o)
		return true
	})
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.waiting[caller] == w {
			delete(c.waiting, caller)
		}
	}, nil
}
