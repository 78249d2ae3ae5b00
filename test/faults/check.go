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
	invented       violationKind = "never sent, or changed"
	vanished       violationKind = "delivered, and then missing"
	interrupted    violationKind = "gap or error"
	misplaced      violationKind = "in two places, or two in one"
	unwanted       violationKind = "not asked for"
	early          violationKind = "before it was due"
	stale          violationKind = "well past its TTL"
	skippedEarly   violationKind = "skipped within its TTL"
	wrongFigure    violationKind = "a wrong figure"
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
	readerLogs := slices.Clone(h.ReaderLogs)
	if h.Named != nil {
		readerLogs = append(readerLogs, h.Named.asReader())
		h.checkCommits(&found)
	}
	delivered := map[message]bool{}
	for _, r := range readerLogs {
		for _, d := range r.Deliveries {
			delivered[d.message] = true
		}
	}
	l := indexMessages(readerLogs, &found)
	h.checkReceipts(l, &found)
	h.checkStillDelayed(&found)
	for _, r := range readerLogs {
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
	reached, byEpoch := map[int64]int64{}, map[int64][]delivery{}
	for _, d := range r.Deliveries {
		m := d.message
		reached[d.Epoch], byEpoch[d.Epoch] = max(reached[d.Epoch], d.Offset), append(byEpoch[d.Epoch], d)
		h.checkArrival(m, d.At, r.Name, found)
		switch f := h.statusOf(m); {
		case f == unsent:
			found.add(invented, r.Name, "%+v", m)
		case seen[m]:
			found.add(repeated, r.Name, "%+v", m)
		case !r.wants(m):
			found.add(unwanted, r.Name, "%+v, with the key %q", m, m.key().text)
		case f != confirmed || m.delay() != 0: // It may come in any order.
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
			case seen[m] || inGaps[m] || f == unsent || !r.wants(m) || m.delay() == distant:
			case r.Partial && l.places[m].Offset >= reached[l.places[m].Epoch]:
			case m.isPerishable():
				h.checkSkipped(m, r, byEpoch, l, found)
			case f == confirmed:
				found.add(lost, r.Name, "%+v", m)
			case delivered[m]: // It was in doubt, but one subscriber got it, so all must.
				found.add(vanished, r.Name, "%+v", m)
			}
		}
	}
}

func (r readerLog) wants(m message) bool { return !r.Filtered || m.key().watched }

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

// messageIndex is where the readers have found each message, and when they were told that it was stored.
type messageIndex struct {
	places   map[message]place
	messages map[place]message
	stored   map[message]int64
}

// indexMessages notes where each message was found, by which gaps are judged, and reports readers that disagree.
func indexMessages(readerLogs []readerLog, found *violations) messageIndex {
	l := messageIndex{map[message]place{}, map[place]message{}, map[message]int64{}}
	for _, r := range readerLogs {
		for _, d := range r.Deliveries {
			l.add(d, r.Name, found)
		}
	}
	return l
}

func (l messageIndex) add(d delivery, where string, found *violations) {
	at, placed := l.places[d.message]
	other, occupied := l.messages[d.place]
	switch {
	case !placed && !occupied:
		l.places[d.message], l.messages[d.place], l.stored[d.message] = d.place, d.message, d.Stored
	case placed && at != d.place:
		found.add(misplaced, where, "%+v, which was also at %+v", d, at)
	case other != d.message:
		found.add(misplaced, where, "%+v, where %+v was too", d, other)
	case l.stored[d.message] != d.Stored:
		found.add(misplaced, where, "%+v, which was also stored at %d", d, l.stored[d.message])
	}
}

// checkGaps returns the messages that the readerLog may lack.
func (h history) checkGaps(r readerLog, seen map[message]bool, l messageIndex, found *violations) map[message]bool {
	inGaps := map[message]bool{}
	for _, g := range r.Gaps {
		if r.Live {
			found.add(interrupted, r.Name, "%+v", g)
			continue
		}
		// The step may also have passed expired messages, on either side of those that were dropped.
		var lasting, perishable, unknown, lastDropped int64
		for at := (place{g.Epoch, g.After + 1}); at.Offset <= g.Through; at.Offset++ {
			switch m, known := l.messages[at]; {
			case !known:
				unknown++
			case seen[m]:
			case m.isPerishable():
				inGaps[m], perishable = true, perishable+1
			default:
				inGaps[m], lasting, lastDropped = true, lasting+1, at.Offset
			}
		}
		missed := lasting + perishable + min(unknown, h.countUnplacedPerishable(l))
		if missed != g.Through-g.After || g.Dropped < lasting || g.Dropped > missed {
			found.add(miscounted, r.Name, "%+v, in which it lacks %d messages, and %d that expire", g, lasting, missed-lasting)
		}
		h.checkNotDroppedEarly(r.Name, place{g.Epoch, lastDropped}, l, found)
	}
	return inGaps
}

// countUnplacedPerishable counts the messages that may have expired in places of which nobody was told.
func (h history) countUnplacedPerishable(l messageIndex) (count int64) {
	for i := range h.Receipts[timedPublisher] {
		m := message{timedPublisher, i + 1}
		if _, placed := l.places[m]; !placed && m.isPerishable() && h.statusOf(m) != unsent {
			count++
		}
	}
	return count
}
