package state

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file has the changes to a keyed queue's map.

// BeginMove starts to move keys between two Exchanges of a keyed queue.
type BeginMove struct {
	Queue string
	Move  bsonproto.KeyMove
}

// FinishMove records that the target of a move has taken its keys over. It has no effect unless the move leads to Version.
type FinishMove struct {
	Queue, QueueID string
	Version        int64
}

// ReplaceKeys replaces a map that is behind the Exchanges' logs, as one from a backup can be.
type ReplaceKeys struct {
	Queue string
	Keys  bsonproto.KeyMap
}

func (c BeginMove) apply(d *draft) error {
	q, target, err := d.findExchange(c.Queue, c.Move.Target)
	switch {
	case err != nil:
		return err
	case q.Keyed == nil:
		return invalid("the queue %s is not keyed", q.Name)
	case q.Exchanges[target].Retiring:
		return conflict("Exchange %d is being removed, and takes no more keys", c.Move.Target)
	}
	begun, err := keyspace.Begin(*q.Keys, c.Move)
	if err != nil {
		return conflict("the keys of %s cannot move: %v", q.Name, err)
	}
	q = d.editQueue(c.Queue)
	q.Keys = &begun
	for i, p := range q.Exchanges {
		if p.ID == c.Move.Target || p.ID == c.Move.Source && c.Move.KeyRange == keyspace.RangeOf(begun, p.ID) {
			q.Exchanges[i].Purpose = nil
		}
	}
	return nil
}

func (c FinishMove) apply(d *draft) error {
	if q := d.Queues.Get(c.Queue); q != nil && q.ID == c.QueueID && q.Keyed != nil && q.Keys.Move != nil && q.Keys.Version+1 == c.Version {
		d.editQueue(c.Queue).Keys = new(keyspace.Finish(*q.Keys))
	}
	return nil
}

func (c ReplaceKeys) apply(d *draft) error {
	q, err := Queue(d.last, c.Queue)
	if err == nil && q.Keyed != nil && c.Keys.Version > q.Keys.Version {
		d.editQueue(c.Queue).Keys = &c.Keys
	}
	return err
}

// keysWithout returns the map of q once an Exchange has gone without a handover. It is nil unless q is keyed.
func keysWithout(q *cluster.Queue, id int) (*bsonproto.KeyMap, error) {
	if q.Keyed == nil {
		return nil, nil
	}
	heir := slices.IndexFunc(q.Exchanges, func(p cluster.Placement) bool { return p.ID != id && !p.Retiring })
	if heir < 0 && keyspace.Involves(*q.Keys, id) && len(q.Keys.Homes) == 1 && q.Keys.Move == nil {
		return nil, conflict("Exchange %d has all keys of %s, and no other can take them: add one first", id, q.Name)
	}
	keys, err := keyspace.Without(*q.Keys, id, q.Exchanges[max(heir, 0)].ID)
	if err != nil {
		return nil, conflict("Exchange %d cannot be discarded now: %v", id, err)
	}
	return &keys, nil
}

// checkKeyedRules refuses a limit that no number of Exchanges could meet.
func checkKeyedRules(q *cluster.Queue, rules bsonproto.Rules) error {
	if q.Keyed != nil && rules.Queue != nil && rules.Queue.Producers > 0 {
		return invalid("the queue %s is keyed, so each publisher sends to every Exchange, and a limit on publishers "+
			"cannot be met by adding one: limit the throughput, the CPU or the memory instead", q.Name)
	}
	return nil
}
