package cluster

import "maps"

// Update takes a host from one State to a later one, without repeating the unchanged queues.
type Update struct {
	// Next is the later State, with only the changed queues.
	Next State
	// Removed names the queues that the later State lacks.
	Removed []string
	// Pulse marks an Update that holds nothing, and only shows that the GCM is alive.
	Pulse bool
	// Unsure says that the GCM is out of touch with a majority, and so may have missed changes.
	Unsure bool `bson:",omitempty"`
}

// Diff returns the Update from old to next. An empty old State stands for a host that knows nothing.
func Diff(old, next *State) Update {
	u := Update{Next: *next}
	u.Next.Queues, u.Next.Events = map[string]*Queue{}, nil
	for name, q := range next.Queues {
		if old.Queues[name] != q {
			u.Next.Queues[name] = q
		}
	}
	for name := range old.Queues {
		if next.Queues[name] == nil {
			u.Removed = append(u.Removed, name)
		}
	}
	return u
}

// Apply returns the State that u leads to from old.
func (u Update) Apply(old *State) *State {
	next := u.Next
	next.Queues = make(map[string]*Queue, len(old.Queues)+len(u.Next.Queues))
	maps.Copy(next.Queues, old.Queues)
	maps.Copy(next.Queues, u.Next.Queues)
	for _, name := range u.Removed {
		delete(next.Queues, name)
	}
	return &next
}
