package faults

import (
	"maps"
	"slices"
)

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
			messages, bytes := r.bytesAfter(0), r.bytes()
			if messages > h.Unit.mostStored() {
				found.add(untrimmed, r.Dir, "it holds %d bytes of messages", messages)
			}
			if most := h.Unit.mostKept() + h.mostBookkeeping(place{epoch, r.Base.Offset}, l); bytes-messages > most {
				found.add(bloated, r.Dir, "it holds %d other bytes, and may hold %d", bytes-messages, most)
			}
			if bytes > int64(r.Segments)*h.Unit.largestSegment() {
				found.add(unrotated, r.Dir, "it holds %d bytes in %d segments", bytes, r.Segments)
			}
		}
	}
}

// mostBookkeeping bounds what the groups have written to an Exchange's log since they first got past a message.
func (h history) mostBookkeeping(after place, l messageIndex) (bytes int64) {
	const perRun = 250
	var runs []run
	since := forever
	for _, g := range h.Groups {
		for _, r := range g.Runs {
			if at := l.places[r.message]; at.Epoch == after.Epoch {
				runs = append(runs, r)
				if at.Offset >= after.Offset {
					since = min(since, r.Began)
				}
			}
		}
	}
	for _, r := range runs {
		if r.Began >= since {
			bytes += perRun
			if r.Result != succeeded {
				bytes += int64(len(r.errorText(r.Attempt)))
			}
		}
	}
	return bytes
}

func (r replicaLog) bytes() (bytes int64) {
	for _, e := range r.Entries {
		bytes += e.Bytes
	}
	return bytes
}

// bytesAfter returns the size of the log's messages after the one at an offset. They alone count toward the limit.
func (r replicaLog) bytesAfter(offset int64) (bytes int64) {
	for _, e := range r.Entries {
		if e.Count > 0 && e.Offset-e.Count >= offset {
			bytes += e.Bytes
		}
	}
	return bytes
}
