package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

const (
	maxGroups                    = 64
	maxPrefixes, maxPrefixLength = 64, 256
	defaultAttempts              = 5
	defaultAckMillis             = 30_000
	shortestAckMillis            = 100
	longestAckMillis             = 7 * 24 * 3600 * 1000
)

// EditGroup creates a group, unless its name exists, or with Remove removes it.
type EditGroup struct {
	Queue  string
	Group  bsonproto.Group
	Remove bool
}

// EditValue sets a shared value, or with Remove removes it.
type EditValue struct {
	Queue  string
	Value  bsonproto.Value
	Remove bool
}

func checkName(kind, name string) error {
	if bsonproto.CheckQueueName(name) != nil {
		return invalid("invalid %s name %.140q: use 1 to 128 of A-Z a-z 0-9 . _ - and start with a letter or digit", kind, name)
	}
	return nil
}

func (c EditGroup) apply(d *draft) error {
	q, err := DurableQueue(d.last, c.Queue)
	if err != nil {
		return err
	}
	g := c.Group
	i, found := slices.BinarySearchFunc(q.Groups, g.Name, func(g bsonproto.Group, name string) int { return strings.Compare(g.Name, name) })
	switch {
	case c.Remove && !found:
		return invalid("the queue %s has no group %.140q", q.Name, g.Name).WithCode(bsonproto.CodeNoGroup)
	case c.Remove:
		d.editQueue(q.Name).Groups = slices.Delete(slices.Clone(q.Groups), i, i+1)
	case !found:
		g.ID = d.Revision
		g.MaxAttempts, g.AckTimeoutMillis = cmp.Or(g.MaxAttempts, defaultAttempts), cmp.Or(g.AckTimeoutMillis, defaultAckMillis)
		if err := cmp.Or(checkName("group", g.Name), d.checkGroup(q, g)); err != nil {
			return err
		}
		d.editQueue(q.Name).Groups = slices.Insert(slices.Clone(q.Groups), i, g)
	}
	return nil
}

func (d *draft) checkGroup(q *cluster.Queue, g bsonproto.Group) error {
	switch results := d.Queues[g.Results]; {
	case len(q.Groups) >= maxGroups:
		return invalid("the queue %s has %d groups, the most that a queue may have", q.Name, maxGroups)
	case len(g.Prefixes) > maxPrefixes || slices.ContainsFunc(g.Prefixes, func(p string) bool { return len(p) > maxPrefixLength }):
		return invalid("a group has at most %d prefixes, of at most %d bytes each", maxPrefixes, maxPrefixLength)
	case g.MaxAttempts < 1:
		return invalid("a job needs at least one attempt")
	case g.AckTimeoutMillis < shortestAckMillis || g.AckTimeoutMillis > longestAckMillis:
		return invalid("the ack timeout goes from 100 ms to 7 days")
	case g.Results != "" && (results == nil || results.Storage == nil || results == q):
		return invalid("results go to another queue, which must exist and be durable, and %.140q is not such a one", g.Results)
	}
	return nil
}

func (c EditValue) apply(d *draft) error {
	q, err := DurableQueue(d.last, c.Queue)
	if err != nil {
		return err
	}
	v, values := c.Value, slices.Clone(q.Values)
	i, found := slices.BinarySearchFunc(values, v.Name, func(v bsonproto.Value, name string) int { return strings.Compare(v.Name, name) })
	switch err := checkName("value", v.Name); {
	case err != nil:
		return err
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
