package planner

import (
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// recordScaling removes the Exchanges that have retired, and grants the Monitors' scale requests.
func (p *plan) recordScaling() {
	for _, host := range slices.Sorted(maps.Keys(p.Connected)) {
		for _, run := range p.Connected[host].Retired {
			p.add(state.Change{Drop: &state.Drop{Run: run}})
		}
		for _, request := range p.Connected[host].ScaleRequests {
			q := p.State.Queues[request.Queue]
			if q == nil || q.Revision != request.Revision {
				continue
			}
			if change, err := p.grant(q, request); err == nil { // After a failure, the Monitor keeps asking.
				change.Guard = guard(q)
				p.add(change)
			}
		}
	}
}

func (v View) grant(q *cluster.Queue, request cluster.ScaleRequest) (state.Change, error) {
	if request.Retire != 0 {
		return v.ScaleIn(q.Name, request.Retire, request.Reason), nil
	}
	if unseal, can := v.Unseal(q, request.Reason); can {
		return unseal, nil
	}
	return v.ScaleOut(q, "", request.Reason)
}

// Unseal returns the change that scales out by unsealing an Exchange, if there is one.
func (v View) Unseal(q *cluster.Queue, reason string) (state.Change, bool) {
	for _, part := range q.Exchanges {
		if part.Durable() && part.Retiring && part.Started && !v.replicasNeedHealing(q, part) {
			return state.Change{
				Unseal: &state.Unseal{Queue: q.Name, ID: part.ID},
				Event:  v.Event(bsonproto.EventScaleOut, q.Name, "unsealed Exchange %d: %s", part.ID, reason),
			}, true
		}
	}
	return state.Change{}, false
}

// ScaleOut returns the change that adds an Exchange on the wanted host, or for "" on the least loaded one.
func (v View) ScaleOut(q *cluster.Queue, wanted, reason string) (state.Change, error) {
	host, err := v.Place(wanted, q.Exchanges)
	if err != nil {
		return state.Change{}, err
	}
	add := &state.AddExchange{Queue: q.Name, Host: host}
	if q.Storage != nil {
		if err := v.CheckReplicas(min(q.Storage.Replicas, len(v.State.Hosts))); err != nil {
			return state.Change{}, err
		}
		add.Others = v.PlaceReplicas(host, q.Storage.Replicas, q.Exchanges)
	}
	return state.Change{
		AddExchange: add,
		Event:       v.Event(bsonproto.EventScaleOut, q.Name, "added Exchange %d on %s: %s", q.LastExchange+1, v.State.HostName(host), reason),
	}, nil
}

// ScaleIn returns the change that retires an Exchange.
func (v View) ScaleIn(queue string, id int, reason string) state.Change {
	verb := "retired"
	if q := v.State.Queues[queue]; q != nil && q.Storage != nil {
		verb = "sealed"
	}
	return state.Change{
		Retire: &state.Retire{Queue: queue, ID: id},
		Event:  v.Event(bsonproto.EventScaleIn, queue, "%s Exchange %d: %s", verb, id, reason),
	}
}
