package planner

import (
	"slices"

	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// Progress is how far a stored change is from being in effect. The zero value means that it is.
type Progress struct {
	// WaitingFor names the hosts that have yet to act.
	WaitingFor string
	// Failed is set if a host could not start its part.
	Failed *state.Report
	// Overtaken is set if the queue has been stopped or removed since.
	Overtaken bool
}

// Settled reports whether waiting longer is of no use.
func (p Progress) Settled() bool { return p.WaitingFor == "" || p.Failed != nil }

// Launching returns the progress of a launch, given the queue as that change left it.
func (v View) Launching(launch state.Launch, launched *cluster.Queue) Progress {
	q := v.State.Queues[launched.Name]
	if q == nil || q.ID != launched.ID || !q.Running {
		return Progress{Overtaken: true}
	}
	isNew := func(p cluster.Placement) bool {
		if launch == state.LaunchExchange {
			return p.ID == launched.LastExchange
		}
		return p.ID <= launched.LastExchange
	}
	var progress Progress
	behind := v.behind(q, q.Revision)
	for _, p := range q.Placements() {
		if p.Started || !isNew(p) {
			continue
		}
		behind = append(behind, v.State.HostName(p.Host))
		if progress.Failed == nil {
			progress.Failed = v.failureOf(q, p)
		}
	}
	progress.WaitingFor = list(behind)
	return progress
}

// Ending returns the progress of the change, at revision, that stopped or removed q. A host without
// a session does not count: it catches up when it is back.
func (v View) Ending(q *cluster.Queue, revision int64) Progress {
	return Progress{WaitingFor: list(v.behind(q, revision))}
}

// Spreading returns the progress of a change, at revision, that concerns every host with a session.
func (v View) Spreading(revision int64) Progress {
	var names []string
	for host, seen := range v.Connected {
		if seen.Applied < revision && v.State.Hosts[host] != nil {
			names = append(names, v.State.HostName(host))
		}
	}
	return Progress{WaitingFor: list(names)}
}

func (v View) behind(q *cluster.Queue, revision int64) []string {
	var names []string
	for _, host := range q.Hosts() {
		if seen, connected := v.Connected[host]; connected && seen.Applied < revision {
			names = append(names, v.State.HostName(host))
		}
	}
	return names
}

func (v View) failureOf(q *cluster.Queue, p cluster.Placement) *state.Report {
	starts := v.Connected[p.Host].Starts
	i := slices.IndexFunc(starts, func(s cluster.Start) bool {
		return s.Error != "" && s.Queue == q.Name && s.QueueID == q.ID && s.ID == p.ID && s.Epoch == p.Epoch
	})
	if i < 0 {
		return nil
	}
	return &state.Report{Host: p.Host, Start: starts[i]}
}
