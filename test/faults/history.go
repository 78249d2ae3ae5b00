package faults

import (
	"fmt"
	"time"
)

// history is all that a run has recorded. The checker needs nothing else, and does no I/O.
type history struct {
	Unit Unit
	// Published has, for each publisher, the statuses of its messages from number 1 on.
	Published [][]status
	// Receipts are like Published, for the publishers that ask for them.
	Receipts map[int][]receipt
	// StillDelayed is the queue's count of delayed messages at the end.
	StillDelayed int64
	ReaderLogs   []readerLog
	// Named is nil if the run broke off.
	Named *namedLog
	// Groups is empty if the run broke off before they were read.
	Groups []groupLog
	// Each of Disturbances lasts from an unplanned fault until the cluster is known to have healed.
	Disturbances []span
	// ClockSteps leave out the leaps, during which no leader changes, and which so excuse nothing.
	ClockSteps []clockStep
	// Replicas are by the epoch of their Exchange, which keeps it for life.
	Replicas map[int64][]replicaLog
	Admin    []adminCall
}

// status is what a publisher was told of a message.
type status int

const (
	pending status = iota // The publisher was told nothing, which promises as little as inDoubt.
	confirmed
	inDoubt
	unsent
)

// receipt spans the time from a message's publishing until its status was known. Stored is in Unix microseconds.
type receipt struct {
	span
	place
	Stored int64
}

// clockStep spans the time in which some wall clocks were ahead by so much.
type clockStep struct {
	span
	By time.Duration
}

// place is an Exchange, and the number of a message in it. In a durable queue, an Exchange's epoch is also its ID.
type place struct{ Epoch, Offset int64 }

type delivery struct {
	message
	place
	// At is when it arrived, and Stored the time that it carried, in Unix microseconds.
	At     time.Duration
	Stored int64
}

// gap is a step of a reader's position over messages that it did not get. Dropped is how many it was told.
type gap struct{ Epoch, After, Through, Dropped int64 }

// readerLog is what one subscriber got.
type readerLog struct {
	Name string
	// Live is set if it had subscribed before the first message, and Partial if it left before the last.
	Live, Partial bool
	// Filtered is set if it asked for only the watched keys.
	Filtered   bool
	Deliveries []delivery
	// Gaps include what lay before the start of a replay.
	Gaps []gap
	// Errors include the gaps of unknown size, for which retention is no excuse.
	Errors []string
}

type replicaLog struct {
	Dir      string
	Segments int
	// Base has the index and offset of the last entry that was trimmed.
	Base    entry
	Entries []entry
}

type entry struct {
	Index, Term   uint64
	Type          uint8
	Count, Offset int64
	Bytes         int64
	Checksum      uint32
}

type operation string

const (
	create operation = "create"
	remove operation = "remove"
	stop   operation = "stop"
	start  operation = "start"
)

type outcome string

const (
	done      outcome = "done"
	exists    outcome = "exists"
	missing   outcome = "missing"
	isStopped outcome = "stopped"
	isRunning outcome = "running"
	notDone   outcome = "not done" // refused, and certain to have no effect
	unknown   outcome = "unknown"  // it may take effect at any later time, or never
)

type adminCall struct {
	Client       int
	Operation    operation
	Queue        string
	Began, Ended time.Duration
	Outcome      outcome
	Error        string `json:",omitempty"`
}

func (h history) summary() string {
	statuses, outcomes, logs := map[status]int{}, map[outcome]int{}, 0
	var large, trimmed int64
	for publisher, published := range h.Published {
		for i, f := range published {
			statuses[f]++
			if publisher == bulkPublisher && f == confirmed && (message{publisher, i + 1}).size(h.Unit) > int64(h.Unit) {
				large++
			}
		}
	}
	for _, call := range h.Admin {
		outcomes[call.Outcome]++
	}
	for _, group := range h.Replicas {
		logs += len(group)
		trimmed += group[0].Base.Offset
	}
	text := fmt.Sprintf("checked %d confirmed messages (%d large, %d trimmed), %d in doubt and %d unsent at %d readers; %d replicas of %d Exchanges; %d admin calls (%d done, %d unknown)",
		statuses[confirmed], large, trimmed, statuses[inDoubt]+statuses[pending], statuses[unsent], len(h.ReaderLogs), logs, len(h.Replicas),
		len(h.Admin), outcomes[done], outcomes[unknown])
	if h.Named != nil {
		text += fmt.Sprintf("; %d messages with a delay or TTL, of which %d are still delayed; %s got %d messages, with %d commits",
			len(h.Receipts[timedPublisher]), h.StillDelayed, namedName, len(h.Named.Deliveries), len(h.Named.Commits))
	}
	for _, g := range h.Groups {
		text += "; " + g.summary()
	}
	return text
}
