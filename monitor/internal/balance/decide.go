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
	// AtMaximum says that the queue would ask for one more, if its limits allowed that. It is set once in each episode.
	AtMaximum bool
	// Reason explains any of these, as in "9 publishers per Exchange, limit 4".
	Reason string
}

// Move sends a publisher from one Exchange to another, by their epochs.
type Move struct {
	Publisher string
	From, To  int64
	Reason    string
}

// samplesToSkip is how long a move distorts the rates, because its publisher counts on both Exchanges or on neither.
const samplesToSkip = 2

// episodeGap is how long a queue at its maximum must have had enough Exchanges, before a new need is reported.
// A load that hovers around a limit is thus one episode.
const episodeGap = time.Minute

// Memory is what one decision passes on to the next. A new Monitor starts with the zero value.
type Memory struct {
	// overloaded holds the epochs of the last sample's overloaded Exchanges. It is replaced, never changed.
	overloaded map[int64]bool
	// skip is the number of samples whose rates are still to be ignored after moves.
	skip int
	// size counts the last sample's Exchanges, without the retiring ones.
	size int
	// wantedMore is true if the last sample called for one more Exchange.
	wantedMore bool
	// grewAt is when the queue last gained an Exchange, or 0 if it never has.
	grewAt time.Duration
	// hasSurplus is true if one Exchange fewer would have done in every sample since surplusSince.
	hasSurplus   bool
	surplusSince time.Duration
	maximum      maximumEpisode
}

// maximumEpisode is the maximum that last kept the queue from growing, or 0, and when it did.
type maximumEpisode struct {
	most int
	at   time.Duration
}

// note reports whether a new episode begins.
func (e *maximumEpisode) note(most int, now time.Duration) bool {
	isNew := e.most != most || now-e.at > episodeGap
	*e = maximumEpisode{most, now}
	return isNew
}

// Decide is called with one sample a second. It changes neither of its arguments.
func Decide(m Memory, s Sample) (Decision, Memory) {
	q := newQueue(s)
	m.noteSize(q.size(), s.At)
	q.ratesUnreliable = m.skip > 0
	m.skip = max(m.skip-1, 0)

	var d Decision
	before := m.overloaded
	m.overloaded = nil
	if !q.ratesUnreliable {
		d.Moves, m.overloaded = q.rebalance(before)
	}
	if s.Limits != nil {
		m.scale(&d, q, before, s.At)
	}
	if len(d.Moves) > 0 || d.Retire != 0 {
		m.skip = samplesToSkip
	}
	return d, m
}

func (m *Memory) noteSize(size int, now time.Duration) {
	if size > m.size && m.size > 0 { // The Exchanges that a new Monitor finds are not growth.
		m.grewAt = now
	}
	if size != m.size {
		m.hasSurplus = false
	}
	m.size = size
}

// scale adds at most one scaling step to d. The moves of d are already applied to q.
func (m *Memory) scale(d *Decision, q *queue, overloadedBefore map[int64]bool, now time.Duration) {
	wantedMoreBefore, hadSurplus := m.wantedMore, m.hasSurplus
	m.wantedMore, m.hasSurplus = false, false
	if q.starting+q.retiring > 0 {
		return
	}
	size, limits := q.size(), q.limits
	if size < limits.Min {
		d.ScaleOut, d.Reason = true, fmt.Sprintf("%s, minimum %d", counted(size, "Exchange"), limits.Min)
		return
	}
	if limits.Max > 0 && size > limits.Max {
		// The moves are dropped: they could go to the Exchange that retires, and emptying it changes the loads anyway.
		*d = Decision{
			Retire: q.cheapestFirst()[0].Epoch,
			Reason: fmt.Sprintf("%s, maximum %d", counted(size, "Exchange"), limits.Max),
		}
		return
	}
	if q.scaleOutReason(m.overloaded) != "" {
		reason := q.scaleOutReason(overloadedBefore) // Moves have been tried only for these Exchanges.
		cooledDown := m.grewAt == 0 || now-m.grewAt >= limits.AfterScaleOut
		if wantedMoreBefore && reason != "" && cooledDown {
			m.grow(d, q, reason, now)
		}
		m.wantedMore = !d.ScaleOut
		return
	}
	if size <= max(limits.Min, 1) {
		return
	}
	retiree, reason := q.removable()
	if retiree == nil {
		return
	}
	if !hadSurplus {
		m.surplusSince = now
	}
	if len(d.Moves) == 0 && now-m.surplusSince >= limits.BeforeScaleIn {
		d.Retire, d.Reason = retiree.Epoch, reason
		return
	}
	m.hasSurplus = true
}

// grow makes d ask for one more Exchange, or report that the queue's maximum has begun to prevent that.
func (m *Memory) grow(d *Decision, q *queue, reason string, now time.Duration) {
	most := q.limits.Max
	if most == 0 || q.size() < most {
		d.ScaleOut, d.Reason = true, reason
		return
	}
	if m.maximum.note(most, now) {
		d.AtMaximum, d.Reason = true, reason
	}
}
