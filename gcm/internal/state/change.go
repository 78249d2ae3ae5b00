// Package state is the GCM's state machine. It has no clock, no randomness and no I/O, so the same
// changes always lead to the same State.
package state

import (
	"reflect"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// maxEvents bounds the events that the State keeps.
const maxEvents = 200

// Change is one step of the machine. Beside Guard and Event, exactly one field is set. A kind
// or a field that came with a later level has a tag for [level.Needed].
type Change struct {
	// Guard makes the change lapse if a queue has changed since it was decided.
	Guard *Guard `bson:",omitempty"`
	// Event is recorded if the change has an effect.
	Event *bsonproto.Event `bson:",omitempty"`

	// Batch is many changes in one write. One that is refused is skipped.
	Batch        []Change      `bson:",omitempty"`
	Found        *Found        `bson:",omitempty"`
	RegisterHost *RegisterHost `bson:",omitempty"`
	CreateQueue  *CreateQueue  `bson:",omitempty"`
	AddExchange  *AddExchange  `bson:",omitempty"`
	StopQueue    *StopQueue    `bson:",omitempty"`
	StartQueue   *StartQueue   `bson:",omitempty"`
	RemoveQueue  *RemoveQueue  `bson:",omitempty"`
	SetRules     *SetRules     `bson:",omitempty"`
	Started      *Started      `bson:",omitempty"`
	RollBack     *RollBack     `bson:",omitempty"`
	Forget       *Forget       `bson:",omitempty"`
	ClearRules   *ClearRules   `bson:",omitempty"`
	MarkHost     *MarkHost     `bson:",omitempty"`
	RemoveHost   *RemoveHost   `bson:",omitempty"`
	Relocate     *Relocate     `bson:",omitempty"`
	Retire       *Retire       `bson:",omitempty"`
	SetGCMs      *SetGCMs      `bson:",omitempty"`
	SetStorage   *SetStorage   `bson:",omitempty"`
	SetReplicas  *SetReplicas  `bson:",omitempty"`
	Unseal       *Unseal       `bson:",omitempty"`
	Adopt        *Adopt        `bson:",omitempty"`
	EditGroup    *EditGroup    `bson:",omitempty"`
	EditValue    *EditValue    `bson:",omitempty"`
	AddUser      *AddUser      `bson:",omitempty"`
	RemoveUser   *RemoveUser   `bson:",omitempty"`
	Drop         *Drop         `bson:",omitempty"`
	Verify       *Verify       `bson:",omitempty" level:"2"`
	Refound      *Refound      `bson:",omitempty" level:"2"`
	RaiseLevel   *RaiseLevel   `bson:",omitempty"`
}

// IsUnknown reports whether c, or a part of it, was decoded from a kind that this version lacks.
func (c Change) IsUnknown() bool {
	c.Guard, c.Event = nil, nil
	return reflect.ValueOf(c).IsZero() || slices.ContainsFunc(c.Batch, Change.IsUnknown)
}

// Guard names the revision that a queue must still have.
type Guard struct {
	Queue    string
	Revision int64
}

// Apply returns the State that c leads to, which is s itself if c has no effect. It never changes
// s. An error is a [*bsonproto.Failure].
func Apply(s *cluster.State, c Change) (*cluster.State, error) {
	if c.Batch != nil {
		return applyBatch(s, c.Batch), nil
	}
	if g := c.Guard; g != nil && (s.Queues[g.Queue] == nil || s.Queues[g.Queue].Revision != g.Revision) {
		return s, nil
	}
	d := newDraft(s)
	if err := c.applyTo(d); err != nil {
		return nil, err
	}
	if !d.changed {
		return s, nil
	}
	if c.Event != nil {
		d.Events = appendKeeping(d.Events, cluster.Event{Revision: d.Revision, Event: *c.Event}, maxEvents)
	}
	return new(d.State), nil // a pointer into the draft would keep every earlier State alive
}

func applyBatch(s *cluster.State, changes []Change) *cluster.State {
	for _, c := range changes {
		if next, err := Apply(s, c); err == nil {
			s = next
		}
	}
	return s
}

func (c Change) applyTo(d *draft) error {
	switch {
	case c.Found != nil:
		d.found(*c.Found)
	case c.RegisterHost != nil:
		return d.registerHost(*c.RegisterHost)
	case c.CreateQueue != nil:
		return d.createQueue(*c.CreateQueue)
	case c.AddExchange != nil:
		return d.addExchange(*c.AddExchange)
	case c.StopQueue != nil:
		return d.stopQueue(c.StopQueue.Queue)
	case c.StartQueue != nil:
		return d.startQueue(*c.StartQueue)
	case c.RemoveQueue != nil:
		return d.removeQueue(c.RemoveQueue.Queue)
	case c.SetRules != nil:
		return d.setRules(*c.SetRules)
	case c.Started != nil:
		d.started(*c.Started)
	case c.RollBack != nil:
		return d.rollBack(*c.RollBack)
	case c.Forget != nil:
		d.forget(*c.Forget)
	case c.ClearRules != nil:
		return d.clearRules(c.ClearRules.Queue)
	case c.MarkHost != nil:
		d.markHost(*c.MarkHost)
	case c.RemoveHost != nil:
		return d.removeHost(*c.RemoveHost)
	case c.Relocate != nil:
		d.relocate(*c.Relocate)
	case c.Retire != nil:
		return d.retire(*c.Retire)
	case c.Drop != nil:
		d.drop(*c.Drop)
	case c.Verify != nil:
		return d.verify(*c.Verify)
	case c.Refound != nil:
		return d.refound(*c.Refound)
	case c.RaiseLevel != nil:
		d.raiseLevel(*c.RaiseLevel)
	case c.SetGCMs != nil:
		return d.setGCMs(*c.SetGCMs)
	case c.SetStorage != nil:
		return d.setStorage(*c.SetStorage)
	case c.SetReplicas != nil:
		return d.setReplicas(*c.SetReplicas)
	case c.Unseal != nil:
		return d.unseal(*c.Unseal)
	case c.Adopt != nil:
		d.adopt(*c.Adopt)
	case c.EditGroup != nil:
		return d.editGroup(*c.EditGroup)
	case c.EditValue != nil:
		return d.editValue(*c.EditValue)
	case c.AddUser != nil:
		return d.addUser(*c.AddUser)
	case c.RemoveUser != nil:
		return d.removeUser(*c.RemoveUser)
	default:
		return bsonproto.Failf(bsonproto.ReasonInvalid, "a change of a kind that this version does not know")
	}
	return nil
}

// Found gives a new cluster its ID. Only the first one counts.
type Found struct{ Cluster string }

func (d *draft) found(c Found) {
	if d.Cluster == "" {
		d.Cluster, d.changed = c.Cluster, true
	}
}
