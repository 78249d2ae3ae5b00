package replica

import "slices"

const (
	// A member is behind when it has been silent for behindTicks, or takes longer than that to store what is committed.
	behindTicks = 20
	// A member has recovered when it takes at most recoveredTicks. That is lower, so that its status does not flap.
	recoveredTicks = behindTicks / 2
)

// lag measures how long one member takes to store what its leader has committed.
type lag struct {
	// target is the commit index as it was at the tick since. Both move on when the member has stored that entry.
	target uint64
	since  int
	behind bool
}

// after returns the lag at the tick now. A silent member reaches no target, even in an idle Raft group.
func (l lag) after(p progress, committed uint64, now int) lag {
	took := now - l.since
	if p.live && p.match >= l.target {
		return lag{target: committed, since: now, behind: l.behind && took > recoveredTicks}
	}
	l.behind = l.behind || took > behindTicks
	return l
}

// measureLags updates the list of the members that are behind. It is called at each of a leader's ticks.
func (n *node) measureLags() {
	leader := &n.leader
	lags := make(map[uint64]lag, len(n.members))
	leader.behind = nil
	for id, p := range n.groupView().progress {
		l, known := leader.lags[id]
		if !known {
			l = lag{target: n.raftApplied, since: n.ticks}
		}
		lags[id] = l.after(p, n.raftApplied, n.ticks)
		if lags[id].behind {
			leader.behind = append(leader.behind, id)
		}
	}
	slices.Sort(leader.behind)
	leader.lags = lags
}
