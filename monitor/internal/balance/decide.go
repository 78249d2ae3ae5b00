package balance

import (
	"fmt"
	"time"
)

// Limits are a queue's scaling rules, with the defaults filled in. A limit of 0 means none.
type Limits struct {
	// Publishers and MeanRate limit the mean over the Exchanges, and Rate each one. Rates are payload
	// bytes a second.
	Publishers     int
	MeanRate, Rate float64
	// CPU and RAM limit each Exchange's host, in percent.
	CPU, RAM float64
	Min, Max int
	// AfterScaleOut is the pause between steps, and BeforeScaleIn how long the load must stay low.
	AfterScaleOut, BeforeScaleIn time.Duration
}

// Sample is a queue at one moment.
type Sample struct {
	// At is the time since the Monitor started.
	At        time.Duration
	Exchanges []*Exchange
	// Limits is nil for a queue without rules, which is balanced but never scaled.
	Limits *Limits
}

// Decision is what to do now. Its zero value is "nothing".
type Decision struct {
	Moves []Move
	// ScaleOut asks for one more Exchange, and Retire names the epoch of one to remove.
	ScaleOut bool
	Retire   int64
	// Reason explains either, as in "9 publishers per Exchange, limit 4".
	Reason string
}

// Move sends a publisher from one Exchange to another, by their epochs.
type Move struct {
	Publisher string
	From, To  int64
	Reason    string
}

// blurredSamples is how long a move distorts the rates: its publisher counts on both sides, or on neither.
const blurredSamples = 2

// Memory is what one decision leaves for the next. The zero value is a new Monitor's.
type Memory struct {
	// overloaded holds the epochs of the last sample's overloaded Exchanges. It is replaced, never changed.
	overloaded map[int64]bool
	// blurred is the number of samples still to ignore after moves.
	blurred int
	// size counts the last sample's Exchanges, without the retiring ones.
	size int
	// pressed is true if the last sample called for one more Exchange.
	pressed bool
	// grew and grewAt record the last growth.
	grew   bool
	grewAt time.Duration
	// slack is true if one Exchange fewer would have done in every sample since slackSince.
	slack      bool
	slackSince time.Duration
}

// Decide takes a sample once a second. It changes neither of its arguments.
func Decide(m Memory, s Sample) (Decision, Memory) {
	q := newQueue(s)
	m.noteSize(q.size(), s.At)
	q.blurred = m.blurred > 0
	m.blurred = max(m.blurred-1, 0)

	var d Decision
	before := m.overloaded
	m.overloaded = nil
	if !q.blurred {
		d.Moves, m.overloaded = q.rebalance(before)
	}
	if s.Limits != nil {
		m.scale(&d, q, before, s.At)
	}
	if len(d.Moves) > 0 || d.Retire != 0 {
		m.blurred = blurredSamples
	}
	return d, m
}

func (m *Memory) noteSize(size int, now time.Duration) {
	if size > m.size && m.size > 0 { // what a new Monitor finds is not growth
		m.grew, m.grewAt = true, now
	}
	if size != m.size {
		m.slack = false
	}
	m.size = size
}

// scale adds at most one scaling step to d. The moves of d are already applied to q.
func (m *Memory) scale(d *Decision, q *queue, overloadedBefore map[int64]bool, now time.Duration) {
	wasPressed, hadSlack := m.pressed, m.slack
	m.pressed, m.slack = false, false
	if q.starting+q.retiring > 0 {
		return
	}
	size, limits := q.size(), q.limits
	if size < limits.Min {
		d.ScaleOut, d.Reason = true, fmt.Sprintf("%s, minimum %d", counted(size, "Exchange"), limits.Min)
		return
	}
	if limits.Max > 0 && size > limits.Max {
		// Moves could fill the retiree, and its evacuation changes the loads anyway.
		*d = Decision{
			Retire: q.cheapestFirst()[0].Epoch,
			Reason: fmt.Sprintf("%s, maximum %d", counted(size, "Exchange"), limits.Max),
		}
		return
	}
	if q.pressure(m.overloaded) != "" {
		reason := q.pressure(overloadedBefore) // moves have been tried only for these
		rested := !m.grew || now-m.grewAt >= limits.AfterScaleOut
		if wasPressed && reason != "" && rested && (limits.Max == 0 || size < limits.Max) {
			d.ScaleOut, d.Reason = true, reason
		}
		m.pressed = !d.ScaleOut
		return
	}
	if size <= max(limits.Min, 1) {
		return
	}
	retiree, reason := q.spare()
	if retiree == nil {
		return
	}
	if !hadSlack {
		m.slackSince = now
	}
	if len(d.Moves) == 0 && now-m.slackSince >= limits.BeforeScaleIn {
		d.Retire, d.Reason = retiree.Epoch, reason
		return
	}
	m.slack = true
}
