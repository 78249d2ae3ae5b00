// Package jobs shares one Exchange's messages among one group's workers. [State] is what the replicas
// agree on, and [Scheduler] makes the leader's decisions. Neither does I/O or reads a clock: all times
// are microseconds that the caller passes in.
//
// A job on its first attempt is listed in the State. Once an attempt has failed, the job is kept: records
// in the log describe it (update.go), and only the leader has an index of them (index.go). So the State
// stays small, however many jobs wait for a retry or are dead.
//
// An ordered group gives each key one turn at a time (order.go), keeps the jobs that wait for theirs in the same
// way (backlog.go), and sends an attempt only once it is replicated (staging.go), and so is its worker (roster.go).
package jobs

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// never is the least of no offsets, indexes or times.
const never = math.MaxInt64

// State is a group's progress: all messages up to Cursor are done, except for Jobs and the kept jobs.
type State struct {
	Cursor int64
	Jobs   map[int64]Job // by offset
	Kept   Summary
	// Roster has the IDs of the workers that may be running an ordered group's jobs.
	Roster []int64
}

// Job is a job that a State lists. From level 2 that is one in flight. Below it, no job can be kept,
// so those that wait for a retry or are dead are listed too.
type Job struct {
	// Offset counts the Exchange's messages up to and including this one, and Time is when it was stored.
	Offset, Time int64
	// Attempts is 0 for a job in flight that went ahead, and may not have begun. That holds for a kept one too.
	Attempts int64
	// NotBefore is the Unix time at which it may be tried again, and 0 while a worker has it.
	NotBefore int64
	Dead      bool
	Error     string
	// CallID is the message's publisher ID if a caller waits for the result, and otherwise empty.
	CallID string
	// Copy holds the message of a job that died in a log of format 1.
	Copy []byte
	// Key is set in an ordered group.
	Key keyspace.Hash
	// Fetcher is set if the job is detached.
	Fetcher int64
}

// Summary is all that the replicas know of a group's kept jobs: enough to retain what those need. It
// is zero if there are none. The checkpoint's format fixes the fields' names.
type Summary struct {
	// Bytes is the size of the jobs' errors and copies.
	Jobs, Bytes int64
	// ScanFrom is the index of the log from which on the group's records describe every kept job.
	ScanFrom int64
	// FirstPart is the index of the oldest entry that holds an error or a copy, and FirstUncopied the
	// offset of the oldest job without a copy. Each is [math.MaxInt64] if there is none.
	FirstPart, FirstUncopied int64
}

// covering returns a Summary that retains all that either of two does.
func (a Summary) covering(b Summary) Summary {
	if a.Jobs == 0 || b.Jobs == 0 {
		return cmp.Or(a, b)
	}
	b.FirstPart, b.FirstUncopied = min(a.FirstPart, b.FirstPart), min(a.FirstUncopied, b.FirstUncopied)
	return b
}

// Delta is a change to a State: the new cursor, the listed jobs that are new or changed, and those
// that are no longer listed.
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

// ApplySummary takes the Summary of the update in the log's entry of this index.
func (s *State) ApplySummary(next Summary, index int64) {
	if next.Jobs > 0 {
		next.ScanFrom = max(cmp.Or(s.Kept.ScanFrom, index), next.ScanFrom)
	}
	s.Kept = next
}

// Snapshot returns the Delta that gives an empty State the cursor and the listed jobs of s.
func (s *State) Snapshot() Delta {
	return Delta{Cursor: s.Cursor, Put: slices.Collect(maps.Values(s.Jobs))}
}

// Passed returns the offset up to which only kept jobs may still need their messages.
func (s *State) Passed() int64 {
	passed := s.Cursor
	for _, j := range s.Jobs {
		if j.Copy == nil {
			passed = min(passed, j.Offset-1)
		}
	}
	return passed
}

// CopiedUpTo returns the offset up to which no kept job needs its original message.
func (s *State) CopiedUpTo() int64 {
	if s.Kept.Jobs == 0 {
		return never
	}
	return s.Kept.FirstUncopied - 1
}

// FirstNeeded returns the index of the oldest entry that the kept jobs need for other than its
// messages, or 0 if there is none.
func (s *State) FirstNeeded() int64 { return min(s.Kept.ScanFrom, s.Kept.FirstPart) }
