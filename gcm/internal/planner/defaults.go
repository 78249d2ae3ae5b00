package planner

import (
	"cmp"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
)

// defaultReplicas is how many replicas a queue has by default, once the cluster has as many hosts.
const defaultReplicas = 3

// PlanStorage fills in the storage settings and the replicas' hosts of a new durable queue, whose Host is already set.
func (v View) PlanStorage(create *state.CreateQueue, given bsonproto.Storage) error {
	defaults := bsonproto.Storage{Replicas: defaultReplicas}
	if len(v.State.Hosts) < defaultReplicas {
		defaults.Replicas = 1
		create.DefaultReplicas = given.Replicas == 0 && v.State.Level > level.First
	}
	replicas := cmp.Or(given.Replicas, defaults.Replicas)
	create.Others = v.PlaceReplicas(create.Host, replicas, nil)
	defaults.MaxBytes = v.defaultMaxBytes(append([]string{create.Host}, create.Others...))
	storage, err := state.CompleteStorage(given, defaults)
	create.Storage = &storage
	return cmp.Or(err, v.CheckReplicas(replicas))
}

// defaultMaxBytes leaves half of the smallest disk to other queues, and to segments that await deletion.
func (v View) defaultMaxBytes(hosts []string) int64 {
	const mebibyte = 1 << 20
	most := int64(10 << 30)
	for _, id := range hosts {
		if capacity := v.Connected[id].Register.Capacity; capacity > 0 {
			most = min(most, max(capacity/2/mebibyte, 1)*mebibyte)
		}
	}
	return most
}

// CheckReplicas says why an Exchange cannot have this many replicas now. Hosts for a majority are enough, since
// the other replicas are added when their hosts are back.
func (v View) CheckReplicas(replicas int) error {
	var absent []string
	for id, h := range v.State.Hosts {
		if !v.CanTakeWork(id) {
			absent = append(absent, h.Name)
		}
	}
	known := len(v.State.Hosts)
	switch present := known - len(absent); {
	case replicas > known:
		return bsonproto.Failf(bsonproto.ReasonConflict, "%d replicas need as many hosts, and the cluster has %d", replicas, known)
	case 2*present <= replicas:
		return bsonproto.Failf(bsonproto.ReasonUnavailable,
			"%d replicas need at least %d hosts, and these take no work: %s; start, resume or remove them, or ask for fewer replicas",
			replicas, replicas/2+1, joinNames(absent))
	}
	return nil
}

// growReplicas gives the default number of replicas to the queues that were created in a smaller cluster.
func (p *plan) growReplicas() {
	if len(p.UsableHosts()) < defaultReplicas {
		return
	}
	for _, name := range p.queuesWhere(func(q *cluster.Queue) bool { return q.DefaultReplicas }) {
		p.add(state.Change{
			Guard:      guard(p.State.Queues[name]),
			SetStorage: &state.SetStorage{Queue: name, Storage: bsonproto.Storage{Replicas: defaultReplicas}},
			Event:      p.Event(bsonproto.EventReplica, name, "the queue is to have %d replicas: the cluster has the hosts for its default", defaultReplicas),
		})
	}
}
