package stored

import (
	"fmt"
	"maps"
	"slices"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

// The records of the log are frames of package wire: Messages, whose header's Offset holds their
// payload bytes, Fence, History, and these.
const (
	// trim drops the messages up to Offset.
	trim wire.Kind = 't'
	// forget drops the publishers whose last message is at or before Offset. Logs of format 1 have
	// forgetByTime in its place, which drops those that were last heard before Sent.
	forget       wire.Kind = 'x'
	forgetByTime wire.Kind = 'f'
	// probe changes nothing. That it commits shows that its proposer still leads.
	probe wire.Kind = 'p'
	// progress has a jobs.Delta of the group with the ID Seq, and ungroup forgets that group.
	progress wire.Kind = 'g'
	ungroup  wire.Kind = 'u'
	// closing ends a sealed Exchange that is empty. Nothing follows it.
	closing wire.Kind = 'c'
)

// levels has the kinds of record that came after the first level, with the level that each needs.
var levels = map[wire.Kind]int{wire.History: 2, forget: 2}

const (
	maxFences  = 1 << 16
	maxSenders = 100_000
)

// ledger is what the replicas agree on, beside the messages. It does no I/O and reads no clock.
type ledger struct {
	// Index and Offset are those of the last record.
	Index  int64
	Offset int64
	// Start counts the messages that retention has dropped.
	Start  int64
	Closed bool
	// Largest is the size of the largest batch that was ever stored.
	Largest int
	// Fences lets a reader that starts behind a fence obey it all the same.
	Fences []fence
	// Histories are those that have retained messages, oldest first.
	Histories []history `bson:",omitempty"`

	senders map[uint64]sender
	groups  map[int64]*jobs.State // by ID
}

// sender is how far a publisher's messages are stored.
type sender struct {
	ID     int64 // the bits of a uint64, which BSON lacks
	Next   int64
	Offset int64
	Heard  int64 // Unix microseconds, by the leader's clock
}

// fence is a position in another Exchange, and where it stands in this one.
type fence struct {
	At    int64
	Other wire.Position
}

func (l *ledger) apply(e commitlog.Entry, h wire.Header, body []byte) error {
	l.Index, l.Offset = int64(e.Index), e.Offset
	switch h.Kind {
	case wire.Messages:
		l.Largest = max(l.Largest, len(body))
		if h.Publisher != 0 {
			l.senders[h.Publisher] = sender{ID: int64(h.Publisher), Next: h.Seq + h.Count, Offset: e.Offset, Heard: e.Time}
		}
	case wire.Fence:
		for _, p := range wire.Positions(body) {
			l.addFence(fence{e.Offset, p})
		}
	case trim:
		l.Start = max(l.Start, h.Offset)
		l.foldFences()
	case wire.History:
		l.beginHistory(h.Seq)
	case forget:
		maps.DeleteFunc(l.senders, func(_ uint64, s sender) bool { return s.Offset <= h.Offset })
	case forgetByTime:
		maps.DeleteFunc(l.senders, func(_ uint64, s sender) bool { return s.Heard < h.Sent })
	case closing:
		l.Closed = true
	case progress:
		return l.applyProgress(h.Seq, body)
	case ungroup:
		delete(l.groups, h.Seq)
	case probe:
	default: // to skip it would set this replica apart from those that know it
		return fmt.Errorf("its kind, %q, is unknown to this roqd: run the version that wrote it, or a newer one", h.Kind)
	}
	return nil
}

func (l *ledger) applyProgress(group int64, body []byte) error {
	delta, err := jobs.ParseDelta(body)
	if err != nil {
		return err
	}
	if l.groups[group] == nil {
		l.groups[group] = new(jobs.State)
	}
	l.groups[group].Apply(delta)
	return nil
}

// addFence skips one that an earlier one implies. Past maxFences moves within the retained log it
// skips all: a reader still meets each in the log, unless it starts behind it.
func (l *ledger) addFence(f fence) {
	implies := func(old fence) bool { return old.Other.Epoch == f.Other.Epoch && old.Other.Offset >= f.Other.Offset }
	if len(l.Fences) < maxFences && !slices.ContainsFunc(l.Fences, implies) {
		l.Fences = append(l.Fences, f)
	}
}

// foldFences keeps, of those before the start, only the furthest for each epoch, which is the last.
func (l *ledger) foldFences() {
	last := map[int64]fence{}
	for _, f := range l.Fences {
		if f.At <= l.Start {
			last[f.Other.Epoch] = f
		}
	}
	l.Fences = slices.DeleteFunc(l.Fences, func(f fence) bool { return f.At <= l.Start && f != last[f.Other.Epoch] })
}

// fencesUpTo returns the body of one fence that stands for all up to offset.
func (l *ledger) fencesUpTo(offset int64) (body []byte) {
	furthest := map[int64]int64{}
	for _, f := range l.Fences {
		if f.At <= offset {
			furthest[f.Other.Epoch] = max(furthest[f.Other.Epoch], f.Other.Offset)
		}
	}
	for epoch, at := range furthest {
		body = wire.AppendPosition(body, wire.Position{Epoch: epoch, Offset: at})
	}
	return body
}

// hasSenderUpTo reports whether a publisher has stored nothing after offset.
func (l *ledger) hasSenderUpTo(offset int64) bool {
	for _, s := range l.senders {
		if s.Offset <= offset {
			return true
		}
	}
	return false
}
