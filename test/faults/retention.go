package faults

import (
	"maps"
	"slices"
)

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

// checkNotDroppedEarly reports a message that has been dropped, although it would still fit the limit.
func (h history) checkNotDroppedEarly(where string, dropped place, l messageIndex, found *violations) {
	logs := h.Replicas[dropped.Epoch]
	if len(logs) == 0 || dropped.Offset == 0 {
		return // Without the logs, the run has failed already.
	}
	longest := slices.MaxFunc(logs, func(a, b replicaLog) int { return int(a.bytesAfter(0) - b.bytesAfter(0)) })
	// The message itself counts, and so do those after it that no log has any more.
	bytes := longest.bytesAfter(dropped.Offset) + int64(h.Unit)
	for at := dropped; at.Offset > 0 && at.Offset <= max(longest.Base.Offset, dropped.Offset); at.Offset++ {
		bytes += l.messages[at].size(h.Unit)
	}
	if bytes <= h.Unit.retained() {
		found.add(droppedEarly, where, "%+v, from which on there are at most %d bytes", dropped, bytes)
	}
}

// checkRetention reports each replica that keeps less than the queue's limit, or too much more.
func (h history) checkRetention(l messageIndex, found *violations) {
	for _, epoch := range slices.Sorted(maps.Keys(h.Replicas)) {
		for _, r := range h.Replicas[epoch] {
			h.checkNotDroppedEarly(r.Dir, place{epoch, r.Base.Offset}, l, found)
			bytes := r.bytesAfter(0)
			if bytes > h.Unit.mostStored() {
				found.add(untrimmed, r.Dir, "it holds %d bytes", bytes)
			}
			if bytes > int64(r.Segments)*h.Unit.largestSegment() {
				found.add(unrotated, r.Dir, "it holds %d bytes in %d segments", bytes, r.Segments)
			}
		}
	}
}

// bytesAfter returns how much the log stores after the message at an offset.
func (r replicaLog) bytesAfter(offset int64) (bytes int64) {
	for _, e := range r.Entries {
		if e.Offset-e.Count >= offset {
			bytes += e.Bytes
		}
	}
	return bytes
}
