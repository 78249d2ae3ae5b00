package planner

import (
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file says what keeps a keyed queue's keys from moving, and how many of them that affects.

func (v View) healthOf(q *cluster.Queue, x cluster.Placement) (bsonproto.Health, string) {
	replicas := v.State.DescribeReplicas(x)
	for i, r := range x.Replicas {
		replicas[i] = v.describeReplica(x, r, replicas[i])
	}
	return v.exchangeHealth(q, x, replicas)
}

// checkReady says why an Exchange cannot take part in a move now. Such a move would hold up all others.
func (v View) checkReady(q *cluster.Queue, id int) error {
	x := q.Exchanges[slices.IndexFunc(q.Exchanges, func(x cluster.Placement) bool { return x.ID == id })]
	health, reason := v.healthOf(q, x)
	switch {
	case health != bsonproto.HealthOK && health != bsonproto.HealthDegraded && health != bsonproto.HealthFull:
	case !x.Started:
		health, reason = bsonproto.HealthUnavailable, "it is starting on "+v.State.HostName(x.Host)
	default:
		return nil
	}
	return bsonproto.Failf(bsonproto.ReasonUnavailable, "Exchange %d is %s: %s", id, health, reason)
}

// whyStuck returns what the target of the queue's move reports after its attempts have failed for a while, or "".
func (v View) whyStuck(q *cluster.Queue) string {
	for _, x := range q.Exchanges {
		for _, r := range x.Replicas {
			if why := v.Connected[r.Host].TroubleOf[r.Member].StuckMove; why != "" && x.ID == q.Keys.Move.Target {
				return why
			}
		}
	}
	return ""
}

func describeMove(move *bsonproto.KeyMove) string {
	return fmt.Sprintf("the move of %s of the keys from Exchange %d to Exchange %d",
		keyspace.Percent(keyspace.Share(move.KeyRange)), move.Source, move.Target)
}

// addKeyHealth adds to a running keyed queue's health what only its map shows.
func (v View) addKeyHealth(q *cluster.Queue, described *bsonproto.Queue) {
	isDown := func(id int) bool {
		return slices.ContainsFunc(described.Exchanges, func(x bsonproto.Exchange) bool { return x.ID == id && x.Health == bsonproto.HealthUnavailable })
	}
	worsen := func(health bsonproto.Health, reason string) {
		if described.Health != bsonproto.HealthOK {
			reason = described.Reason + "; " + reason
		}
		described.Reason = reason
		if slices.Index(severity, health) > slices.Index(severity, described.Health) {
			described.Health = health
		}
	}
	var affected float64
	for _, h := range q.Keys.Homes {
		if isDown(h.Exchange) {
			affected += keyspace.Share(h.KeyRange)
		}
	}
	ahead := v.homesAhead(q)
	if isMapBehind(*q.Keys, ahead) {
		worsen(bsonproto.HealthDegraded, "its key map is older than the Exchanges' logs, and is replaced once all of them have a leader")
	}
	if move := q.Keys.Move; move != nil {
		why := v.whyStuck(q)
		for _, id := range []int{move.Source, move.Target} {
			if isDown(id) {
				why = fmt.Sprintf("it waits for Exchange %d", id)
			}
		}
		health := bsonproto.HealthDegraded
		if _, hasHandedOver := ahead[move.Source]; why != "" && hasHandedOver && !isDown(move.Source) {
			health, affected = bsonproto.HealthUnavailable, affected+keyspace.Share(move.KeyRange)
		}
		if why != "" {
			worsen(health, fmt.Sprintf("%s is stuck: %s", describeMove(move), why))
		}
	}
	switch {
	case described.Health != bsonproto.HealthUnavailable:
	case affected > 0:
		described.Reason += fmt.Sprintf("; %s of the keys take no messages", keyspace.Percent(affected))
	default:
		described.Reason += "; all keys still take messages"
	}
}

// KeysPending says why the keys of an Exchange that was added or removed have not moved yet, or returns "" if they have.
func (v View) KeysPending(q *cluster.Queue, x cluster.Placement) string {
	keys, move := keyspace.RangeOf(*q.Keys, x.ID), q.Keys.Move
	isBeingEmptied := move != nil && move.Source == x.ID && move.KeyRange == keys
	switch {
	case q.IsSealed(x), !x.Retiring && !keys.IsEmpty() && !isBeingEmptied:
		return ""
	case !q.Running:
		return "the queue is stopped"
	case move == nil:
		return v.whyNoMove(q, x)
	}
	why := v.whyStuck(q)
	for _, id := range []int{move.Source, move.Target} {
		if err := v.checkReady(q, id); err != nil {
			why = err.Error()
		}
	}
	if why == "" {
		return describeMove(move) + " is under way"
	}
	return fmt.Sprintf("%s is stuck: %s", describeMove(move), why)
}

func (v View) whyNoMove(q *cluster.Queue, x cluster.Placement) string {
	needed := []int{x.ID}
	if x.Retiring {
		needed = append(needed, keyspace.Neighbours(*q.Keys, x.ID)...)
	}
	for _, h := range q.Keys.Homes { // A neighbour may in turn be waiting for one of these.
		needed = append(needed, h.Exchange)
	}
	for _, id := range needed {
		if err := v.checkReady(q, id); err != nil {
			return err.Error()
		}
	}
	return "the move has yet to begin"
}
