package cluster

import (
	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/transport/address"
)

// Describe returns q as clients see it.
func (s *State) Describe(q *Queue) bsonproto.Queue {
	described := bsonproto.Queue{
		Name:       q.Name,
		ID:         q.ID,
		Revision:   q.Revision,
		Running:    q.Running,
		PlainPorts: !q.NoPlainPorts,
		Host:       s.HostName(q.Monitor.Host),
		Monitor:    s.PlainAddress(q.Monitor, KPIPort),
		Exchanges:  make([]bsonproto.Exchange, 0, len(q.Exchanges)),
		LastEpoch:  q.LastEpoch,
		Rules:      q.Rules,
		Storage:    q.Storage,
		Keyed:      q.Keyed,
		Keys:       q.Keys,
		Groups:     q.Groups,
		Ends:       q.Ends,
		GoneFronts: q.GoneFronts,

		DefaultReplicas: q.DefaultReplicas,
		Subscribers:     q.Subscribers,
	}
	for _, p := range q.Exchanges {
		described.Exchanges = append(described.Exchanges, bsonproto.Exchange{
			ID:       p.ID,
			Epoch:    p.Epoch,
			Host:     s.HostName(p.Host),
			State:    exchangeState(q, p),
			Front:    s.PlainAddress(p, FrontPort),
			Back:     s.PlainAddress(p, BackPort),
			Replicas: s.DescribeReplicas(p),
		})
	}
	return described
}

// DescribeReplicas returns the replicas of p as clients see them.
func (s *State) DescribeReplicas(p Placement) []bsonproto.Replica {
	var all []bsonproto.Replica
	for _, r := range p.Replicas {
		state := bsonproto.ReplicaJoining
		switch {
		case r.Fault != "":
			state = bsonproto.ReplicaDamaged
		case r.Leaving:
			state = bsonproto.ReplicaLeaving
		case r.Voter:
			state = bsonproto.ReplicaVoting
		}
		all = append(all, bsonproto.Replica{Host: s.HostName(r.Host), State: state, Fault: r.Fault})
	}
	return all
}

func exchangeState(q *Queue, p Placement) bsonproto.ExchangeState {
	switch {
	case !q.Running:
		return bsonproto.ExchangeStopped
	case q.IsSealed(p):
		return bsonproto.ExchangeSealed
	case p.Retiring:
		return bsonproto.ExchangeRetiring
	case !p.Started:
		return bsonproto.ExchangeStarting
	default:
		return bsonproto.ExchangeRunning
	}
}

// PlainAddress returns "ip:port" for one port of a placement's block, or "" if it has none.
func (s *State) PlainAddress(p Placement, port int) string {
	if p.Ports == 0 {
		return ""
	}
	return address.Join(address.Machine(s.HostName(p.Host)), p.Ports+port)
}
