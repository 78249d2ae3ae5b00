package replica

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	// A member counts as live if a message has come from it within liveTicks.
	liveTicks = 2*heartbeatTicks + 1
	// A transfer of the lead pauses the publishers. So a leader starts none in its first minLeadTicks, when
	// members that prefer different leaders would pass the lead around, nor within retryTicks of one that failed.
	minLeadTicks = 3
	retryTicks   = 50
	// maxTransfers bounds the transfers that a host's leaders make at once, unless they are stopping. Each is an election
	// with several fsyncs, and hundreds at once outlast their timeout, which causes further elections.
	maxTransfers = 8
)

// leaderState is what a member keeps during one term as leader. It is zero in a follower.
type leaderState struct {
	term       uint64
	leadership Leadership // the ID of the current leadership, or 0
	// minNoOpIndex is the lowest index at which a no-op entry may start a leadership.
	minNoOpIndex uint64
	// recentCommit is the applied index as of the last tick. Under load no follower has the very last entry, so
	// holding this one counts as having caught up.
	recentCommit     uint64
	lastRead         uint64 // the number of the last read that raft was asked to confirm
	pendingConf      bool   // set while a membership change is proposed and not yet applied
	transfer         *leadTransfer
	noTransferBefore int // a tick
	lags             map[uint64]lag
	behind           []uint64 // the members that lag; replaced, never changed
}

// leadTransfer is a transfer of the lead. It first lets the proposals of the ended leadership commit, and then
// asks raft to transfer.
type leadTransfer struct {
	to        uint64 // 0 if a leader stops without a successor
	deadline  int    // a tick
	last      uint64 // the last entry to wait for; 0 until all are in the commit log
	requested bool
}

// updateLeaderState notices that raft has won or lost the lead.
func (n *node) updateLeaderState() {
	var term uint64
	if status := n.raft.BasicStatus(); status.RaftState == raft.StateLeader {
		term = status.GetTerm()
	}
	if term != n.leader.term {
		n.endLeadership()
		n.leader = leaderState{term: term, noTransferBefore: n.ticks + minLeadTicks}
	}
}

// startLeadership is called when the no-op entry e is applied. If this leader appended it, all earlier entries
// have been applied, so the member can take proposals.
func (n *node) startLeadership(e commitlog.Entry) {
	l := &n.leader
	if l.leadership != 0 || e.Term != l.term || e.Index < l.minNoOpIndex || l.transfer != nil || n.stopping {
		return
	}
	n.publishStatus() // Whoever sees the leadership must also see who leads.
	l.leadership, l.recentCommit, l.pendingConf = Leadership(e.Index), e.Index, false
	n.replica.setLeadership(l.leadership)
	n.config.StateMachine.Lead(l.leadership)
	n.replica.notifyChange()
}

// endLeadership stops taking proposals, and returns the queued ones that raft has not been given.
func (n *node) endLeadership() []Proposal {
	if n.leader.leadership == 0 {
		return nil
	}
	n.leader.leadership = 0
	left := n.replica.setLeadership(0)
	n.config.StateMachine.Lead(0)
	n.replica.notifyChange()
	return left
}

// renewLeadership ends the leadership, and proposes a no-op entry, which starts the next when it is applied.
func (n *node) renewLeadership() {
	n.endLeadership()
	n.leader.minNoOpIndex = n.log.Last().Index + 1
	if err := n.raft.Propose(nil); err != nil {
		n.config.Logger.Debug("the lead was lost before a leadership could start", "cause", err)
	}
}

// reconfigure moves a leader's Raft group one step toward the desired members and the preferred leader. It acts at
// a tick, or when either of those has been set.
func (n *node) reconfigure(ticked, desiredChanged bool) error {
	l := &n.leader
	if l.transfer != nil {
		n.continueTransfer()
		return nil
	}
	n.endTransferTurn()
	// A Raft group of one gets no ticks, so it is looked at every time, which costs little.
	if l.leadership == 0 || l.pendingConf || !ticked && !desiredChanged && len(n.members) > 1 {
		return nil
	}
	change, successor := n.groupView().plan(n.desired, n.preferred)
	if ticked {
		l.recentCommit = n.raftApplied
	}
	switch {
	case change != nil:
		l.pendingConf = true
		return n.raft.ProposeConfChange(change.confChange())
	case successor != 0 && n.ticks >= l.noTransferBefore && n.takeTransferTurn():
		n.startTransfer(successor)
	}
	return nil
}

func (n *node) groupView() groupView {
	v := groupView{self: n.config.Member, revision: n.revision, members: n.members, progress: make(map[uint64]progress)}
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		c, known := n.contacts[id]
		live := id == v.self || known && n.ticks-c.tick <= liveTicks
		v.progress[id] = progress{live: live, caughtUp: live && p.Match >= n.leader.recentCommit, match: p.Match}
	})
	return v
}

// takeTransferTurn reports whether a transfer may start now. Otherwise the leader asks again at its next tick.
func (n *node) takeTransferTurn() bool {
	select {
	case n.config.Transport.transferTurns <- struct{}{}:
		n.hasTransferTurn = true
	default:
	}
	return n.hasTransferTurn
}

func (n *node) endTransferTurn() {
	if n.hasTransferTurn {
		<-n.config.Transport.transferTurns
		n.hasTransferTurn = false
	}
}

func (n *node) startTransfer(to uint64) {
	n.leader.transfer = &leadTransfer{to: to, deadline: n.ticks + electionTicks}
	if n.leader.leadership != 0 {
		n.config.StateMachine.Handover()
	}
	if err := n.stepProposals(n.endLeadership()); err != nil {
		n.config.Logger.Debug("a leadership's last proposals were dropped", "cause", err)
	}
	n.replica.wake.Notify() // An idle member goes on without waiting for a tick.
}

func (n *node) continueTransfer() {
	t := n.leader.transfer
	if t.last == 0 {
		t.last = n.log.Last().Index
	}
	switch {
	case t.to == 0:
	case !t.requested && n.raftApplied >= t.last:
		t.requested = true
		n.raft.TransferLeader(t.to)
	case t.requested && n.raft.BasicStatus().LeadTransferee == raft.None, !t.requested && n.ticks > t.deadline:
		n.config.Logger.Warn("another replica did not take over the lead", "host", n.address(t.to))
		n.leader.transfer, n.leader.noTransferBefore = nil, n.ticks+retryTicks
		n.renewLeadership()
	}
}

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
