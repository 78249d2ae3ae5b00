package dispatch

import (
	"cmp"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Progress is how far an Exchange has got with a group's jobs of some keys. All up to Scanned have ended, but for those
// from each of the Heads on. Those are sorted by key, and have each key once.
type Progress struct {
	Scanned int64
	Heads   []wire.Head
}

// gate holds back the jobs of an ordered group until their keys' earlier jobs have ended at their former homes. A job waits
// only for messages that were stored before it, so no wait is circular. The gate does no I/O: gate_follow.go brings it
// the progress that gate_progress.go reports at the other end.
type gate struct {
	// passed has the fences before which all jobs have ended, and waits the others, by the former home's epoch.
	passed map[msglog.KeyFence]bool
	waits  []*formerHome
	// holdOnDead is the setting that the answers go by.
	holdOnDead bool
}

// formerHome is an Exchange that some jobs may have to wait for.
type formerHome struct {
	fences []msglog.KeyFence
	// question covers the fences. It is nil while the group is paused, and is replaced, never changed.
	question *question
	// progress is the last answer, which was for the keys in answered.
	progress Progress
	answered bsonproto.KeyRange
}

// question is what to ask the former home that has an epoch. It is told from an equal one by its address.
type question struct {
	epoch int64
	wire.ProgressQuery
}

// configure replaces the fences. A pause makes the gate forget what it has learnt, since an operator may then rewind
// the group or retry its dead jobs. So does a change of whether a dead job has ended.
func (g *gate) configure(fences []msglog.KeyFence, group bsonproto.Group) {
	old := *g
	if group.Paused || group.HoldOnDead != old.holdOnDead {
		old = gate{}
	}
	*g = gate{passed: map[msglog.KeyFence]bool{}, holdOnDead: group.HoldOnDead}
	for _, f := range fences {
		if old.passed[f] {
			g.passed[f] = true
			continue
		}
		h := g.find(f.Former.Epoch)
		if h == nil {
			h = new(formerHome)
			g.waits = append(g.waits, h)
		}
		h.fences = append(h.fences, f)
	}
	if group.Paused {
		return
	}
	for _, h := range g.waits {
		h.question = g.questionFor(h.fences)
		if was := old.find(h.question.epoch); was != nil {
			h.progress, h.answered = was.progress, was.answered
			if slices.Equal(was.fences, h.fences) && was.question != nil {
				h.question = was.question
			}
		}
	}
}

func (g *gate) find(epoch int64) *formerHome {
	if i := slices.IndexFunc(g.waits, func(h *formerHome) bool { return h.fences[0].Former.Epoch == epoch }); i >= 0 {
		return g.waits[i]
	}
	return nil
}

func (g *gate) questionFor(fences []msglog.KeyFence) *question {
	q := &question{fences[0].Former.Epoch, wire.ProgressQuery{First: fences[0].Former.Offset, HoldOnDead: g.holdOnDead}}
	for _, f := range fences {
		q.Keys, q.First, q.Last = keyspace.Span(q.Keys, f.Former.Keys), min(q.First, f.Former.Offset), max(q.Last, f.Former.Offset)
	}
	return q
}

// questions returns those that need answers.
func (g *gate) questions() (open []*question) {
	for _, h := range g.waits {
		if h.question != nil {
			open = append(open, h.question)
		}
	}
	return open
}

// learn takes an answer, unless its question is no longer open.
func (g *gate) learn(q *question, p Progress) {
	h := g.find(q.epoch)
	if h == nil || h.question != q {
		return
	}
	h.progress, h.answered = p, q.Keys
	ended := p.Scanned
	for _, head := range p.Heads {
		ended = min(ended, head.Offset-1)
	}
	h.fences = slices.DeleteFunc(h.fences, func(f msglog.KeyFence) bool {
		g.passed[f] = f.Former.Offset <= ended
		return g.passed[f]
	})
	g.waits = slices.DeleteFunc(g.waits, func(h *formerHome) bool { return len(h.fences) == 0 })
}

// mayRun reports whether no former home can have an unfinished job of a key that comes before its job at an offset.
func (g *gate) mayRun(key keyspace.Hash, offset int64) bool {
	for _, h := range g.waits {
		ended := h.endedUpTo(key)
		if h.question != nil && ended >= h.question.Last {
			continue
		}
		for _, f := range h.fences {
			if f.At < offset && f.Former.Offset > ended && f.Former.Keys.Contains(key.Point()) {
				return false
			}
		}
	}
	return true
}

// endedUpTo returns the offset up to which a key's jobs are known to have ended.
func (h *formerHome) endedUpTo(key keyspace.Hash) int64 {
	if !h.answered.Contains(key.Point()) {
		return 0
	}
	heads := h.progress.Heads
	i, found := slices.BinarySearchFunc(heads, key, func(head wire.Head, key keyspace.Hash) int { return cmp.Compare(head.Key, key) })
	if found {
		return min(heads[i].Offset-1, h.progress.Scanned)
	}
	return h.progress.Scanned
}
