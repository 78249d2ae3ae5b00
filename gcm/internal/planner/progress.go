package planner

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"

	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// Progress is how far a launch is from being in effect. The zero value means that it is in effect.
type Progress struct {
	// WaitingFor names the hosts that have yet to act.
	WaitingFor []string
	// Failed is set if a host could not start its part.
	Failed *state.Report
}

// LaunchProgress returns the progress of a launch, given the queue as that change left it. It fails if another
// change has superseded the launch.
func (v View) LaunchProgress(launch state.Launch, launched *cluster.Queue) (Progress, error) {
	q := v.State.Queues.Get(launched.Name)
	superseded := bsonproto.Failf(bsonproto.ReasonConflict, "another request stopped or removed the queue %s meanwhile", launched.Name)
	switch {
	case q == nil || q.ID != launched.ID:
		return Progress{}, superseded
	case !q.Running:
		return Progress{}, superseded.WithCode(bsonproto.CodeQueueStopped)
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
	return progress, nil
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
