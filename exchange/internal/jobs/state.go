// Package jobs shares one Exchange's messages among one group's workers. [State] is what the replicas
// agree on, and [Scheduler] makes the leader's decisions. Neither does I/O or reads a clock: all times
// are Unix microseconds that the caller passes in.
package jobs

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
)

// Job is a message that has been sent at least once, and is not done.
type Job struct {
	// Offset counts the Exchange's messages up to and including this one, and Time is when it was stored.
	Offset, Time int64
	Attempts     int64
	// NotBefore is when it may be tried again, and 0 while a worker has it.
	NotBefore int64
	Dead      bool
	Error     string
	// CallID is the message's publisher ID if a caller waits for the result, and otherwise empty.
	CallID string
	// Copy holds the message of a job that has died, so that retention may delete the original.
	Copy []byte
}

// State is a group's progress: all messages up to Cursor are done, except for Jobs. Its size does not
// depend on the backlog.
type State struct {
	Cursor int64
	Jobs   map[int64]Job // by offset
}

// Delta is a change to a State: the new cursor, the jobs that are new or changed, and those that are done.
type Delta struct {
	Cursor int64
	Put    []Job
	Done   []int64
}

// Apply changes s by d.
func (s *State) Apply(d Delta) {
	if s.Jobs == nil {
		s.Jobs = map[int64]Job{}
	}
	s.Cursor = d.Cursor
	for _, j := range d.Put {
		s.Jobs[j.Offset] = j
	}
	for _, offset := range d.Done {
		delete(s.Jobs, offset)
	}
}

// Snapshot returns the Delta that turns an empty State into s.
func (s *State) Snapshot() Delta {
	return Delta{Cursor: s.Cursor, Put: slices.Collect(maps.Values(s.Jobs))}
}

// Finished returns the offset up to which the group needs no message from the log.
func (s *State) Finished() int64 {
	finished := s.Cursor
	for _, j := range s.Jobs {
		if j.Copy == nil {
			finished = min(finished, j.Offset-1)
		}
	}
	return finished
}

// Append encodes d, in varints: BSON would cost more per job than all the rest of its life.
func (d Delta) Append(b []byte) []byte {
	put := func(numbers ...int64) {
		for _, n := range numbers {
			b = binary.AppendVarint(b, n)
		}
	}
	put(d.Cursor, int64(len(d.Put)), int64(len(d.Done)))
	for _, j := range d.Put {
		var dead int64
		if j.Dead {
			dead = 1
		}
		put(j.Offset, j.Time, j.Attempts, j.NotBefore, dead, int64(len(j.Error)), int64(len(j.CallID)), int64(len(j.Copy)))
		b = append(append(append(b, j.Error...), j.CallID...), j.Copy...)
	}
	put(d.Done...)
	return b
}

var errCutShort = errors.New("a group's record is cut short")

// ParseDelta decodes what Append wrote.
func ParseDelta(b []byte) (d Delta, err error) {
	number := func() int64 {
		n, size := binary.Varint(b)
		if size <= 0 {
			err = errCutShort
			return 0
		}
		b = b[size:]
		return n
	}
	bytes := func(n int64) (taken []byte) {
		if n < 0 || n > int64(len(b)) {
			err = errCutShort
		} else if n > 0 {
			taken, b = slices.Clone(b[:n]), b[n:]
		}
		return taken
	}
	d.Cursor = number()
	puts, done := number(), number()
	for ; puts > 0 && err == nil; puts-- {
		j := Job{Offset: number(), Time: number(), Attempts: number(), NotBefore: number(), Dead: number() != 0}
		errorSize, callerSize, copySize := number(), number(), number()
		j.Error, j.CallID, j.Copy = string(bytes(errorSize)), string(bytes(callerSize)), bytes(copySize)
		d.Put = append(d.Put, j)
	}
	for ; done > 0 && err == nil; done-- {
		d.Done = append(d.Done, number())
	}
	return d, err
}
