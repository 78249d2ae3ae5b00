package faults

import (
	"fmt"
	"maps"
	"slices"
)

type violationKind string

const (
	lost           violationKind = "lost"
	repeated       violationKind = "repeated"
	reordered      violationKind = "out of order"
	invented       violationKind = "never sent"
	vanished       violationKind = "delivered, and then missing"
	interrupted    violationKind = "gap or error"
	misplaced      violationKind = "at two offsets, or two at one"
	miscounted     violationKind = "a gap that does not add up"
	droppedEarly   violationKind = "dropped within the limit"
	untrimmed      violationKind = "not trimmed"
	unrotated      violationKind = "not rotated"
	unfinished     violationKind = "neither done nor dead"
	killed         violationKind = "dead without cause"
	wrongAttempt   violationKind = "a wrong attempt"
	wrongError     violationKind = "dead without its error"
	notPaused      violationKind = "run during a pause"
	bloated        violationKind = "too much beside its messages"
	diverged       violationKind = "replicas differ"
	unlinearizable violationKind = "not linearizable"
	undecided      violationKind = "too hard to check"
)

// violation is the first example of a broken promise in one place, and how often it was broken there.
type violation struct {
	kind    violationKind
	where   string
	example string
	count   int
}

func (v violation) String() string {
	return fmt.Sprintf("VIOLATION in %s: %s, %d times; first: %s", v.where, v.kind, v.count, v.example)
}

type violations []violation

func (all *violations) add(kind violationKind, where, format string, args ...any) {
	if i := slices.IndexFunc(*all, func(v violation) bool { return v.kind == kind && v.where == where }); i >= 0 {
		(*all)[i].count++
		return
	}
	*all = append(*all, violation{kind, where, fmt.Sprintf(format, args...), 1})
}

func (h history) check() (found violations) {
	delivered := map[message]bool{}
	for _, r := range h.ReaderLogs {
		for _, d := range r.Deliveries {
			delivered[d.message] = true
		}
	}
	l := indexMessages(h.ReaderLogs, &found)
	for _, r := range h.ReaderLogs {
		h.checkReader(r, delivered, l, &found)
	}
	for _, g := range h.Groups {
		h.checkGroup(g, delivered, &found)
	}
	for _, epoch := range slices.Sorted(maps.Keys(h.Replicas)) {
		checkReplicas(epoch, h.Replicas[epoch], &found)
	}
	h.checkRetention(l, &found)
	checkAdmin(h.Admin, &found)
	return found
}

func (h history) statusOf(m message) status {
	if m.Publisher < 0 || m.Publisher >= len(h.Published) || m.Number < 1 || m.Number > len(h.Published[m.Publisher]) {
		return unsent
	}
	return h.Published[m.Publisher][m.Number-1]
}

func (h history) checkReader(r readerLog, delivered map[message]bool, l messageIndex, found *violations) {
	for _, text := range r.Errors {
		found.add(interrupted, r.Name, "%s", text)
	}
	seen, highest := map[message]bool{}, map[int]int{}
	reached := map[int64]int64{} // by epoch
	for _, d := range r.Deliveries {
		m := d.message
		reached[d.Epoch] = max(reached[d.Epoch], d.Offset)
		switch f := h.statusOf(m); {
		case f == unsent:
			found.add(invented, r.Name, "%+v", m)
		case seen[m]:
			found.add(repeated, r.Name, "%+v", m)
		case f != confirmed: // Its publisher gave it up, and so it may come in any order.
		case m.Number < highest[m.Publisher]:
			found.add(reordered, r.Name, "%+v after number %d", m, highest[m.Publisher])
		default:
			highest[m.Publisher] = m.Number
		}
		seen[m] = true
	}
	inGaps := h.checkGaps(r, seen, l, found)
	for publisher, statuses := range h.Published {
		for i, f := range statuses {
			switch m := (message{publisher, i + 1}); {
			case seen[m] || inGaps[m] || f == unsent:
			case r.Partial && l.places[m].Offset >= reached[l.places[m].Epoch]:
			case f == confirmed:
				found.add(lost, r.Name, "%+v", m)
			case delivered[m]: // It was in doubt, but one subscriber got it, so all must.
				found.add(vanished, r.Name, "%+v", m)
			}
		}
	}
}

// checkReplicas compares logs from where both begin, up to their last message. Elections during the
// shutdown may add entries after that, which need not have reached everyone.
func checkReplicas(epoch int64, logs []replicaLog, found *violations) {
	where := fmt.Sprint("the Exchange of epoch ", epoch)
	for i, other := range logs {
		for _, one := range logs[:i] {
			compareLogs(where, one, other, found)
		}
	}
}

func compareLogs(where string, one, other replicaLog, found *violations) {
	base := max(one.Base.Index, other.Base.Index)
	a, b := throughLastMessage(one.entriesAfter(base)), throughLastMessage(other.entriesAfter(base))
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	if same < max(len(a), len(b)) || one.end() != other.end() {
		found.add(diverged, where, "after entry %d, %s has %+v and ends at %d, and %s has %+v and ends at %d", base+uint64(same),
			one.Dir, a[same:min(same+1, len(a))], one.end(), other.Dir, b[same:min(same+1, len(b))], other.end())
	}
}

func (r replicaLog) entriesAfter(index uint64) []entry {
	return slices.DeleteFunc(slices.Clone(r.Entries), func(e entry) bool { return e.Index <= index })
}

// end returns the offset of the last message.
func (r replicaLog) end() int64 {
	if len(r.Entries) == 0 {
		return r.Base.Offset
	}
	return r.Entries[len(r.Entries)-1].Offset
}

func throughLastMessage(entries []entry) []entry {
	for len(entries) > 0 && entries[len(entries)-1].Count == 0 {
		entries = entries[:len(entries)-1]
	}
	return entries
}

// messageIndex is where the readers have found each message.
type messageIndex struct {
	places   map[message]place
	messages map[place]message
}

// indexMessages notes where each message was found, by which gaps are judged, and reports readers that disagree.
func indexMessages(readerLogs []readerLog, found *violations) messageIndex {
	l := messageIndex{map[message]place{}, map[place]message{}}
	for _, r := range readerLogs {
		for _, d := range r.Deliveries {
			at, placed := l.places[d.message]
			other, occupied := l.messages[d.place]
			switch {
			case !placed && !occupied:
				l.places[d.message], l.messages[d.place] = d.place, d.message
			case placed && at != d.place:
				found.add(misplaced, r.Name, "%+v, which was also at %+v", d, at)
			case other != d.message:
				found.add(misplaced, r.Name, "%+v, where %+v was too", d, other)
			}
		}
	}
	return l
}

// checkGaps returns the messages that the readerLog may lack.
func (h history) checkGaps(r readerLog, seen map[message]bool, l messageIndex, found *violations) map[message]bool {
	inGaps := map[message]bool{}
	for _, g := range r.Gaps {
		if r.Live {
			found.add(interrupted, r.Name, "%+v", g)
			continue
		}
		var missed int64
		for at := (place{g.Epoch, g.After + 1}); at.Offset <= g.Through; at.Offset++ {
			if m, known := l.messages[at]; known && !seen[m] {
				inGaps[m] = true
				missed++
			}
		}
		if missed != g.Dropped || g.Through-g.After != g.Dropped {
			found.add(miscounted, r.Name, "%+v, in which it lacks %d messages", g, missed)
		}
		h.checkNotDroppedEarly(r.Name, place{g.Epoch, g.Through}, l, found)
	}
	return inGaps
}
