package main

import (
	"bytes"
	"fmt"
	"time"
)

// history is all that a run has recorded. The checker needs nothing else, and does no I/O.
type history struct {
	// Published has, for each publisher, the fates of its messages from number 1 on.
	Published [][]fate
	Readings  []reading
	// Jobs is nil if the run broke off before the group was read.
	Jobs *jobs
	// Replicas are by the ID of their Exchange.
	Replicas map[int][]replicaLog
	Admin    []adminCall
}

// fate is what a publisher was told of a message.
type fate int

const (
	unsettled fate = iota // nothing, which promises as little as inDoubt
	confirmed
	inDoubt
	unsent
)

// message names a message. The zero value stands for a payload that no publisher made.
type message struct{ Publisher, Number int }

// payload has a length and a content that follow from m, so that any change to it shows.
func (m message) payload() []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%d %d;", m.Publisher, m.Number), 1+m.Number%8)
}

func parseMessage(payload []byte) (m message) {
	if _, err := fmt.Sscanf(string(payload), "%d %d;", &m.Publisher, &m.Number); err != nil || m.Number < 1 || !bytes.Equal(payload, m.payload()) {
		return message{}
	}
	return m
}

// reading is what one subscriber got. It had subscribed before the first message, or replayed them all.
type reading struct {
	Name     string
	Messages []message
	// Errors include all other gaps, for which the queue's retention leaves no excuse.
	Errors []string
}

// jobs is what became of the messages in the queue's group.
type jobs struct {
	// Done has a message each time that a handler succeeded with it. A lost ack makes that happen twice.
	Done []message
	Dead []message
	// Left counts those that the group still had waiting or in flight.
	Left int64
}

func (j *jobs) summary() string {
	if j == nil {
		return "no jobs"
	}
	distinct := map[message]bool{}
	for _, m := range j.Done {
		distinct[m] = true
	}
	return fmt.Sprintf("%d jobs done in %d runs, and %d dead", len(distinct), len(j.Done), len(j.Dead))
}

type replicaLog struct {
	Dir     string
	Entries []entry
}

type entry struct {
	Index, Term   uint64
	Type          uint8
	Count, Offset int64
	Checksum      uint32
}

type verb string

const (
	create verb = "create"
	remove verb = "remove"
	stop   verb = "stop"
	start  verb = "start"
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
	Verb         verb
	Queue        string
	Began, Ended time.Duration
	Outcome      outcome
	Error        string `json:",omitempty"`
}

func (h history) summary() string {
	fates, outcomes, logs := map[fate]int{}, map[outcome]int{}, 0
	for _, published := range h.Published {
		for _, f := range published {
			fates[f]++
		}
	}
	for _, call := range h.Admin {
		outcomes[call.Outcome]++
	}
	for _, group := range h.Replicas {
		logs += len(group)
	}
	return fmt.Sprintf("checked %d confirmed messages, %d in doubt and %d unsent at %d readers; %d replicas of %d Exchanges; %d admin calls (%d done, %d unknown); %s",
		fates[confirmed], fates[inDoubt]+fates[unsettled], fates[unsent], len(h.Readings), logs, len(h.Replicas),
		len(h.Admin), outcomes[done], outcomes[unknown], h.Jobs.summary())
}
