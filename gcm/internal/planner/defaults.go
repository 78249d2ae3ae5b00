package planner

import (
	"cmp"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/level"
)

// usualReplicas is what a queue has by default, once the cluster has as many hosts.
const usualReplicas = 3

// PlanStorage completes the change that creates a durable queue, whose first host is chosen.
func (v View) PlanStorage(create *state.CreateQueue, given bsonproto.Storage) error {
	usual := bsonproto.Storage{Replicas: usualReplicas}
	if len(v.State.Hosts) < usualReplicas {
		usual.Replicas = 1
		create.DefaultReplicas = given.Replicas == 0 && v.State.Level > level.First
	}
	replicas := cmp.Or(given.Replicas, usual.Replicas)
	create.Others = v.PlaceReplicas(create.Host, replicas, nil)
	usual.MaxBytes = v.defaultMaxBytes(append([]string{create.Host}, create.Others...))
	storage, err := state.CompleteStorage(given, usual)
	create.Storage = &storage
	return cmp.Or(err, v.CheckReplicas(replicas))
}

// defaultMaxBytes leaves half of the smallest disk to other queues, and to the segments that are going.
func (v View) defaultMaxBytes(hosts []string) int64 {
	const mebibyte = 1 << 20
	most := int64(10 << 30)
	for _, id := range hosts {
		if capacity := v.Connected[id].Capacity; capacity > 0 {
			most = min(most, max(capacity/2/mebibyte, 1)*mebibyte)
		}
	}
	return most
}

// CheckReplicas says why no Exchange can have so many replicas now. A majority of them will do for a
// start, and the others are added when their hosts are back.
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
			replicas, replicas/2+1, list(absent))
	}
	return nil
}

// growReplicas gives the usual replicas to the queues that were created in a smaller cluster.
func (p *plan) growReplicas() {
	if p.workers() < usualReplicas {
		return
	}
	var names []string
	for name, q := range p.State.Queues {
		if q.DefaultReplicas {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		p.add(state.Change{
			Guard:      guard(p.State.Queues[name]),
			SetStorage: &state.SetStorage{Queue: name, Storage: bsonproto.Storage{Replicas: usualReplicas}},
			Event:      p.Event(bsonproto.EventReplica, name, "the queue is to have %d replicas: the cluster has the hosts for its default", usualReplicas),
		})
	}
}
