package state

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/units"
)

// maxNewMembers is how many IDs newMember can derive from one revision.
const maxNewMembers = 31

// ImportQueue creates a durable queue whose Exchanges start from logs that their hosts have staged. It has no effect if
// the queue was made from this export already.
type ImportQueue struct {
	Queue, QueueID string
	// Export is the export's ID. Definition is the export's, with the storage settings that the queue is to have.
	Export     string
	Definition export.Definition
	// Hosts has the ID of each Exchange's host.
	Hosts []string
	// Replaces names the empty queue that has the name so far, if there is one.
	Replaces *EmptyQueue `bson:",omitempty"`
}

// EmptyQueue is a queue that was found never to have stored a message. It still has none as long as its Monitor has this
// epoch and it is stopped, since each start gives the Monitor a new one.
type EmptyQueue struct {
	ID           string
	MonitorEpoch int64
}

func (c ImportQueue) apply(d *draft) error {
	old := d.Queues.Get(c.Queue)
	if old != nil && old.ImportedFrom == c.Export {
		return nil
	}
	if err := c.check(d); err != nil {
		return err
	}
	definition := c.Definition
	if old != nil {
		definition = mergeDefinitions(definition, old)
		if err := (RemoveQueue{Queue: c.Queue}).apply(d); err != nil {
			return err
		}
	}
	q, err := d.defineQueue(c.Queue, definition)
	if err != nil {
		return err
	}
	q.ID, q.ImportedFrom = c.QueueID, c.Export
	q.Monitor = cluster.Placement{ID: cluster.MonitorID, Host: c.Hosts[0], Epoch: 1}
	for i, x := range definition.Exchanges {
		if d.members == maxNewMembers { // A revision has only so many IDs for replicas.
			d.Revision, d.members = d.Revision+1, 0
		}
		q.Exchanges = append(q.Exchanges, cluster.Placement{
			ID: x.ID, Host: c.Hosts[i], Epoch: x.Epoch, Retiring: x.Sealed, Group: fmt.Sprintf("%s-%d-%d", q.ID, d.Revision, x.Epoch), Founders: 1,
			Replicas: []cluster.Replica{{Member: d.newMember(), Host: c.Hosts[i], Voter: true, Imported: true}},
		})
	}
	q.Revision, q.ValuesRevision = d.Revision, d.Revision
	d.putQueue(q)
	return nil
}

func (c ImportQueue) check(d *draft) error {
	if err := cmp.Or(bsonproto.CheckQueueName(c.Queue), c.Definition.Check()); err != nil {
		return invalid("the export is malformed: %v", err)
	}
	isDeleted := slices.ContainsFunc(d.Tombstones, func(t cluster.Tombstone) bool { return t.Queue == c.QueueID })
	switch old := d.Queues.Get(c.Queue); {
	case !export.IsID(c.QueueID) || !export.IsID(c.Export) || isDeleted || d.QueueWithID(c.QueueID) != nil:
		return invalid("an import needs a new ID for its queue")
	case len(c.Hosts) != len(c.Definition.Exchanges) || len(c.Hosts) > bsonproto.MaxExchanges:
		return invalid("an import needs a host for each of at most %d Exchanges", bsonproto.MaxExchanges)
	case len(c.Definition.Ends) > maxEnds || len(c.Definition.RemovedGroups) > maxRemovedGroups:
		return invalid("the export is malformed: it lists too many removed Exchanges or groups")
	case old != nil && !reflect.DeepEqual(old.Keyed, c.Definition.Keyed):
		return conflict("the queue %[1]s is %[2]s, and the export is %[3]s: import under another name, or first remove it with 'roqctl queue remove %[1]s'",
			c.Queue, describeKeyed(old.Keyed), describeKeyed(c.Definition.Keyed))
	case old != nil && (old.Running || c.Replaces == nil || *c.Replaces != EmptyQueue{old.ID, old.Monitor.Epoch}):
		return conflict("the queue %s was created or started during the import, which has changed nothing: run it again", c.Queue)
	}
	for _, host := range c.Hosts {
		if err := d.checkHost(host); err != nil {
			return err
		}
	}
	return nil
}

func describeKeyed(k *bsonproto.Keyed) string {
	if k == nil {
		return "not keyed"
	}
	return fmt.Sprintf("keyed (key parts %d, dedupe window %s, keep last %t)", k.Parts, units.FormatDuration(k.DedupeWindow()), k.KeepLast)
}

// mergeDefinitions adds to an export's definition what was prepared in the empty queue that it replaces. That queue's
// ports and rules count. Of two groups, subscribers or values of one name the export's counts, since the logs fit that.
func mergeDefinitions(d export.Definition, old *cluster.Queue) export.Definition {
	d.NoPlainPorts, d.Rules = old.NoPlainPorts, cmp.Or(old.Rules, d.Rules)
	d.Groups, d.Subscribers, d.Values = slices.Clip(d.Groups), slices.Clip(d.Subscribers), slices.Clip(d.Values)
	for _, g := range old.Groups {
		if !slices.ContainsFunc(d.Groups, func(other bsonproto.Group) bool { return other.Name == g.Name }) {
			d.LastID++
			g.ID, g.Starts = d.LastID, nil
			d.Groups = append(d.Groups, g)
		}
	}
	for _, s := range old.Subscribers {
		if !slices.ContainsFunc(d.Subscribers, func(other bsonproto.NamedSubscriber) bool { return other.Name == s.Name }) {
			d.LastID++
			d.Subscribers = append(d.Subscribers, bsonproto.NamedSubscriber{Name: s.Name, ID: d.LastID})
		}
	}
	for _, v := range old.Values {
		if !slices.ContainsFunc(d.Values, func(other bsonproto.Value) bool { return other.Name == v.Name }) {
			d.Values = append(d.Values, v)
		}
	}
	return d
}

// defineQueue returns a queue without placements. It adds each part by the change that a user would add it by, in a State
// of its own, so an import is held to the same checks and limits.
func (d *draft) defineQueue(name string, def export.Definition) (*cluster.Queue, error) {
	storage, err := CompleteStorage(def.Storage, bsonproto.Storage{})
	if err != nil {
		return nil, err
	}
	scratch := newDraft(&d.State)
	scratch.putQueue(&cluster.Queue{
		Name: name, Running: true, NoPlainPorts: def.NoPlainPorts, Storage: &storage, DefaultReplicas: def.DefaultReplicas,
		Keyed: def.Keyed, Keys: def.Keys,
		LastExchange: def.LastExchange, LastEpoch: def.LastEpoch, Ends: def.Ends, RemovedGroups: def.RemovedGroups, IDBase: def.LastID,
	})
	s := &scratch.State
	add := func(part string, change Change) {
		if err != nil {
			return
		}
		s, err = Apply(s, change)
		if err != nil {
			err = bsonproto.Failf(bsonproto.ReasonOf(err), "cannot import %.160s: %v", part, err)
		}
	}
	if def.Rules != nil {
		add("the rules", Change{SetRules: &SetRules{Queue: name, Rules: *def.Rules}})
	}
	for _, v := range def.Values {
		add("the value "+v.Name, Change{EditValue: &EditValue{Queue: name, Value: v}})
	}
	for _, g := range def.Groups {
		add("the group "+g.Name, Change{EditGroup: &EditGroup{Queue: name, Group: g, Explicit: true}})
	}
	for _, sub := range def.Subscribers {
		add("the subscriber "+sub.Name, Change{CreateSubscriber: &CreateSubscriber{Queue: name, Subscriber: sub}})
	}
	if err != nil {
		return nil, err
	}
	// The logs know groups and subscribers by the IDs that they had.
	q := s.Queues.Get(name)
	for _, g := range def.Groups {
		i, _ := FindGroup(q, g.Name)
		q.Groups[i].ID = g.ID
	}
	for _, sub := range def.Subscribers {
		i := slices.IndexFunc(q.Subscribers, func(other bsonproto.NamedSubscriber) bool { return other.Name == sub.Name })
		q.Subscribers[i].ID = sub.ID
	}
	q.BeforeRestore = 0
	return q, nil
}

// ExportableQueue is [DurableQueue] for an export, whose refusal has other words.
func ExportableQueue(s *cluster.State, name string) (*cluster.Queue, error) {
	return durableQueue(s, name, "is transient, and stores nothing to export: that needs one created with --durable")
}
