package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

const (
	defaultMaxAgeMillis = 7 * 24 * 3600 * 1000
	longestMaxAgeMillis = 100 * 365 * 24 * 3600 * 1000
	smallestMaxBytes    = 64 << 10
	maxReplicas         = 7
)

// SetStorage changes those of a durable queue's settings that are not zero in Storage.
type SetStorage struct {
	Queue   string
	Storage bsonproto.Storage
}

// SetReplicas replaces a durable Exchange's replicas and the host that should lead. A replica without a Member
// gets a new ID, and a replica that is left out gets a tombstone.
type SetReplicas struct {
	Queue    string
	ID       int
	Host     string
	Replicas []cluster.Replica
}

// Unseal lets a sealed Exchange take publishers again.
type Unseal struct {
	Queue string
	ID    int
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
	var problem string
	switch {
	case s.Replicas < 1 || s.Replicas > maxReplicas:
		problem = fmt.Sprintf("a queue has 1 to %d replicas", maxReplicas)
	case s.MaxAgeMillis < 0 || s.MaxAgeMillis > longestMaxAgeMillis:
		problem = "the greatest age must be positive, and at most 100 years"
	case s.MaxBytes < smallestMaxBytes:
		problem = "the size limit must be at least 64 KiB"
	case s.WhenFull != bsonproto.DropOldest && s.WhenFull != bsonproto.RefuseNew:
		problem = fmt.Sprintf("when full, a queue can %q or %q", bsonproto.DropOldest, bsonproto.RefuseNew)
	default:
		return s, nil
	}
	return s, invalid("%s", problem)
}

func (c SetStorage) apply(d *draft) error {
	q, err := durableQueue(d.last, c.Queue, "stores nothing: only one created with --durable has these settings")
	if err != nil {
		return err
	}
	storage, err := CompleteStorage(c.Storage, *q.Storage)
	isDefault := q.DefaultReplicas && c.Storage.Replicas == 0
	if err == nil && (storage != *q.Storage || isDefault != q.DefaultReplicas) {
		q = d.editQueue(c.Queue)
		q.Storage, q.DefaultReplicas = &storage, isDefault
	}
	return err
}

// createRaftGroup gives the newest Exchange of a durable queue its replicas, on its own host and on others.
func (d *draft) createRaftGroup(q *cluster.Queue, others []string) error {
	if q.Storage == nil {
		return nil
	}
	p := &q.Exchanges[len(q.Exchanges)-1]
	p.Group = fmt.Sprintf("%s-%d", q.ID, d.Revision)
	p.Founders = 1 + len(others)
	for _, host := range append([]string{p.Host}, others...) {
		if err := d.checkHost(host); err != nil {
			return err
		}
		p.Replicas = append(p.Replicas, cluster.Replica{Member: d.newMember(), Host: host, Founder: true, Voter: true})
	}
	return nil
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
	_, i, err := d.findExchange(c.Queue, c.ID)
	if err == nil {
		d.editQueue(c.Queue).Exchanges[i].Retiring = false
	}
	return err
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
	} else if d.Queues[q.Name] != nil {
		q.Name = fmt.Sprintf("%.110s-%s", q.Name, q.ID) // The backup has an earlier queue of the same name.
	}
	q.BeforeRestore, q.Revision = q.Revision, d.Revision
	for _, p := range placementPointers(&q) {
		restartPlacement(&q, p)
	}
	d.Queues[q.Name], d.changed = &q, true
	return nil
}
