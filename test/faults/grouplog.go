package faults

import (
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/client"
)

// span is a stretch of a run, in times since its start.
type span struct{ Began, Ended time.Duration }

func (s span) overlaps(other span) bool { return s.Began <= other.Ended && other.Began <= s.Ended }

func (s span) widened(before, after time.Duration) span {
	return span{s.Began - before, s.Ended + after}
}

// groupLog is what a group's workers and its operator have seen.
type groupLog struct {
	Name    string
	Runs    []run
	Crashes []crash
	// Listings are in order, and the last was made when the workers had stopped.
	Listings []listing
	Calls    []steeringCall
	// Each of Pauses begins when a pause has succeeded, and ends before the first try to resume.
	Pauses []span
	// Moved has what has arrived in the queue for dead jobs.
	Moved []message
	// Left counts the jobs that the group still had at the end, and should not have had.
	Left int64
}

// run is one call of a handler.
type run struct {
	message
	span
	Worker  int64
	Attempt int
	Result  result
}

type result string

const (
	succeeded     result = "succeeded"
	failed        result = "failed"
	failedForGood result = "failed for good"
	notStarted    result = "not started"
	cutOff        result = "cut off" // Its worker has crashed, and has not answered.
)

// crash is the end of a worker that did not wait for its jobs or its answers.
type crash struct {
	Worker int64
	span
}

// listing is all of a group's dead jobs.
type listing struct {
	span
	Jobs []deadJob
}

type deadJob struct {
	message
	ID       client.JobID
	Attempts int
	Error    string
}

type action string

const (
	set          action = "set"
	retryChosen  action = "retry of chosen jobs"
	purgeChosen  action = "purge of chosen jobs"
	retryAll     action = "retry of all dead jobs"
	purgeAll     action = "purge of all dead jobs"
	purgeWaiting action = "purge of waiting jobs"
	rewind       action = "rewind"
)

// steeringCall is an operator's call. Its span is that in which it may have taken effect.
type steeringCall struct {
	Action action
	span
	// Jobs are the chosen ones.
	Jobs []message `json:",omitempty"`
	// A rewind repeats the messages with numbers above After. A purge of waiting jobs may drop them, up to Through.
	After, Through int
	Error          string `json:",omitempty"`
}

// finalListing returns the jobs that were dead at the end.
func (g groupLog) finalListing() []deadJob {
	if len(g.Listings) == 0 {
		return nil
	}
	return g.Listings[len(g.Listings)-1].Jobs
}

func (g groupLog) summary() string {
	results, done := map[result]int{}, map[message]bool{}
	for _, r := range g.Runs {
		results[r.Result]++
		if r.Result == succeeded {
			done[r.message] = true
		}
	}
	calls := slices.DeleteFunc(slices.Clone(g.Calls), func(c steeringCall) bool { return c.Error != "" })
	return fmt.Sprintf("the %s did %d jobs in %d runs, failed %d, gave back %d, moved %d and left %d dead, through %d pauses and %d other calls",
		g.Name, len(done), results[succeeded], results[failed]+results[failedForGood], results[notStarted],
		len(g.Moved), len(g.finalListing()), len(g.Pauses), len(calls))
}
