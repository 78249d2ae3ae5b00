package replica

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// stopTransferTimeout bounds how long a leader that is stopping waits for its successor to take the lead.
const stopTransferTimeout = 600 * time.Millisecond

// node is the part of a replica that only Run's goroutine touches. It drives raft.
type node struct {
	replica *Replica
	config  Config
	store   *store
	log     *commitlog.Log
	// raft is nil until all entries that are not applied can be read.
	raft *raft.RawNode
	// readFailure is the error that raft has met in reading the commit log, if any.
	readFailure error

	// machineApplied is the last entry that the state machine includes, and raftApplied is the last that raft has
	// delivered as committed. After a snapshot, raftApplied is lower until the commit log has caught up.
	machineApplied, raftApplied uint64
	appliedTerm                 uint64 // the term of the entry at raftApplied
	unapplied                   unappliedEntries
	members                     []Member                     // replaced, never changed
	revision                    int64                        // of the list of members that caused the last membership change
	unsaved                     struct{ entries, bytes int } // applied since the last checkpoint

	ticks     int   // the node's clock, which stands still during a rest
	rest      *rest // nil unless the member rests
	contacts  map[uint64]contact
	desired   *desiredMembers
	preferred uint64 // the member that should lead, or 0
	stopping  bool
	leader    leaderState
	repair    repairState
	// hasTransferTurn is set while the member holds one of the Transport's transferTurns.
	hasTransferTurn bool
	// trimOffset is the furthest offset to which a trim has been requested.
	trimOffset int64
}

func newNode(r *Replica) (*node, error) {
	s := &store{dir: r.config.Dir, log: r.log, hardState: hardState{Member: r.config.Member}}
	saved, err := s.load(r.config)
	if err != nil {
		return nil, err
	}
	n := &node{replica: r, config: r.config, store: s, log: r.log, contacts: make(map[uint64]contact)}
	if err := n.restore(saved); err != nil {
		return nil, err
	}
	r.status.Members = n.members
	return n, n.startRaft()
}

// startRaft creates the raft.RawNode, unless a hole lies among the entries that it would have to apply.
func (n *node) startRaft() error {
	if _, stalled := n.unappliedHole(); stalled {
		return nil
	}
	commit, err := n.store.knownCommit(n.raftApplied)
	if commitlog.IsHole(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return recoverPanic(n, func() (err error) {
		n.raft, err = newRaft(n, commit)
		return err
	})
}

// awaitRaft repairs the commit log, and answers other members' requests for repair, until raft runs or ctx ends.
func (n *node) awaitRaft(ctx context.Context) error {
	for n.raft == nil && ctx.Err() == nil {
		inbox := n.replica.takeInbox()
		inbox.releaseMemory() // Without raft, no entry is kept.
		if inbox.failure != nil {
			return inbox.failure
		}
		if err := n.receiveAll(inbox.messages); err != nil {
			return err
		}
		if err := n.maintain(inbox); err != nil {
			return err
		}
		if err := n.startRaft(); err != nil {
			return err
		}
		n.publishStatus()
		if n.raft == nil {
			n.replica.wake.Wait(ctx)
		}
	}
	return nil
}

func (n *node) restore(c checkpoint) error {
	if err := n.config.StateMachine.Restore(c.state); err != nil {
		return fmt.Errorf("restoring the checkpoint in %s: %w", n.config.Dir, err)
	}
	n.machineApplied, n.members, n.revision = c.Applied, c.Members, c.Revision
	n.unapplied = nil
	n.raftApplied = min(c.Applied, n.log.Last().Index)
	n.replica.applied.Store(n.raftApplied)
	return nil
}

func (n *node) run(ctx context.Context) error {
	if err := n.awaitRaft(ctx); err != nil || n.raft == nil {
		return err
	}
	if err := n.campaignEarly(); err != nil {
		return err
	}
	if err := n.loop(ctx, func() bool { return false }); err != nil {
		return err
	}

	n.stopping = true
	if n.leader.transfer == nil && n.leader.term != 0 {
		n.startTransfer(n.groupView().successor(n.desired, n.preferred))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTransferTimeout)
	defer cancel()
	isTransferDone := func() bool { return n.leader.transfer == nil || n.leader.transfer.to == 0 }
	if err := n.loop(ctx, isTransferDone); err != nil {
		return err
	}
	return n.saveCheckpoint()
}

// loop processes the inbox until ctx ends, or until raft has nothing to do and done returns true.
func (n *node) loop(ctx context.Context, done func() bool) error {
	defer n.endRest()
	defer n.endTransferTurn()
	for ctx.Err() == nil {
		if err := n.processInbox(); err != nil {
			return err
		}
		if n.raft.HasReady() {
			continue
		}
		if done() {
			break
		}
		n.replica.wake.Wait(ctx)
	}
	return nil
}

// processInbox gives raft all the work that has arrived since the last call, so that one fsync covers it, and then
// does what raft asks for.
func (n *node) processInbox() error {
	n.endRest()
	inbox := n.replica.takeInbox()
	defer inbox.releaseMemory()
	if inbox.failure != nil {
		return inbox.failure
	}
	// Proposals go first. Raft has had no input since the last check for a lost lead, so their leadership still holds.
	if err := n.stepProposals(inbox.proposals); err != nil {
		n.renewLeadership() // Raft has dropped a proposal, and no later one may be appended without it.
	}
	n.askReadIndex(inbox.read)
	if err := n.receiveAll(inbox.messages); err != nil {
		return err
	}
	if err := n.stepProposals(inbox.forwarded); err != nil {
		n.config.Logger.Debug("proposals were dropped while the lead changed", "cause", err)
	}
	if inbox.suspect && n.leader.term == 0 {
		for range electionTicks - heartbeatTicks - 1 {
			n.raft.Tick()
		}
	}
	if inbox.tick {
		n.ticks++
		n.raft.Tick()
		if err := n.campaignEarly(); err != nil {
			return err
		}
	}
	if err := n.handleReady(); err != nil {
		return err
	}
	if inbox.tick && n.leader.term != 0 {
		n.measureLags()
	}
	if err := n.maintain(inbox); err != nil {
		return err
	}
	if err := n.reconfigure(inbox.tick, inbox.desired != nil || inbox.preferred != nil); err != nil {
		return err
	}
	n.publishStatus()
	if !inbox.tick && !inbox.suspect { // A follower's rest counts from a heartbeat, so no tick may have followed that.
		n.restIfIdle(inbox.messages)
	}
	return nil
}

// maintain does the work in an inbox that does not need raft: verifying, trimming and repairing.
func (n *node) maintain(inbox inbox) error {
	n.desired = inbox.desired.orNewer(n.desired)
	if inbox.preferred != nil {
		n.preferred = *inbox.preferred
	}
	if inbox.verify != 0 {
		if err := n.restoreFiles(); err != nil {
			return err
		}
	}
	if inbox.trim != nil {
		if err := n.trim(*inbox.trim, inbox.forFullDisk); err != nil {
			return err
		}
	}
	return n.advanceRepair(inbox)
}

// campaignEarly starts an election without waiting for the timeout, in a Raft group that is new or has one voter.
// The first founder campaigns at each of its first ticks, since the others may start a little later.
func (n *node) campaignEarly() error {
	if n.ticks >= electionTicks {
		return nil
	}
	voters, status := confState(n.members).Voters, n.raft.BasicStatus()
	first := len(voters) > 0 && voters[0] == n.config.Member
	if first && (len(voters) == 1 && n.ticks == 0 || status.GetTerm() == 1) {
		return n.raft.Campaign()
	}
	return nil
}

// publishStatus makes what the node knows visible to other goroutines.
func (n *node) publishStatus() {
	var leader uint64
	if n.raft != nil {
		leader = n.raft.BasicStatus().Lead
	}
	status := Status{Leader: leader, Leadership: n.leader.leadership, Members: n.members, Behind: n.leader.behind}
	status.Damage, _ = describeHoles(n.log.Holes())
	if status.Damage != "" && n.repair.stuck {
		status.Damage += "; no other replica has given it that"
	}
	if leader != raft.None {
		status.LeaderAddress = n.address(leader)
	}
	n.replica.quiescent.Store(n.leader.leadership != 0 && len(n.members) == 1)
	n.replica.setStatus(status, leader != raft.None && n.leader.transfer == nil && !n.stopping)
}
