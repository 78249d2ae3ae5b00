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
			q := p.State.Queues.Get(request.Queue)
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
	if q.Keyed != nil {
		if err := v.checkKeyedRequest(q, request); err != nil {
			return state.Change{}, err
		}
	}
	purpose := cluster.Purpose{Reason: request.Reason, Partner: request.Partner}
	switch {
	case q.Keyed != nil && request.Move != nil:
		return v.beginMove(q, *request.Move, request.Reason), nil
	case request.Retire != 0:
		return v.ScaleIn(q, request.Retire, purpose), nil
	}
	return v.Grow(q, "", purpose)
}

// Grow returns the change that gives a queue one more Exchange on the wanted host, or for "" on any. It unseals one
// if it can.
func (v View) Grow(q *cluster.Queue, wanted string, purpose cluster.Purpose) (state.Change, error) {
	unseal := v.chooseUnseal(q, wanted)
	if unseal == nil {
		return v.scaleOut(q, wanted, purpose)
	}
	unseal.Purpose = keptPurpose(q, purpose)
	return state.Change{Unseal: unseal, Event: v.Event(bsonproto.EventScaleOut, q.Name, "unsealed Exchange %d: %s", unseal.ID, purpose.Reason)}, nil
}

func (v View) chooseUnseal(q *cluster.Queue, wanted string) *state.Unseal {
	if q.Keyed != nil {
		return v.unsealKeyed(q, wanted)
	}
	for _, part := range q.Exchanges {
		if wanted == "" && part.Durable() && part.Retiring && part.Started && !v.replicasNeedHealing(q, part) {
			return &state.Unseal{Queue: q.Name, ID: part.ID}
		}
	}
	return nil
}

// keptPurpose returns what the State must keep of a purpose. Only a keyed queue has a move to make later.
func keptPurpose(q *cluster.Queue, purpose cluster.Purpose) *cluster.Purpose {
	if q.Keyed == nil {
		return nil
	}
	return &purpose
}

func (v View) scaleOut(q *cluster.Queue, wanted string, purpose cluster.Purpose) (state.Change, error) {
	host, err := v.Place(wanted, q.Exchanges)
	if err != nil {
		return state.Change{}, err
	}
	add := &state.AddExchange{Queue: q.Name, Host: host, Purpose: keptPurpose(q, purpose)}
	if q.Storage != nil {
		if err := v.CheckReplicas(min(q.Storage.Replicas, len(v.State.Hosts))); err != nil {
			return state.Change{}, err
		}
		add.Others = v.PlaceReplicas(host, q.Storage.Replicas, q.Exchanges)
	}
	return state.Change{
		AddExchange: add,
		Event:       v.Event(bsonproto.EventScaleOut, q.Name, "added Exchange %d on %s: %s", q.LastExchange+1, v.State.HostName(host), purpose.Reason),
	}, nil
}

// ScaleIn returns the change that retires an Exchange.
func (v View) ScaleIn(q *cluster.Queue, id int, purpose cluster.Purpose) state.Change {
	verb := "retired"
	switch {
	case q.Keyed != nil:
		verb = "removing"
	case q.Storage != nil:
		verb = "sealed"
	}
	return state.Change{
		Retire: &state.Retire{Queue: q.Name, ID: id, Purpose: keptPurpose(q, purpose)},
		Event:  v.Event(bsonproto.EventScaleIn, q.Name, "%s Exchange %d: %s", verb, id, purpose.Reason),
	}
}
