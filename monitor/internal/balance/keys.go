package balance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// KeySample is a keyed queue at one moment.
type KeySample struct {
	// At is the time since the Monitor started, and Version is that of the key map.
	At      time.Duration
	Version int64
	// Ranges are in the order of their keys.
	Ranges []Range
	// Unsettled is set while keys are moving or about to, or a range's load is not known.
	Unsettled bool
	Limits    Limits
}

// KeyDecision is what a keyed queue should do now. It has at most one step, and its zero value is "nothing".
type KeyDecision struct {
	// Split asks for one more Exchange, and Retire names one to remove. Partner names the Exchange that is to give or
	// take the keys, or is 0 for any.
	Split           bool
	Retire, Partner int
	// Shift hands one end of a range to a neighbour.
	Shift  *bsonproto.KeyMove
	Reason string
	// AtMaximum says why the queue would split, if its limits allowed that. It and each of HotKeys is set once in each episode.
	AtMaximum string
	HotKeys   []HotKey
}

// HotKey is a key that keeps its Exchange overloaded, and a Text that says so.
type HotKey struct{ Key, Text string }

// KeyMemory is what one decision passes on to the next. A new Monitor starts with the zero value. The maps are replaced,
// never changed.
type KeyMemory struct {
	version int64
	size    int
	// splitAt is when keys last moved other than in a merge, or 0.
	splitAt time.Duration
	// overloaded holds the IDs of the last sample's overloaded Exchanges.
	overloaded map[int]bool
	// mergeableSince holds since when each pair of neighbours could have merged in every sample.
	mergeableSince map[[2]int]time.Duration
	// hotKeys holds the episodes of the keys that are too hot, by their points.
	hotKeys map[int64]hotEpisode
	maximum maximumEpisode
}

type hotEpisode struct {
	lastSeen time.Duration
	reported bool
}

// DecideKeys is [Decide] for a keyed queue that has rules.
func DecideKeys(m KeyMemory, s KeySample) (KeyDecision, KeyMemory) {
	q := newRanges(s)
	if s.Version != m.version {
		if m.size > 0 && len(q.all) >= m.size {
			m.splitAt = s.At
		}
		m.version, m.size, m.overloaded, m.mergeableSince = s.Version, len(q.all), nil, nil
	}
	var d KeyDecision
	if s.Unsettled {
		m.overloaded, m.mergeableSince = nil, nil
	} else {
		d = m.step(q, s.At)
	}
	d.HotKeys = m.noteHotKeys(q, s.At)
	return d, m
}

func (m *KeyMemory) step(q ranges, now time.Duration) KeyDecision {
	overloaded, mergeable := m.noteOverloaded(q), m.noteMergeable(q, now)
	size, limits := len(q.all), q.limits
	switch {
	case size < limits.Min:
		return KeyDecision{Split: true, Reason: fmt.Sprintf("%s, minimum %d", counted(size, "Exchange"), limits.Min)}
	case limits.Max > 0 && size > limits.Max:
		cheapest := q.merges()[0]
		return KeyDecision{
			Retire: cheapest.source.ID, Partner: cheapest.target.ID, Reason: fmt.Sprintf("%s, maximum %d", counted(size, "Exchange"), limits.Max),
		}
	}
	var d KeyDecision
	if m.splitAt == 0 || now-m.splitAt >= limits.AfterScaleOut {
		d = m.relieve(q, overloaded, now)
	}
	// At the maximum, a merge also frees an Exchange for a range that needs one.
	if !d.Split && d.Shift == nil && mergeable != nil && size > limits.Min {
		d.Retire, d.Partner, d.Reason = mergeable.source.ID, mergeable.target.ID, q.whyMerge(*mergeable)
	}
	return d
}

// noteOverloaded returns the indexes of the ranges that were overloaded in the last sample too, the busiest first.
func (m *KeyMemory) noteOverloaded(q ranges) (again []int) {
	before := m.overloaded
	m.overloaded = map[int]bool{}
	for i, r := range q.all {
		m.overloaded[r.ID] = q.isOverloaded(r)
		if m.overloaded[r.ID] && before[r.ID] {
			again = append(again, i)
		}
	}
	slices.SortStableFunc(again, func(a, b int) int { return cmp.Compare(q.all[b].Rate, q.all[a].Rate) })
	return again
}

// noteMergeable returns the cheapest merge that has made sense for the whole cooldown, or nil.
func (m *KeyMemory) noteMergeable(q ranges, now time.Duration) (cheapest *merge) {
	before := m.mergeableSince
	m.mergeableSince = map[[2]int]time.Duration{}
	for _, candidate := range q.merges() {
		if q.whyMerge(candidate) == "" {
			continue
		}
		since, known := before[candidate.pair()]
		if !known {
			since = now
		}
		m.mergeableSince[candidate.pair()] = since
		if cheapest == nil && now-since >= q.limits.BeforeScaleIn {
			cheapest = &candidate
		}
	}
	return cheapest
}

// relieve splits the first of the overloaded ranges that can be divided. A neighbour takes the keys instead if it could
// take the whole half and stay well below the limits, since the new Exchange would soon merge into it. At the maximum,
// the neighbours take what they have room for.
func (m *KeyMemory) relieve(q ranges, overloaded []int, now time.Duration) KeyDecision {
	var blocked string
	mayGrow := q.limits.Max == 0 || len(q.all) < q.limits.Max
	for _, i := range overloaded {
		r := q.all[i]
		if !q.isDivisible(r) {
			continue
		}
		reason := q.whyOverloaded(r)
		if mayGrow {
			if shift := q.bestShift(i, i, scaleInBelow); shift != nil && r.Load.In(shift.KeyRange).Rate() >= fillTo*r.Load.Half().BytesPerSecond {
				return KeyDecision{Shift: shift, Reason: reason}
			}
			return KeyDecision{Split: true, Partner: r.ID, Reason: reason}
		}
		if shift := q.shiftAway(i); shift != nil {
			return KeyDecision{Shift: shift, Reason: reason}
		}
		blocked = cmp.Or(blocked, reason)
	}
	if blocked != "" && m.maximum.note(q.limits.Max, now) {
		return KeyDecision{AtMaximum: blocked}
	}
	return KeyDecision{}
}

// noteHotKeys returns the keys that are too hot for the second time in their episodes. An episode follows its key from
// one Exchange to the next.
func (m *KeyMemory) noteHotKeys(q ranges, now time.Duration) (hot []HotKey) {
	episodes := map[int64]hotEpisode{}
	maps.Copy(episodes, m.hotKeys)
	maps.DeleteFunc(episodes, func(_ int64, e hotEpisode) bool { return now-e.lastSeen > episodeGap })
	for _, r := range q.all {
		if !q.hasHotKey(r) {
			continue
		}
		last, isRepeat := episodes[r.Hottest.Point]
		episodes[r.Hottest.Point] = hotEpisode{lastSeen: now, reported: isRepeat}
		if isRepeat && !last.reported {
			hot = append(hot, HotKey{r.Hottest.Key, fmt.Sprintf("the key %s has %s of the load of Exchange %d, and one key cannot be split: %s",
				r.Hottest.Key, keyspace.Percent(r.Hottest.Share), r.ID, q.whyOverloaded(r))})
		}
	}
	m.hotKeys = episodes
	return hot
}
