package replica

import (
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	// liveTicks is how lately a member must have been heard from to count as live.
	liveTicks = 2*heartbeatTicks + 1
	// A handover pauses the publishers. So none is tried in a reign's first ticks, in which members
	// that disagree on whom they prefer would pass the lead around, nor soon after one has failed.
	settleTicks = 3
	retryTicks  = 50
)

// reign is one term as leader, and zero in a follower. It has a new lease after each failed handover.
type reign struct {
	term  uint64
	lease Lease
	// barrier is the lowest index whose barrier may start a lease.
	barrier uint64
	// recentCommit is what a member must hold to have caught up: under load none holds everything.
	recentCommit uint64
	changing     bool // a membership change is proposed and not yet applied
	handover     *handover
	calmUntil    int
	lags         map[uint64]lag
	behind       []uint64 // replaced, never changed
}

// handover first lets the ended lease's proposals commit, and then asks raft to transfer.
type handover struct {
	to       uint64 // 0 if a leader stops without a successor
	deadline int
	last     uint64 // the last entry to wait for; 0 until all are in the log
	asked    bool
}

// checkReign notices that raft has won or lost the lead.
func (n *node) checkReign() {
	var term uint64
	if status := n.raft.BasicStatus(); status.RaftState == raft.StateLeader {
		term = status.GetTerm()
	}
	if term != n.reign.term {
		n.endLease()
		n.reign = reign{term: term, calmUntil: n.now + settleTicks}
	}
}

func (n *node) passBarrier(e commitlog.Entry) {
	r := &n.reign
	if r.lease != 0 || e.Term != r.term || e.Index < r.barrier || r.handover != nil || n.stopping {
		return
	}
	n.publish() // whoever sees the lease sees who leads
	r.lease, r.recentCommit, r.changing = Lease(e.Index), e.Index, false
	n.group.setLease(r.lease)
	n.config.Machine.Lead(r.lease)
	n.group.changed()
}

// endLease returns the proposals that raft has not been given.
func (n *node) endLease() []Proposal {
	if n.reign.lease == 0 {
		return nil
	}
	n.reign.lease = 0
	left := n.group.setLease(0)
	n.config.Machine.Lead(0)
	n.group.changed()
	return left
}

// renewLease starts a new lease once all that is in the log has been applied.
func (n *node) renewLease() {
	n.endLease()
	n.reign.barrier = n.log.Last().Index + 1
	if err := n.raft.Propose(nil); err != nil {
		n.config.Log.Debug("the lead was lost before a lease could start", "cause", err)
	}
}

func (n *node) proposeLeased(proposals []Proposal) {
	if err := n.propose(proposals); err != nil {
		n.renewLease() // so that nothing follows what was dropped
	}
}

func (n *node) forward(proposals []Proposal) {
	if err := n.propose(proposals); err != nil {
		n.config.Log.Debug("proposals were dropped while the lead changed", "cause", err)
	}
}

// propose stops at the first proposal that raft drops. Raft sends one append for each step, so a
// step holds no more than fits in one.
func (n *node) propose(proposals []Proposal) error {
	var entries []*pb.Entry
	size := 0
	for i, p := range proposals {
		entries = append(entries, toRaft(commitlog.Entry{Type: TypeProposal, Count: p.Count, Time: p.Time, Data: p.Data}))
		size += len(p.Data) + overhead
		if i+1 < len(proposals) && size+len(proposals[i+1].Data)+overhead <= maxAppendBytes {
			continue
		}
		if err := n.raft.Step(&pb.Message{Type: pb.MsgProp.Enum(), From: new(n.config.Member), Entries: entries}); err != nil {
			return err
		}
		entries, size = nil, 0
	}
	return nil
}

// govern moves a leader's group one step toward the members and the leader that are wanted.
func (n *node) govern(ticked, told bool) error {
	r := &n.reign
	if r.handover != nil {
		n.continueHandover()
		return nil
	}
	// A resting group gets no tick at which to look, and has little to look at.
	if r.lease == 0 || r.changing || !ticked && !told && len(n.members) > 1 {
		return nil
	}
	change, successor := n.view().plan(n.roster, n.preferred)
	if ticked {
		r.recentCommit = n.position
	}
	switch {
	case change != nil:
		proposal, err := change.encode()
		if err != nil {
			return err
		}
		r.changing = true
		return n.raft.ProposeConfChange(proposal)
	case successor != 0 && n.now >= r.calmUntil:
		n.handOver(successor)
	}
	return nil
}

func (n *node) view() view {
	v := view{self: n.config.Member, revision: n.revision, members: n.members, progress: make(map[uint64]progress)}
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		c, heard := n.contacts[id]
		live := id == v.self || heard && n.now-c.tick <= liveTicks
		v.progress[id] = progress{live: live, caughtUp: live && p.Match >= n.reign.recentCommit, match: p.Match}
	})
	return v
}

func (n *node) handOver(to uint64) {
	n.reign.handover = &handover{to: to, deadline: n.now + electionTicks}
	if err := n.propose(n.endLease()); err != nil {
		n.config.Log.Debug("a lease's last proposals were dropped", "cause", err)
	}
	n.group.bell.Notify() // an idle group goes on without waiting for a tick
}

func (n *node) continueHandover() {
	h := n.reign.handover
	if h.last == 0 {
		h.last = n.log.Last().Index
	}
	switch {
	case h.to == 0:
	case !h.asked && n.position >= h.last:
		h.asked = true
		n.raft.TransferLeader(h.to)
	case h.asked && n.raft.BasicStatus().LeadTransferee == raft.None, !h.asked && n.now > h.deadline:
		n.config.Log.Warn("another replica did not take over the lead", "host", n.address(h.to))
		n.reign.handover, n.reign.calmUntil = nil, n.now+retryTicks
		n.renewLease()
	}
}

// hasLeft reports whether a member that is stopping has nothing more to wait for.
func (n *node) hasLeft() bool {
	h := n.reign.handover
	return h == nil || h.to == 0
}
