package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// CreateQueue places a Monitor and a first Exchange on the host with the ID Host.
type CreateQueue struct {
	Queue        string
	QueueID      string
	Host         string
	NoPlainPorts bool
	// Storage makes the queue durable, and Others are the hosts of its further replicas.
	Storage *bsonproto.Storage `bson:",omitempty"`
	Others  []string
	// DefaultReplicas lets the number of replicas grow with the cluster.
	DefaultReplicas bool `bson:",omitempty" level:"2"`
	// Keyed makes a durable queue keyed.
	Keyed *bsonproto.Keyed `bson:",omitempty" level:"2"`
}

// AddExchange places one more Exchange on the host with the ID Host.
type AddExchange struct {
	Queue, Host string
	// Replaces is the ID of an Exchange to retire once this one has started, or 0.
	Replaces int
	// Others are the hosts of a durable Exchange's further replicas.
	Others []string
	// Purpose is set for a keyed queue.
	Purpose *cluster.Purpose `bson:",omitempty" level:"2"`
}

// StopQueue stops a queue, which keeps its placements and ports.
type StopQueue struct{ Queue string }

// StartQueue runs a stopped queue again, under new epochs.
type StartQueue struct {
	Queue string
	// Relocations are made first. They move the parts whose hosts have gone while the queue was stopped.
	Relocations []Relocate
}

// RemoveQueue removes a queue, running or stopped.
type RemoveQueue struct {
	Queue string
	// UnlessOutput refuses a queue that a group publishes to.
	UnlessOutput bool `bson:",omitempty" level:"2"`
}

// Forget drops the tombstones up to and including a revision.
type Forget struct{ Through int64 }

// Queue returns the queue of this name.
func Queue(s *cluster.State, name string) (*cluster.Queue, error) {
	if name == "" {
		return nil, invalid("the request needs a queue's name in QName")
	}
	if q := s.Queues.Get(name); q != nil {
		return q, nil
	}
	return nil, bsonproto.NoQueue()
}

// RunningQueue returns the queue of this name, unless it is stopped.
func RunningQueue(s *cluster.State, name string) (*cluster.Queue, error) {
	q, err := Queue(s, name)
	if err == nil && !q.Running {
		return nil, conflict("the queue %s is stopped: start it first", name).WithCode(bsonproto.CodeQueueStopped)
	}
	return q, err
}

// StoppedQueue returns the queue of this name, unless it runs.
func StoppedQueue(s *cluster.State, name string) (*cluster.Queue, error) {
	q, err := Queue(s, name)
	if err == nil && q.Running {
		return nil, conflict("the queue %s is already running", name)
	}
	return q, err
}

// DurableQueue returns the queue of this name, if it is durable and so can have groups and shared values.
func DurableQueue(s *cluster.State, name string) (*cluster.Queue, error) {
	return durableQueue(s, name, "is transient, so it stores no groups, jobs or values: for those, create a queue with --durable")
}

// ReplicatedQueue is [DurableQueue] for the commands on replicas, whose refusal has other words.
func ReplicatedQueue(s *cluster.State, name string) (*cluster.Queue, error) {
	return durableQueue(s, name, "stores nothing: only one created with --durable has replicas")
}

func durableQueue(s *cluster.State, name, refusal string) (*cluster.Queue, error) {
	q, err := Queue(s, name)
	if err == nil && q.Storage == nil {
		return nil, invalid("the queue %s %s", name, refusal).WithCode(bsonproto.CodeTransient)
	}
	return q, err
}

// CheckQueueID refuses a request that is meant for an earlier queue of the same name as q.
func CheckQueueID(q *cluster.Queue, id string) error {
	switch id {
	case q.ID:
		return nil
	case "":
		return invalid("the request needs the queue's ID")
	}
	return conflict("the queue %s was removed and created anew meanwhile, so nothing was done: look at it again", q.Name)
}

// CheckNewName says why a new queue cannot have this name, or returns nil.
func CheckNewName(s *cluster.State, name string) error {
	if err := bsonproto.CheckQueueName(name); err != nil {
		return invalid("%v", err)
	}
	if s.Queues.Get(name) != nil {
		return bsonproto.Failf(bsonproto.ReasonExists, "the queue %s already exists", name)
	}
	return nil
}

func (c CreateQueue) apply(d *draft) error {
	if err := cmp.Or(CheckNewName(d.last, c.Queue), d.checkHost(c.Host)); err != nil {
		return err
	}
	q := &cluster.Queue{
		ID: c.QueueID, Name: c.Queue, Revision: d.Revision, Running: true, NoPlainPorts: c.NoPlainPorts, Storage: c.Storage,
		DefaultReplicas: c.DefaultReplicas, Monitor: cluster.Placement{ID: cluster.MonitorID, Host: c.Host, Epoch: 1},
	}
	if c.Keyed != nil {
		q.Keyed, q.Keys = c.Keyed, new(keyspace.NewMap(q.LastExchange+1))
	}
	d.putQueue(q)
	return d.appendExchange(q, AddExchange{Host: c.Host, Others: c.Others})
}

func (c AddExchange) apply(d *draft) error {
	q, err := RunningQueue(d.last, c.Queue)
	if err != nil {
		return err
	}
	if len(q.Exchanges) >= bsonproto.MaxExchanges {
		return conflict("the queue %s has %d Exchanges, the most that a queue may have", q.Name, bsonproto.MaxExchanges)
	}
	if err := d.checkHost(c.Host); err != nil {
		return err
	}
	return d.appendExchange(d.editQueue(c.Queue), c)
}

// appendExchange gives q a new Exchange. A durable one gets a Raft group, with replicas on its own host and the others.
func (d *draft) appendExchange(q *cluster.Queue, c AddExchange) error {
	q.LastExchange++
	q.LastEpoch++
	p := cluster.Placement{ID: q.LastExchange, Host: c.Host, Epoch: q.LastEpoch, Replaces: c.Replaces, Purpose: c.Purpose}
	if q.Storage != nil {
		p.Group, p.Founders = fmt.Sprintf("%s-%d", q.ID, d.Revision), 1+len(c.Others)
		for _, host := range append([]string{c.Host}, c.Others...) {
			if err := d.checkHost(host); err != nil {
				return err
			}
			p.Replicas = append(p.Replicas, cluster.Replica{Member: d.newMember(), Host: host, Founder: true, Voter: true})
		}
	}
	q.Exchanges = append(q.Exchanges, p)
	return nil
}

func (c StopQueue) apply(d *draft) error {
	q, err := Queue(d.last, c.Queue)
	if err != nil {
		return err
	}
	if !q.Running {
		return conflict("the queue %s is already stopped", c.Queue).WithCode(bsonproto.CodeQueueStopped)
	}
	d.editQueue(c.Queue).Running = false
	d.dropRetiring(c.Queue, func(cluster.Placement) bool { return true })
	return nil
}

func (c StartQueue) apply(d *draft) error {
	if _, err := StoppedQueue(d.last, c.Queue); err != nil {
		return err
	}
	for _, r := range c.Relocations {
		d.relocate(r)
	}
	q := d.editQueue(c.Queue)
	q.Running = true
	for _, p := range placementPointers(q) {
		restartPlacement(q, p)
	}
	return nil
}

// restartPlacement asks for a new run of p, on the same host and ports.
func restartPlacement(q *cluster.Queue, p *cluster.Placement) {
	p.Started, p.Readers = false, nil
	if p.ID == cluster.MonitorID {
		p.Epoch++
		return
	}
	if !p.Durable() { // A durable Exchange keeps its epoch, because its offsets never restart.
		q.LastEpoch++
		p.Epoch = q.LastEpoch
	}
}

func (c RemoveQueue) apply(d *draft) error {
	q, err := Queue(d.last, c.Queue)
	if err != nil {
		return err
	}
	if c.UnlessOutput {
		if err := d.checkIsNoOutput(q.Name); err != nil {
			return err
		}
	}
	for _, b := range q.Blocks {
		h := d.editHost(b.Host)
		h.FreedBlocks = append(h.FreedBlocks, b.First)
	}
	d.Queues = d.Queues.Without(c.Queue)
	d.addTombstone(q.ID, 0)
	return nil
}

func (c Forget) apply(d *draft) error {
	d.Tombstones = slices.DeleteFunc(slices.Clone(d.Tombstones), func(t cluster.Tombstone) bool { return t.Revision <= c.Through })
	d.changed = len(d.Tombstones) < len(d.last.Tombstones)
	return nil
}

// SetRules replaces a queue's scaling rules. Without Overwrite, it is refused if the old rules have the same name.
type SetRules struct {
	Queue     string
	Rules     bsonproto.Rules
	Overwrite bool
}

// ClearRules removes a queue's scaling rules. The queue keeps its Exchanges.
type ClearRules struct{ Queue string }

func (c ClearRules) apply(d *draft) error {
	q, err := Queue(d.last, c.Queue)
	if err == nil && q.Rules != nil {
		d.editQueue(c.Queue).Rules = nil
	}
	return err
}

func (c SetRules) apply(d *draft) error {
	q, err := Queue(d.last, c.Queue)
	if err != nil {
		return err
	}
	if err := c.Rules.Check(); err != nil {
		return invalid("invalid scaling rules: %v", err)
	}
	if err := checkKeyedRules(q, c.Rules); err != nil {
		return err
	}
	if !c.Overwrite && q.Rules != nil && q.Rules.Name == c.Rules.Name {
		return bsonproto.Failf(bsonproto.ReasonExists, "the queue %s already has rules named %q: give the new ones another name", q.Name, c.Rules.Name)
	}
	d.editQueue(c.Queue).Rules = &c.Rules
	return nil
}
