package faults

import "slices"

const namedName = "the named subscriber"

// namedLog is what all the subscribers under one name have got and committed, in the order in which that happened.
type namedLog struct {
	Deliveries []namedDelivery
	Commits    []commit
	// Errors include all gaps.
	Errors []string
}

type namedDelivery struct {
	delivery
	// Unhandled is set for the last message of a subscriber that has crashed or aborted.
	Unhandled bool
}

// commit is a position that is known to be stored.
type commit struct {
	// After is the number of deliveries before it had returned.
	After   int
	Offsets map[int64]int64
	// Closed is set if Close has stored it, to the life of that subscriber. Close stores nothing, and does not
	// say so, if a fault has taken the name away.
	Closed *span `json:",omitempty"`
}

// checkCommits reports the messages that have come again after they were committed.
func (h history) checkCommits(found *violations) {
	committed, commits := map[int64]int64{}, h.Named.Commits
	for i, d := range h.Named.Deliveries {
		for ; len(commits) > 0 && commits[0].After <= i; commits = commits[1:] {
			if life := commits[0].Closed; life != nil && h.disturbed(*life) {
				continue
			}
			for epoch, offset := range commits[0].Offsets {
				committed[epoch] = max(committed[epoch], offset)
			}
		}
		if d.Offset <= committed[d.Epoch] {
			found.add(repeated, namedName, "%+v, after a commit of offset %d", d, committed[d.Epoch])
		}
	}
}

// asReader returns the log of a live subscriber that got each message when it was first handled.
func (n namedLog) asReader() readerLog {
	r, handled := readerLog{Name: namedName, Live: true, Errors: slices.Clone(n.Errors)}, map[message]bool{}
	for _, d := range n.Deliveries {
		if !d.Unhandled && !handled[d.message] {
			r.Deliveries, handled[d.message] = append(r.Deliveries, d.delivery), true
		}
	}
	return r
}
