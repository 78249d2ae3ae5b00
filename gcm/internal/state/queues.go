package state

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

const maxExchanges = 256

// CreateQueue places a Monitor and a first Exchange on the host with the ID Host.
type CreateQueue struct {
	Queue        string
	QueueID      string
	Host         string
	NoPlainPorts bool
	// Storage makes it durable, with its further replicas on the hosts Others.
	Storage *bsonproto.Storage `bson:",omitempty"`
	Others  []string
	// DefaultReplicas lets its replicas grow with the cluster.
	DefaultReplicas bool `bson:",omitempty" level:"2"`
}

// AddExchange places one more Exchange on the host with the ID Host.
type AddExchange struct {
	Queue, Host string
	// Replaces is the ID of an Exchange to retire once this one has started, or 0.
	Replaces int
	// Others are the hosts of a durable Exchange's further replicas.
	Others []string
}

// StopQueue stops a queue, which keeps its placements and ports.
type StopQueue struct{ Queue string }

// StartQueue runs a stopped queue again, under new epochs.
type StartQueue struct {
	Queue string
	// Relocations come first, for the parts whose hosts have gone meanwhile.
	Relocations []Relocate
}

// RemoveQueue removes a queue, running or stopped.
type RemoveQueue struct{ Queue string }

// Forget drops the tombstones up to and including a revision.
type Forget struct{ Through int64 }

// Queue returns the queue of this name.
func Queue(s *cluster.State, name string) (*cluster.Queue, error) {
	if name == "" {
		return nil, bsonproto.Failf(bsonproto.ReasonInvalid, "the request needs a queue's name in QName")
	}
	if q := s.Queues[name]; q != nil {
		return q, nil
	}
	return nil, &bsonproto.Failure{Comment: bsonproto.CommentNoQueue}
}

// RunningQueue returns the queue of this name, unless it is stopped.
func RunningQueue(s *cluster.State, name string) (*cluster.Queue, error) {
	q, err := Queue(s, name)
	if err == nil && !q.Running {
		return nil, bsonproto.Failf(bsonproto.ReasonConflict, "the queue %s is stopped: start it first", name)
	}
	return q, err
}

// StoppedQueue returns the queue of this name, unless it runs.
func StoppedQueue(s *cluster.State, name string) (*cluster.Queue, error) {
	q, err := Queue(s, name)
	if err == nil && q.Running {
		return nil, bsonproto.Failf(bsonproto.ReasonConflict, "the queue %s is already running", name)
	}
	return q, err
}

// CheckNewName says why a new queue cannot have this name, or returns nil.
func CheckNewName(s *cluster.State, name string) error {
	if err := bsonproto.CheckQueueName(name); err != nil {
		return bsonproto.Failf(bsonproto.ReasonInvalid, "%v", err)
	}
	if s.Queues[name] != nil {
		return bsonproto.Failf(bsonproto.ReasonExists, "the queue %s already exists", name)
	}
	return nil
}

func (d *draft) createQueue(c CreateQueue) error {
	if err := CheckNewName(d.last, c.Queue); err != nil {
		return err
	}
	if err := d.checkHost(c.Host); err != nil {
		return err
	}
	q := &cluster.Queue{
		ID: c.QueueID, Name: c.Queue, Revision: d.Revision, Running: true, NoPlainPorts: c.NoPlainPorts, Storage: c.Storage,
		DefaultReplicas: c.DefaultReplicas, Monitor: cluster.Placement{ID: cluster.MonitorID, Host: c.Host, Epoch: 1},
	}
	appendExchange(q, c.Host)
	d.Queues[q.Name], d.changed = q, true
	return d.foundGroup(q, c.Others)
}

func (d *draft) addExchange(c AddExchange) error {
	q, err := RunningQueue(d.last, c.Queue)
	if err != nil {
		return err
	}
	if len(q.Exchanges) >= maxExchanges {
		return bsonproto.Failf(bsonproto.ReasonConflict, "the queue %s has %d Exchanges, the most that a queue may have", q.Name, maxExchanges)
	}
	if err := d.checkHost(c.Host); err != nil {
		return err
	}
	q = d.editQueue(c.Queue)
	appendExchange(q, c.Host)
	q.Exchanges[len(q.Exchanges)-1].Replaces = c.Replaces
	return d.foundGroup(q, c.Others)
}

func appendExchange(q *cluster.Queue, host string) {
	q.LastExchange++
	q.LastEpoch++
	q.Exchanges = append(q.Exchanges, cluster.Placement{ID: q.LastExchange, Host: host, Epoch: q.LastEpoch})
}

func (d *draft) stopQueue(name string) error {
	q, err := Queue(d.last, name)
	if err != nil {
		return err
	}
	if !q.Running {
		return bsonproto.Failf(bsonproto.ReasonConflict, "the queue %s is already stopped", name)
	}
	d.editQueue(name).Running = false
	d.dropRetiring(name, func(cluster.Placement) bool { return true })
	return nil
}

func (d *draft) startQueue(c StartQueue) error {
	if _, err := StoppedQueue(d.last, c.Queue); err != nil {
		return err
	}
	for _, r := range c.Relocations {
		d.relocate(r)
	}
	q := d.editQueue(c.Queue)
	q.Running = true
	for _, p := range editable(q) {
		renew(q, p)
	}
	return nil
}

// renew asks for a new run of p, in the same place and on the same ports.
func renew(q *cluster.Queue, p *cluster.Placement) {
	p.Started = false
	if p.ID == cluster.MonitorID {
		p.Epoch++
		return
	}
	if !p.Durable() { // its offsets go on from where they were
		q.LastEpoch++
		p.Epoch = q.LastEpoch
	}
}

func (d *draft) removeQueue(name string) error {
	q, err := Queue(d.last, name)
	if err != nil {
		return err
	}
	for _, b := range q.Blocks {
		h := d.editHost(b.Host)
		h.FreedBlocks = append(h.FreedBlocks, b.First)
	}
	delete(d.Queues, name)
	d.bury(q.ID, 0)
	return nil
}

func (d *draft) forget(c Forget) {
	d.Tombstones = slices.DeleteFunc(slices.Clone(d.Tombstones), func(t cluster.Tombstone) bool { return t.Revision <= c.Through })
	d.changed = len(d.Tombstones) < len(d.last.Tombstones)
}
