package cluster

import "slices"

// Hosts returns the IDs of the hosts that have a part or a replica of q, some more than once.
func (q *Queue) Hosts() []string {
	var hosts []string
	for _, p := range q.Placements() {
		hosts = append(hosts, p.Host)
		for _, r := range p.Replicas {
			hosts = append(hosts, r.Host)
		}
	}
	return hosts
}

// QueueWithID returns that queue, or nil.
func (s *State) QueueWithID(id string) *Queue {
	for _, q := range s.Queues {
		if q.ID == id {
			return q
		}
	}
	return nil
}

// Lacks reports whether s was restored from a backup that is older than saved, which a host has kept.
func (s *State) Lacks(saved *Queue) bool {
	if saved.Revision >= s.Restored || slices.ContainsFunc(s.Tombstones, func(t Tombstone) bool { return t.Queue == saved.ID && t.Member == 0 }) {
		return false
	}
	q := s.QueueWithID(saved.ID)
	if q == nil {
		return true
	}
	if q.Revision < s.Restored {
		return q.Revision < saved.Revision
	}
	return q.BeforeRestore < saved.Revision
}
