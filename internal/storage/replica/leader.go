package replica

import (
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
)

// leaderState is what a member keeps during one term as leader. It is zero in a follower.
type leaderState struct {
	term       uint64
	leadership Leadership
	// minNoOpIndex is the lowest index at which a no-op entry may start a leadership.
	minNoOpIndex uint64
	// A member has caught up when it holds the entries up to recentCommit. Under load, none holds them all.
	recentCommit     uint64
	pendingConf      bool // set while a membership change is proposed and not yet applied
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
		proposal, err := change.encode()
		if err != nil {
			return err
		}
		l.pendingConf = true
		return n.raft.ProposeConfChange(proposal)
	case successor != 0 && n.ticks >= l.noTransferBefore:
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

func (n *node) startTransfer(to uint64) {
	n.leader.transfer = &leadTransfer{to: to, deadline: n.ticks + electionTicks}
	if err := n.propose(n.endLeadership()); err != nil {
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

// isTransferDone reports whether a member that is stopping has no transfer to wait for.
func (n *node) isTransferDone() bool {
	t := n.leader.transfer
	return t == nil || t.to == 0
}
