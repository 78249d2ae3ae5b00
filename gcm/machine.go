package gcm

import (
	"errors"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// proposal is one entry of the GCM's log.
type proposal struct {
	// ID is random, and lets the proposer find the result.
	ID int64
	// Change is nil in a barrier.
	Change *state.Change `bson:",omitempty"`
}

// trimEvery is how many bytes of changes are applied between two trims, so the log holds one to two times as much.
// Each trim saves the whole State, so for a large State the interval is half its size.
const trimEvery = 1 << 20

var errNewerChange = errors.New("this roqd cannot read a change in the GCM's log: run the version that wrote it, or a newer one")

// machine applies the log. It has a State of its own, which goes back to a checkpoint whenever the log is opened,
// while the State that the GCM answers from never goes back.
type machine struct {
	gcm   *GCM
	state *cluster.State
	// sinceMark counts the bytes that were applied after the offset mark.
	mark      int64
	sinceMark int
}

func (m *machine) Apply(e commitlog.Entry) error {
	var p proposal
	if err := level.Decode(e.Data, &p); err != nil {
		return fmt.Errorf("%w: %w", errNewerChange, err)
	}
	r := result{transition: transition{m.state, m.state}}
	if p.Change != nil {
		if p.Change.IsUnknown() {
			return errNewerChange
		}
		r.after, r.err = state.Apply(m.state, *p.Change)
		if r.err == nil {
			if err := m.moveTo(r.after); err != nil {
				return err
			}
		}
	}
	m.gcm.finishProposal(p.ID, r)
	m.trim(e)
	return nil
}

// trim keeps the log short. It leaves enough that a member which is a little behind needs no snapshot.
func (m *machine) trim(applied commitlog.Entry) {
	m.sinceMark += len(applied.Data)
	if m.sinceMark < trimEvery || m.sinceMark < m.state.Size()/2 {
		return
	}
	if group := m.gcm.status().raft; group != nil {
		group.Trim(m.mark)
	}
	m.mark, m.sinceMark = applied.Offset, 0
}

func (m *machine) Checkpoint() []byte { return bsonproto.Marshal(m.state) }

func (m *machine) Restore(checkpoint []byte) error {
	restored := new(cluster.State)
	if len(checkpoint) > 0 {
		if err := level.Decode(checkpoint, restored); err != nil {
			return fmt.Errorf("cannot read the GCM's checkpoint: %w", err)
		}
	}
	return m.moveTo(restored)
}

// moveTo marks the data directory with the State's level before anything can act on that level.
func (m *machine) moveTo(next *cluster.State) error {
	if err := m.gcm.config.Dir.RaiseLevel(next.Level); err != nil {
		return err
	}
	m.state = next
	m.gcm.publish(next)
	return nil
}

func (m *machine) Lead(leadership replica.Leadership) {
	g := m.gcm
	g.update(func() {
		g.member.leadership = leadership
		if leadership != 0 {
			g.member.caughtUp = true
			g.silences.shorten(g.state)
		}
	})
	g.needsDecision.Notify()
}

// publish makes next the State that the GCM answers from and broadcasts, if it is newer.
func (g *GCM) publish(next *cluster.State) {
	var events []bsonproto.Event
	g.update(func() {
		before := g.state
		if next.Revision <= before.Revision {
			return
		}
		g.state = next
		g.committed.Broadcast()
		for _, e := range next.Events {
			switch {
			case e.Revision <= before.Revision:
			case g.member.caughtUp:
				events = append(events, e.Event)
			default: // The log is being replayed, and its events are neither logged nor counted again.
				g.recentEvents.add(e.Event)
			}
		}
	})
	g.recordEvents(events...)
	g.needsDecision.Notify() // One change may call for the next.
}

// Handover does nothing, since a GCM's leader holds nothing back.
func (*machine) Handover() {}

// FirstNeeded returns 0, since the State needs no entry once it is applied.
func (*machine) FirstNeeded() uint64 { return 0 }
