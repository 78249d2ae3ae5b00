package transientjobs

import (
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// publishedLimit is the cost of a group's waiting jobs at which it holds publishers back.
	publishedLimit = 4 << 20
	// callLimit is that at which it rejects calls. They are never held back, since all of a client's calls
	// share one connection, and would wait there past their timeouts, behind those of another group.
	callLimit = 64 << 20

	inDoubt = "the Exchange that the job went to first did not confirm it"
)

// intake is the work on one batch. Its memory is reused from one batch to the next.
type intake struct {
	reader message.Reader
	// matched are the groups that have a share of the batch, and rejected the calls that none has.
	matched  []*group
	rejected []calls.Outcome
	// ofKey are the groups that match the present message.
	ofKey []*group
}

// share is a group's jobs in one batch. Their messages are parts of that batch.
type share struct {
	jobs []job
	size int
	// published says that not all of them are calls.
	published bool
	// block is nil unless the group has room for them.
	block *block
}

// Add makes jobs of a batch of valid messages, the first of which follows offset. If a group must catch up
// first, it takes none, and returns a channel that is closed when that may have happened. Memory that
// comes free elsewhere does not close it.
func (gs *Groups) Add(frame wire.BatchFrame, offset int64) (room <-chan struct{}) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	in := &gs.intake
	defer in.reset()
	gs.divide(frame, offset)
	if !frame.InDoubt && !gs.reserve() {
		return gs.room.Next()
	}
	for _, outcome := range in.rejected {
		if frame.InDoubt {
			outcome.Rejected, outcome.Body = wire.InDoubt, []byte(inDoubt)
		}
		gs.OnOutcome(outcome)
	}
	for _, g := range in.matched {
		switch {
		case frame.InDoubt:
			gs.dropIncoming(g, wire.InDoubt, inDoubt)
		case g.incoming.block == nil:
			gs.dropIncoming(g, wire.NoRoom, fmt.Sprintf("the workers of group %q are busy, and no more jobs can wait", g.name))
		default:
			gs.enqueue(g)
		}
	}
	return nil
}

// divide gives each group its share of a batch.
func (gs *Groups) divide(frame wire.BatchFrame, offset int64) {
	in := &gs.intake
	for in.reader.Reset(frame.Batch); in.reader.Next(); {
		offset++
		j := job{offset: offset, message: in.reader.Encoded(), payloadSize: len(in.reader.Payload()), callID: calls.ID(in.reader.Publisher())}
		if j.callID == "" && len(gs.byName) == 0 {
			return // A caller's batch holds only calls, so the rest of this one need not be looked at.
		}
		groups := gs.matching(in.reader.Key())
		if j.callID != "" {
			call := wire.ParseCall(j.callID)
			g, rejection := gs.choose(groups, call)
			if g == nil {
				rejection.CallID = j.callID
				in.rejected = append(in.rejected, rejection)
				continue
			}
			groups, j.timeout = append(groups[:0], g), call.Timeout
		}
		for _, g := range groups {
			s := &g.incoming
			if len(s.jobs) == 0 {
				in.matched = append(in.matched, g)
			}
			s.jobs, s.size, s.published = append(s.jobs, j), s.size+len(j.message), s.published || j.callID == ""
		}
	}
}

// matching returns the groups that match key, in memory that the next call reuses.
func (gs *Groups) matching(key []byte) []*group {
	in := &gs.intake
	in.ofKey = in.ofKey[:0]
	for g := range gs.filter.Find(key).Node.Subscribers {
		if !slices.Contains(in.ofKey, g) { // A group may match by several prefixes or patterns.
			in.ofKey = append(in.ofKey, g)
		}
	}
	return in.ofKey
}

// choose returns the one of the matching groups that a call is for, or else why there is none.
func (gs *Groups) choose(matching []*group, call wire.Call) (*group, calls.Outcome) {
	reject := func(why wire.Rejection, format string, args ...any) (*group, calls.Outcome) {
		return nil, calls.Outcome{Rejected: why, Body: fmt.Appendf(nil, format, args...)}
	}
	if call.Group != 0 {
		if i := slices.IndexFunc(matching, func(g *group) bool { return g.hash == call.Group }); i >= 0 {
			return matching[i], calls.Outcome{}
		}
		for _, g := range gs.byName {
			if g.hash == call.Group {
				return reject(wire.NoWorker, "the key matches none of the prefixes of group %q, and none of its patterns", g.name)
			}
		}
		return reject(wire.NoWorker, "no worker of the group is connected")
	}
	switch {
	case len(matching) == 1:
		return matching[0], calls.Outcome{}
	case len(gs.byName) == 0:
		return reject(wire.NoWorker, "none is connected")
	case len(matching) == 0:
		return reject(wire.NoWorker, "the key matches no group's prefix or pattern")
	}
	var names []string
	for _, g := range matching {
		names = append(names, g.name)
	}
	slices.Sort(names)
	return reject(wire.SeveralGroups, "%q", names)
}

// reserve gives a block to each matched group that has room. It fails if the publisher must wait for one.
func (gs *Groups) reserve() bool {
	for _, g := range gs.intake.matched {
		s, limit := &g.incoming, callLimit
		if s.published {
			limit = publishedLimit
		}
		b, size := &block{lease: gs.Memory.Lease()}, s.size+len(s.jobs)*jobOverhead
		// Only the first of the waiting jobs are needed to keep the workers busy.
		if g.waitingBytes < limit && (b.lease.TryOptional(size) || len(g.waiting) == 0 && b.lease.Try(size)) {
			s.block = b
		} else if s.published && !gs.DropWhenSlow {
			return false
		}
	}
	return true
}

// enqueue copies a group's share into its block, and offers those jobs.
func (gs *Groups) enqueue(g *group) {
	s := &g.incoming
	s.block.jobs, s.block.came, s.block.cameMicros = len(s.jobs), time.Now(), gs.Clock.Now().UnixMicro()
	messages := make([]byte, 0, s.size)
	for _, j := range s.jobs {
		start := len(messages)
		messages = append(messages, j.message...)
		j.message, j.block = messages[start:], s.block
		g.waiting = append(g.waiting, j)
		g.waitingBytes += j.cost()
	}
	s.block = nil
	gs.makeOffers(g)
}

func (gs *Groups) dropIncoming(g *group, why wire.Rejection, detail string) {
	for _, j := range g.incoming.jobs {
		gs.drop(g, j, why, detail)
	}
}

// reset lets go of the batch, and of the blocks that were reserved in vain.
func (in *intake) reset() {
	for _, g := range in.matched {
		if b := g.incoming.block; b != nil {
			b.lease.Release()
		}
		clear(g.incoming.jobs)
		g.incoming = share{jobs: g.incoming.jobs[:0]}
	}
	clear(in.matched)
	clear(in.ofKey[:cap(in.ofKey)])
	in.reader.Reset(message.Batch{})
	in.matched, in.rejected = in.matched[:0], nil
}
