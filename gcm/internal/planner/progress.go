package planner

import (
	"slices"

	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// Progress is how far a launch is from being in effect. The zero value means that it is in effect.
type Progress struct {
	// WaitingFor names the hosts that have yet to act.
	WaitingFor []string
	// Failed is set if a host could not start its part.
	Failed *state.Report
	// Superseded is set if another change has stopped or removed the queue meanwhile, and Stopped says which.
	Superseded, Stopped bool
}

// LaunchProgress returns the progress of a launch, given the queue as that change left it.
func (v View) LaunchProgress(launch state.Launch, launched *cluster.Queue) Progress {
	q := v.State.Queues[launched.Name]
	if removed := q == nil || q.ID != launched.ID; removed || !q.Running {
		return Progress{Superseded: true, Stopped: !removed}
	}
	isNew := func(p cluster.Placement) bool {
		if launch == state.LaunchExchange {
			return p.ID == launched.LastExchange
		}
		return p.ID <= launched.LastExchange
	}
	progress := Progress{WaitingFor: v.HostsBehind(q.Hosts(), q.Revision)}
	for _, p := range q.Placements() {
		if p.Started || !isNew(p) {
			continue
		}
		progress.WaitingFor = append(progress.WaitingFor, v.State.HostName(p.Host))
		if progress.Failed == nil {
			progress.Failed = v.failureOf(q, p)
		}
	}
	return progress
}

// HostsBehind names those of hosts that have not applied revision. A host without a session does not count, since
// it catches up when it is back.
func (v View) HostsBehind(hosts []string, revision int64) []string {
	var names []string
	for _, host := range hosts {
		if report, connected := v.Connected[host]; connected && report.Applied < revision {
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
