package planner

import (
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// episodeGap is how long a Monitor must have stopped asking in vain, before it counts as a new episode when it
// asks again. A Monitor withdraws and repeats its request while the need lasts.
const episodeGap = time.Minute

// BlockedHistory remembers the queues whose Monitors ask for an Exchange that cannot be added. A queue that
// is at its rules' maximum asks for none, and its Monitor reports that itself.
type BlockedHistory struct{ episodes map[string]*episode } // by queue ID

type episode struct {
	cause string
	// reported is set at the second sighting, since one alone may be of a host that is just reconnecting.
	reported bool
	// absentSince is when the request was first seen to be gone, or zero while it stands.
	absentSince time.Time
}

// Observe returns one event for each episode, and another if its cause changes. The time is a monotonic one.
func (h *BlockedHistory) Observe(v View, now time.Time) (events []bsonproto.Event) {
	if v.NoMajority { // Nothing can change then, which has an event of its own.
		return nil
	}
	before := h.episodes
	maps.DeleteFunc(before, func(_ string, e *episode) bool { return !e.absentSince.IsZero() && now.Sub(e.absentSince) > episodeGap })
	h.episodes = map[string]*episode{}
	for _, host := range slices.Sorted(maps.Keys(v.Connected)) {
		for _, request := range v.Connected[host].ScaleRequests {
			q := v.State.Queues.Get(request.Queue)
			if q == nil || q.Revision != request.Revision || request.Retire != 0 || request.Move != nil {
				continue
			}
			err := v.checkGrant(q, request)
			if err == nil {
				continue
			}
			last := before[q.ID]
			next := &episode{cause: err.Error(), reported: last != nil && last.cause == err.Error()}
			if next.reported && !last.reported {
				events = append(events, cluster.ScaleBlocked(v.Now, q.Name, request.Reason, next.cause))
			}
			h.episodes[q.ID] = next
		}
	}
	for id, e := range before {
		if h.episodes[id] != nil {
			continue
		}
		if e.absentSince.IsZero() {
			e.absentSince = now
		}
		h.episodes[id] = e
	}
	return events
}

// checkGrant says why a request cannot be granted, or returns nil.
func (v View) checkGrant(q *cluster.Queue, request cluster.ScaleRequest) error {
	change, err := v.grant(q, request)
	if err == nil {
		_, err = state.Apply(v.State, change)
	}
	return err
}
