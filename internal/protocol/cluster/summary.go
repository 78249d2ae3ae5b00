package cluster

import (
	"slices"
	"strings"

	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// Summary sums up a set of queues.
type Summary struct {
	Queues int
	// Size is the queues' part of [State.Size].
	Size int
	// Unsettled counts the queues that may need a change although all their hosts take work. As a rule there are none.
	Unsettled int
	// Keyed counts the keyed queues, Growing those with DefaultReplicas, and WithBlocks those with plain ports.
	Keyed, Growing, WithBlocks int
	// Hosts has an entry for each host with a part or a replica of a queue, running or not.
	Hosts []HostParts
}

// HostParts counts what a host runs. Stopped queues take no room.
type HostParts struct {
	ID                            string
	Monitors, Exchanges, Replicas int
	// Leaving counts those of the replicas that are to be removed.
	Leaving int
}

// On returns what a host runs, and whether it has a part or a replica at all.
func (s *Summary) On(host string) (parts HostParts, isPlaced bool) {
	if i := slices.IndexFunc(s.Hosts, func(h HostParts) bool { return h.ID == host }); i >= 0 {
		return s.Hosts[i], true
	}
	return HostParts{}, false
}

// PlacedOn matches the queues that have a part or a replica on a host, for [Queues.Where].
func PlacedOn(host string) func(*Summary) bool {
	return func(s *Summary) bool {
		_, isPlaced := s.On(host)
		return isPlaced
	}
}

// HasBlocks matches the queues that have had plain ports, for [Queues.Where].
func HasBlocks(s *Summary) bool { return s.WithBlocks > 0 }

func (s *Summary) add(other *Summary) {
	s.Queues += other.Queues
	s.Size += other.Size
	s.Unsettled += other.Unsettled
	s.Keyed += other.Keyed
	s.Growing += other.Growing
	s.WithBlocks += other.WithBlocks
	for _, parts := range other.Hosts {
		s.addParts(parts)
	}
}

// addParts keeps the hosts sorted.
func (s *Summary) addParts(parts HostParts) {
	i, found := slices.BinarySearchFunc(s.Hosts, parts.ID, func(h HostParts, id string) int { return strings.Compare(h.ID, id) })
	if !found {
		s.Hosts = slices.Insert(s.Hosts, i, parts)
		return
	}
	h := &s.Hosts[i]
	h.Monitors += parts.Monitors
	h.Exchanges += parts.Exchanges
	h.Replicas += parts.Replicas
	h.Leaving += parts.Leaving
}

func (s *Summary) addQueue(q *Queue) *Summary {
	s.add(&Summary{
		Queues: 1, Size: q.size(), Unsettled: oneIf(!q.isSettled()),
		Keyed: oneIf(q.Keyed != nil), Growing: oneIf(q.DefaultReplicas), WithBlocks: oneIf(len(q.Blocks) > 0),
	})
	runs := oneIf(q.Running)
	s.addParts(HostParts{ID: q.Monitor.Host, Monitors: runs})
	for _, p := range q.Exchanges {
		s.addParts(HostParts{ID: p.Host, Exchanges: runs})
		for _, r := range p.Replicas {
			s.addParts(HostParts{ID: r.Host, Replicas: runs, Leaving: oneIf(q.Running && r.Leaving)})
		}
	}
	return s
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// isSettled reports whether q is all that it should be: no part starts or retires, each has its replicas, and no keys
// are to move.
func (q *Queue) isSettled() bool {
	isUnsound := func(r Replica) bool { return !r.Created || !r.Voter || r.Leaving || r.Fault != "" }
	for _, p := range q.Exchanges {
		switch {
		case q.Running && !p.Started, p.Retiring, p.Salvaging:
			return false
		case p.Replaces != 0 && slices.ContainsFunc(q.Exchanges, func(old Placement) bool { return old.ID == p.Replaces }):
			return false
		case q.Storage != nil && len(p.Replicas) != q.Storage.Replicas, slices.ContainsFunc(p.Replicas, isUnsound):
			return false
		case q.Keys != nil && (q.Keys.Move != nil || !keyspace.Involves(*q.Keys, p.ID)):
			return false
		}
	}
	return q.Monitor.Started || !q.Running
}
