package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

const defaultMaxAgeMillis = 7 * 24 * 3600 * 1000

// SetStorage changes those of a durable queue's settings that are not zero in Storage.
type SetStorage struct {
	Queue   string
	Storage bsonproto.Storage
	// DefaultReplicas lets the number of replicas grow with the cluster again.
	DefaultReplicas bool `bson:",omitempty" level:"2"`
}

// SetReplicas replaces a durable Exchange's replicas and the host that should lead. A replica without a Member
// gets a new ID, and a replica that is left out gets a tombstone.
type SetReplicas struct {
	Queue    string
	ID       int
	Host     string
	Replicas []cluster.Replica
}

// Unseal lets a sealed Exchange take publishers again. In a keyed queue, it has no effect on any other.
type Unseal struct {
	Queue string
	ID    int
	// Host, if given, is the ID of the host whose replica should lead.
	Host string `bson:",omitempty" level:"2"`
	// Purpose is set for a keyed queue.
	Purpose *cluster.Purpose `bson:",omitempty" level:"2"`
}

// Adopt puts a queue's definition from a host's disk into a State that was restored from an older backup.
type Adopt struct{ Queue *cluster.Queue }

// CompleteStorage fills in the fields that given leaves at zero, from old and then from the defaults.
func CompleteStorage(given, old bsonproto.Storage) (bsonproto.Storage, error) {
	s := bsonproto.Storage{
		Replicas:     cmp.Or(given.Replicas, old.Replicas),
		MaxAgeMillis: cmp.Or(given.MaxAgeMillis, old.MaxAgeMillis, defaultMaxAgeMillis),
		MaxBytes:     cmp.Or(given.MaxBytes, old.MaxBytes),
		WhenFull:     cmp.Or(given.WhenFull, old.WhenFull, bsonproto.DropOldest),
	}
	if err := s.CheckComplete(); err != nil {
		return s, invalid("%v", err)
	}
	return s, nil
}

func (c SetStorage) apply(d *draft) error {
	q, err := durableQueue(d.last, c.Queue, "stores nothing: only one created with --durable has these settings")
	if err != nil {
		return err
	}
	storage, err := CompleteStorage(c.Storage, *q.Storage)
	isDefault := c.DefaultReplicas || q.DefaultReplicas && c.Storage.Replicas == 0
	if err == nil && (storage != *q.Storage || isDefault != q.DefaultReplicas) {
		q = d.editQueue(c.Queue)
		q.Storage, q.DefaultReplicas = &storage, isDefault
	}
	return err
}

// newMember derives a replica's ID from the revision, which no two changes share, not even across a restore.
func (d *draft) newMember() int64 {
	const bits = 5
	d.members++
	return d.Revision<<bits | d.members
}

func (c SetReplicas) apply(d *draft) error {
	q, i, err := d.findExchange(c.Queue, c.ID)
	if err != nil {
		return err
	}
	replicas := slices.Clone(c.Replicas)
	for i, r := range replicas {
		if err := d.checkHost(r.Host); err != nil {
			return err
		}
		if r.Member == 0 {
			replicas[i].Member = d.newMember()
		}
	}
	q = d.editQueue(q.Name)
	p := &q.Exchanges[i]
	for _, old := range p.Replicas {
		if !slices.ContainsFunc(replicas, func(r cluster.Replica) bool { return r.Member == old.Member }) {
			d.addTombstone(q.ID, old.Member)
		}
	}
	p.Replicas = replicas
	if p.Host != c.Host {
		d.recordGoneFront(q, *p)
		p.Host, p.Ports, p.Started = c.Host, 0, false
	}
	return nil
}

func (d *draft) addTombstone(queueID string, member int64) {
	d.Tombstones = append(slices.Clip(d.Tombstones), cluster.Tombstone{Queue: queueID, Member: member, Revision: d.Revision})
	d.changed = true
}

func (c Unseal) apply(d *draft) error {
	q, i, err := d.findExchange(c.Queue, c.ID)
	// An older GCM counts any Unseal as a change, and all members must agree.
	if err != nil || q.Keyed != nil && !q.Exchanges[i].Retiring {
		return err
	}
	q = d.editQueue(c.Queue)
	p := &q.Exchanges[i]
	p.Retiring, p.Purpose = false, c.Purpose
	if c.Host != p.Host && slices.ContainsFunc(p.Replicas, func(r cluster.Replica) bool { return r.Host == c.Host }) {
		p.Host, p.Started = c.Host, false
	}
	return nil
}

func (d *draft) findExchange(queue string, id int) (*cluster.Queue, int, error) {
	q, err := Queue(d.last, queue)
	if err != nil {
		return nil, 0, err
	}
	i := slices.IndexFunc(q.Exchanges, func(p cluster.Placement) bool { return p.ID == id })
	if i < 0 {
		return nil, 0, invalid("the queue %s has no Exchange %d", q.Name, id)
	}
	return q, i, nil
}

func (c Adopt) apply(d *draft) error {
	q := *c.Queue
	q.Exchanges = slices.Clone(q.Exchanges)
	if !d.last.Lacks(&q) {
		return nil
	}
	for _, id := range q.Hosts() {
		if d.Hosts[id] == nil { // The host gives its name when it registers, or is lost like any other.
			d.Hosts[id] = &cluster.Host{ID: id, Name: id + ".invalid"}
		}
	}
	q.Blocks = nil
	if known := d.QueueWithID(q.ID); known != nil {
		q.Name, q.Blocks = known.Name, known.Blocks
		keepSalvaged(&q, known)
	} else if d.Queues.Get(q.Name) != nil {
		q.Name = fmt.Sprintf("%.110s-%s", q.Name, q.ID) // The backup has an earlier queue of the same name.
	}
	q.BeforeRestore, q.Revision = q.Revision, d.Revision
	for _, p := range placementPointers(&q) {
		restartPlacement(&q, p)
	}
	d.putQueue(&q)
	return nil
}

// Verify asks every replica of a queue to verify its log. If Halt names Exchanges, only they are verified, and
// they first stop their replicas, so that none confirms another message before a salvage has chosen among them.
type Verify struct {
	Queue string
	Halt  []int `bson:",omitempty"`
}

// Refound ends the salvage of an Exchange. A new Raft group starts from the log of the member From, and the other
// replicas are deleted. With From 0 the salvage is given up, and the replicas run again.
type Refound struct {
	Queue   string
	ID      int
	From    int64
	Salvage bsonproto.Salvage
}

func (c Verify) apply(d *draft) error {
	if _, err := ReplicatedQueue(d.last, c.Queue); err != nil {
		return err
	}
	q := d.editQueue(c.Queue)
	for i := range q.Exchanges {
		p := &q.Exchanges[i]
		halts := slices.Contains(c.Halt, p.ID)
		if p.Salvaging || len(c.Halt) > 0 && !halts {
			continue
		}
		p.Salvaging, p.Replicas = halts, slices.Clone(p.Replicas)
		for j := range p.Replicas {
			p.Replicas[j].Verify, p.Replicas[j].Findings = d.Revision, nil
		}
	}
	return nil
}

func (c Refound) apply(d *draft) error {
	q, i, err := d.findExchange(c.Queue, c.ID)
	if err != nil || !q.Exchanges[i].Salvaging {
		return err
	}
	q = d.editQueue(q.Name)
	p := &q.Exchanges[i]
	p.Salvaging = false
	source := slices.IndexFunc(p.Replicas, func(r cluster.Replica) bool { return r.Member == c.From })
	if source < 0 {
		return nil
	}
	for _, r := range p.Replicas {
		if r.Member != c.From {
			d.addTombstone(q.ID, r.Member)
		}
	}
	host := p.Replicas[source].Host
	if host != p.Host {
		d.recordGoneFront(q, *p)
		p.Host, p.Ports = host, 0
	}
	// The Raft group gets a new name, so that it ignores the replicas that were left out.
	p.Group, p.Founders, p.Started = fmt.Sprintf("%s-%d", q.ID, d.Revision), 1, false
	p.Replicas = []cluster.Replica{{Member: d.newMember(), Host: host, Voter: true, Salvages: c.From, Verify: d.Revision}}
	p.Salvaged = &cluster.Salvaged{Revision: d.Revision, Salvage: c.Salvage}
	return nil
}

// keepSalvaged keeps a host that was left out of a salvage from bringing back the old Raft group.
func keepSalvaged(adopted, known *cluster.Queue) {
	for _, p := range known.Exchanges {
		i := slices.IndexFunc(adopted.Exchanges, func(old cluster.Placement) bool { return old.ID == p.ID })
		if i < 0 || p.Salvaged == nil {
			continue
		}
		if old := adopted.Exchanges[i].Salvaged; old == nil || old.Revision < p.Salvaged.Revision {
			adopted.Exchanges[i] = p
		}
	}
}
