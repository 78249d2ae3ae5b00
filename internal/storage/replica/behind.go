package replica

import "slices"

const (
	// behindTicks is how long a member may be silent, or take to store what is committed.
	behindTicks = 20
	// recoveredTicks is lower, so that a member that lags by about behindTicks does not flap.
	recoveredTicks = behindTicks / 2
)

// lag follows how long one member takes to store what its leader has committed.
type lag struct {
	// target is what was committed at the tick since. It moves on when the member has stored it.
	target uint64
	since  int
	behind bool
}

// after returns the lag at the tick now. A silent member reaches no target, even in an idle group.
func (l lag) after(p progress, committed uint64, now int) lag {
	took := now - l.since
	if p.live && p.match >= l.target {
		return lag{target: committed, since: now, behind: l.behind && took > recoveredTicks}
	}
	l.behind = l.behind || took > behindTicks
	return l
}

// measureLags is called at each of a leader's ticks.
func (n *node) measureLags() {
	r := &n.reign
	lags := make(map[uint64]lag, len(n.members))
	r.behind = nil
	for id, p := range n.view().progress {
		l, known := r.lags[id]
		if !known {
			l = lag{target: n.position, since: n.now}
		}
		lags[id] = l.after(p, n.position, n.now)
		if lags[id].behind {
			r.behind = append(r.behind, id)
		}
	}
	slices.Sort(r.behind)
	r.lags = lags
}
