// Package state is the GCM's state machine. It has no clock, no randomness and no I/O, so the same
// changes always lead to the same State.
package state

import (
	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/cluster"
)

// Change is one step of the machine. Exactly one field is set.
type Change struct {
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
}

// Apply returns the State that c leads to, which is s itself if c has no effect. It never changes
// s. An error is a [*bsonproto.Failure].
func Apply(s *cluster.State, c Change) (*cluster.State, error) {
	d := newDraft(s)
	if err := c.applyTo(d); err != nil {
		return nil, err
	}
	if !d.changed {
		return s, nil
	}
	return &d.State, nil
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
		return d.startQueue(c.StartQueue.Queue)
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
