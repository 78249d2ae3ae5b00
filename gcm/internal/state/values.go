package state

import (
	"slices"
	"strings"

	"github.com/roq-go/roq/bsonproto"
)

// EditValue sets a shared value, or with Remove removes it.
type EditValue struct {
	Queue  string
	Value  bsonproto.Value
	Remove bool
}

func (c EditValue) apply(d *draft) error {
	q, err := DurableQueue(d.last, c.Queue)
	if err != nil {
		return err
	}
	v, values := c.Value, slices.Clone(q.Values)
	i, found := slices.BinarySearchFunc(values, v.Name, func(v bsonproto.Value, name string) int { return strings.Compare(v.Name, name) })
	switch {
	case bsonproto.CheckQueueName(v.Name) != nil:
		return invalid("invalid value name %.140q: use 1 to 128 of A-Z a-z 0-9 . _ - and start with a letter or digit", v.Name)
	case c.Remove && !found:
		return invalid("the queue %s has no value %q", q.Name, v.Name)
	case c.Remove:
		values = slices.Delete(values, i, i+1)
	case len(v.Value) > bsonproto.MaxValueSize:
		return invalid("a value has at most %d bytes, and this one has %d", bsonproto.MaxValueSize, len(v.Value))
	case found:
		values[i] = v
	case len(values) >= bsonproto.MaxValues:
		return invalid("the queue %s has %d values, the most that a queue may have", q.Name, bsonproto.MaxValues)
	default:
		values = slices.Insert(values, i, v)
	}
	q = d.editQueue(q.Name)
	q.Values, q.ValuesRevision = values, d.Revision
	return nil
}
