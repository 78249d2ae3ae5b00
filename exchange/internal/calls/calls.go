// Package calls routes the outcomes of jobs to the clients that wait for them. A client that makes a
// call gives its message a publisher ID that [wire.Call] describes.
package calls

import (
	"errors"
	"slices"
	"sync"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// maxKept and maxKeptBytes bound the outcomes that wait for their callers to connect.
const maxKept, maxKeptBytes = 4096, 32 << 20

// ErrCallerTaken means that another user waits for results under a caller's ID.
var ErrCallerTaken = errors.New("another user's caller has that ID")

// ID returns a message's publisher ID if that names a call, and otherwise "".
func ID(publisher []byte) string {
	if !wire.IsCall(publisher) {
		return ""
	}
	return string(publisher)
}

// Outcome is how the job of a call has ended.
type Outcome struct {
	CallID string
	// Body is the result, or the last error of a job that is Dead, or the detail of why it is Rejected.
	Dead     bool
	Rejected wire.Rejection
	Body     []byte
}

func (o Outcome) caller() string { return wire.ParseCall(o.CallID).Caller }

// Frame encodes o for its caller.
func (o Outcome) Frame() wire.Frame {
	if o.Rejected != 0 {
		return wire.RejectedFrame{Call: o.Number(), Why: o.Rejected, Detail: o.Body}.Frame()
	}
	return wire.OutcomeFrame{Call: o.Number(), Dead: o.Dead, Body: o.Body}.Frame()
}

// Number returns the caller's number for the call. For a malformed ID that is 0, which no call has.
func (o Outcome) Number() int64 { return wire.ParseCall(o.CallID).Number }

// Callers are the clients that wait for outcomes at one Exchange. The zero value is ready for use.
type Callers struct {
	mu      sync.Mutex
	waiting map[string]*waiter // by the caller's ID
	// kept holds the outcomes whose callers are not connected, oldest first.
	kept      []Outcome
	keptBytes int
}

type waiter struct {
	user string
	send func(Outcome)
}

// Deliver sends an outcome to its caller, or keeps a copy until that caller connects.
func (c *Callers) Deliver(o Outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.waiting[o.caller()]; w != nil {
		w.send(o)
		return
	}
	o.Body = slices.Clone(o.Body)
	c.kept = append(c.kept, o)
	c.keptBytes += len(o.Body)
	for len(c.kept) > maxKept || c.keptBytes > maxKeptBytes {
		c.keptBytes -= len(c.kept[0].Body)
		c.kept[0], c.kept = Outcome{}, c.kept[1:]
	}
}

// Join calls accept, and then send with each of a caller's outcomes, until leave is called. Neither
// may block. Subscribers can see callers' IDs, so an ID under which another user waits is refused.
func (c *Callers) Join(caller, user string, accept func() error, send func(Outcome)) (leave func(), _ error) {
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
	c.kept = slices.DeleteFunc(c.kept, func(o Outcome) bool {
		if o.caller() != caller {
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
