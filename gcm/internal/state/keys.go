package state

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// BeginMove starts to move keys between two Exchanges of a keyed queue.
type BeginMove struct {
	Queue string
	Move  bsonproto.KeyMove
}

// FinishMove records that the target of a move has taken its keys over. It has no effect if the report is stale.
type FinishMove struct{ Takeover cluster.Takeover }

func (c BeginMove) apply(d *draft) error {
	q, _, err := d.findExchange(c.Queue, c.Move.Target)
	if err != nil {
		return err
	}
	if q.Keyed == nil {
		return invalid("the queue %s is not keyed", q.Name)
	}
	begun, err := keyspace.Begin(*q.Keys, c.Move)
	if err != nil {
		return conflict("the keys of %s cannot move: %v", q.Name, err)
	}
	d.editQueue(c.Queue).Keys = &begun
	return nil
}

func (c FinishMove) apply(d *draft) error {
	t := c.Takeover
	if q := d.Queues[t.Queue]; q != nil && q.ID == t.QueueID && q.Keyed != nil && q.Keys.Move != nil && q.Keys.Version+1 == t.Version {
		d.editQueue(t.Queue).Keys = new(keyspace.Finish(*q.Keys))
	}
	return nil
}

// keysWithout returns the map of q once an Exchange has gone without a handover. It is nil unless q is keyed.
func keysWithout(q *cluster.Queue, id int) (*bsonproto.KeyMap, error) {
	if q.Keyed == nil {
		return nil, nil
	}
	heir := slices.IndexFunc(q.Exchanges, func(p cluster.Placement) bool { return p.ID != id && !p.Retiring })
	keys, err := keyspace.Without(*q.Keys, id, q.Exchanges[max(heir, 0)].ID)
	if err != nil {
		return nil, conflict("Exchange %d cannot be discarded now: %v", id, err)
	}
	return &keys, nil
}
