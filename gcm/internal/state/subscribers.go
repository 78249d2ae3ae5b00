package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// maxStarts bounds the offsets in the positions of all a queue's subscribers, so that the queue's description
// fits the notice that a Monitor sends to each client.
const maxStarts = 64 * bsonproto.MaxNamedSubscribers

// CreateSubscriber gives a durable queue a named subscriber. It has no effect if the name exists.
type CreateSubscriber struct {
	Queue string
	// QueueID, if it is given, is that of the queue which the subscriber's Starts are from.
	QueueID    string `bson:",omitempty"`
	Subscriber bsonproto.NamedSubscriber
}

// RemoveSubscriber removes a named subscriber, and so its position.
type RemoveSubscriber struct{ Queue, Name string }

// findSubscriber returns a durable queue, and the index that the subscriber of this name has in it, or would have.
func findSubscriber(s *cluster.State, queue, name string) (q *cluster.Queue, i int, found bool, err error) {
	q, err = durableQueue(s, queue, "is transient, so it keeps no positions: for named subscribers, create a queue with --durable")
	if err != nil {
		return nil, 0, false, err
	}
	i, found = slices.BinarySearchFunc(q.Subscribers, name, func(s bsonproto.NamedSubscriber, name string) int { return strings.Compare(s.Name, name) })
	return q, i, found, nil
}

func (c CreateSubscriber) apply(d *draft) error {
	s := c.Subscriber
	q, i, found, err := findSubscriber(d.last, c.Queue, s.Name)
	if err != nil || found {
		return err
	}
	if err := cmp.Or(CheckQueueID(q, cmp.Or(c.QueueID, q.ID)), checkSubscriber(q, s)); err != nil {
		return err
	}
	q = d.editQueue(q.Name)
	s.ID = q.LastID()
	q.Subscribers = slices.Insert(slices.Clone(q.Subscribers), i, s)
	return nil
}

func checkSubscriber(q *cluster.Queue, s bsonproto.NamedSubscriber) error {
	switch err := bsonproto.CheckSubscriberName(s.Name); {
	case err != nil:
		return invalid("%v", err)
	case len(q.Subscribers) >= bsonproto.MaxNamedSubscribers:
		return invalid("the queue %s has %d named subscribers, the most that a queue may have: see 'roqctl subscriber list %[1]s', and remove one",
			q.Name, bsonproto.MaxNamedSubscribers)
	case len(s.NextValue) != 0 && (len(s.NextValue) != keyspace.KeyIDSize || q.Keyed == nil || !q.Keyed.KeepLast):
		return invalid("the position is not among the last values of %s", q.Name)
	case countStarts(s)+countStarts(q.Subscribers...) > maxStarts:
		return invalid("the positions of the named subscribers of %s may have %d offsets in all, one for each name and Exchange: remove a name first", q.Name, maxStarts)
	}
	return nil
}

func countStarts(subscribers ...bsonproto.NamedSubscriber) (n int) {
	for _, s := range subscribers {
		n += max(len(s.Starts), len(s.Histories))
	}
	return n
}

func (c RemoveSubscriber) apply(d *draft) error {
	q, i, found, err := findSubscriber(d.last, c.Queue, c.Name)
	if err != nil {
		return err
	}
	if !found {
		return invalid("the queue %s has no named subscriber %.140q", q.Name, c.Name).WithCode(bsonproto.CodeNoSubscriber)
	}
	q = d.editQueue(q.Name)
	q.Subscribers = slices.Delete(slices.Clone(q.Subscribers), i, i+1)
	return nil
}

// keepPositions takes over the positions of an Exchange that has ended, where they are newer than the queue's.
func keepPositions(q *cluster.Queue, positions []bsonproto.NamedSubscriber) {
	q.Subscribers = slices.Clone(q.Subscribers)
	for i := range q.Subscribers {
		for _, position := range positions {
			q.Subscribers[i] = q.Subscribers[i].Newest(position)
		}
	}
}
