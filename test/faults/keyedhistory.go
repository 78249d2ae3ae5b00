package faults

import (
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// keyParts is how many parts of a key are its ordering key.
const keyParts = 2

// keyedHistory is all that a run on a keyed queue has recorded. The checker needs nothing else, and does no I/O.
type keyedHistory struct {
	// Published is in the order of the first attempts.
	Published []*publication
	// The first of Views is the live subscriber's, with whose order all others are compared.
	Views []*view
	Named namedLog
	// LastCalls are the calls of Last and Forget.
	LastCalls []lastCall
	// Group is the ordered group, in which dead jobs hold their keys if HoldOnDead is set.
	Group      groupLog
	HoldOnDead bool
	Moves      moveCounts
	// Finished is not set if the run broke off. Messages and jobs may then be missing, and the rest is empty.
	Finished     bool
	StillDelayed int64
	Replicas     map[int64][]replicaLog
}

// publication is a message with an ID, and each time that it was published.
type publication struct {
	message
	Key        string
	Delay, TTL time.Duration
	Attempts   []attempt
}

// attempt ends at forever, unless it was confirmed.
type attempt struct {
	receipt
	Duplicate bool
}

func (p *publication) orderingKey() string {
	return string(keyspace.OrderingKey([]byte(p.Key), keyParts))
}

// earliest returns the time before which no reader can have had the message.
func (p *publication) earliest() time.Duration { return p.Attempts[0].Began + p.Delay }

// confirmedAt returns the time of the first confirm, or forever.
func (p *publication) confirmedAt() time.Duration {
	first := forever
	for _, a := range p.Attempts {
		first = min(first, a.Ended)
	}
	return first
}

// isPerishable reports whether the message expires during a run.
func (p *publication) isPerishable() bool { return p.TTL != 0 && p.TTL != distant }

// mustArrive reports whether every reader must get the message, if it is stored.
func (p *publication) mustArrive() bool { return !p.isPerishable() && p.Delay != distant }

// view is what one subscriber got. Its span is from before it opened until it had stopped reading.
type view struct {
	Name string
	span
	// FromLast is set if it began with the last values.
	FromLast bool
	// Opened is when the call to subscribe returned.
	Opened time.Duration
	// It may lack the messages that were stored before Since. It has read to the end of what was stored by Through.
	Since, Through time.Duration
	Deliveries     []delivery
	// Errors include the gaps for which retention is no excuse.
	Errors []string
}

// lastCall ends at forever if it is a Forget with an unknown outcome.
type lastCall struct {
	span
	Key    string
	Forget bool
	// Got is nil unless Last has returned a message.
	Got *delivery `json:",omitempty"`
}

// moveCounts count the splits and merges, and the faults that were aimed at them.
type moveCounts struct {
	Finished, Faults int
	// Struck counts, by the host that a fault was aimed at, the moves that the GCMs still showed as under way once the
	// fault was in place.
	Struck map[victim]int
}

func (h *keyedHistory) summary() string {
	var duplicates, delayed, fromLast, forgets, struck int
	for _, p := range h.Published {
		if p.Delay != 0 {
			delayed++
		}
		for _, a := range p.Attempts {
			if a.Duplicate {
				duplicates++
			}
		}
	}
	for _, v := range h.Views {
		if v.FromLast {
			fromLast++
		}
	}
	for _, call := range h.LastCalls {
		if call.Forget {
			forgets++
		}
	}
	for _, count := range h.Moves.Struck {
		struck += count
	}
	return fmt.Sprintf("checked %d moves and %d faults, of which %d struck a move under way %v; %d messages (%d delayed) and %d duplicates "+
		"at %d readers (%d from the last values) and %s; %d runs of jobs, with %d crashes of workers; %d calls of Last and %d of Forget",
		h.Moves.Finished, h.Moves.Faults, struck, h.Moves.Struck, len(h.Published), delayed, duplicates,
		len(h.Views), fromLast, namedName, len(h.Group.Runs), len(h.Group.Crashes), len(h.LastCalls)-forgets, forgets)
}
