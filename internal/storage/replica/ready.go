package replica

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// A checkpoint is saved after this much has been applied, which bounds what a start must replay.
const (
	checkpointBytes   = 32 << 20
	checkpointEntries = 10_000
)

// handleReady does what raft asks for: it saves, sends, appends and applies. Whatever does not depend on the fsync
// comes before it, so that the followers write while the leader does, and earlier entries are confirmed meanwhile.
func (n *node) handleReady() error {
	if !n.raft.HasReady() {
		return nil
	}
	n.updateLeaderState()
	ready := n.raft.Ready()
	if !raft.IsEmptyHardState(ready.HardState) {
		if err := n.store.saveHardState(ready.GetTerm(), ready.GetVote()); err != nil {
			return err
		}
	}
	if !raft.IsEmptySnap(ready.Snapshot) {
		if err := n.install(ready.Snapshot); err != nil {
			return err
		}
	}
	appended, committed := convert(ready.Entries, fromRaft), convert(ready.CommittedEntries, fromRaft)
	// committed[:nOnDisk] were synced earlier. The rest are among the new entries, and must wait for the fsync.
	nOnDisk := len(committed)
	for nOnDisk > 0 && len(appended) > 0 && committed[nOnDisk-1].Index >= appended[0].Index {
		nOnDisk--
	}

	n.replica.confirmReads(ready.ReadStates)
	n.sendEach(ready.Messages, mayPrecedeSync)
	if err := n.apply(committed[:nOnDisk]); err != nil {
		return err
	}
	if err := n.appendAndSync(appended); err != nil {
		return err
	}
	n.sendEach(ready.Messages, mustFollowSync)
	// These are the same entries as committed[nOnDisk:], but Append has set their Offset.
	if err := n.apply(appended[:len(committed)-nOnDisk]); err != nil {
		return err
	}
	n.raft.Advance(ready)
	n.updateLeaderState()
	return n.unsafeConfirmTestHook() // It does nothing, except under the build tag roq_unsafe_confirm.
}

// mustFollowSync reports whether a message tells its recipient that an entry or a vote is on this member's disk.
func mustFollowSync(m *pb.Message) bool {
	t := m.GetType()
	return t == pb.MsgAppResp || t == pb.MsgVoteResp || t == pb.MsgPreVoteResp
}

func mayPrecedeSync(m *pb.Message) bool { return !mustFollowSync(m) }

func (n *node) appendAndSync(entries []commitlog.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if err := n.log.Append(entries); err != nil {
		return err
	}
	n.unapplied = n.unapplied.with(entries)
	return n.log.Sync()
}

// install replaces the commit log and the state with those of a snapshot from the leader.
func (n *node) install(snapshot *pb.Snapshot) error {
	c, err := decodeCheckpoint(snapshot.GetData())
	if err != nil {
		return err
	}
	if err := n.store.install(c); err != nil {
		return err
	}
	n.config.Logger.Info("copying a replica from its leader", "after", c.Base.Offset)
	return n.restore(c)
}

// apply is given committed entries. It skips those that the state machine already has from a snapshot.
func (n *node) apply(entries []commitlog.Entry) error {
	appliedBytes := 0
	for _, e := range entries {
		n.raftApplied, n.appliedTerm = e.Index, e.Term
		if e.Index > n.machineApplied {
			if err := n.applyEntry(e); err != nil {
				return err
			}
		}
		n.replica.applied.Store(e.Index)
		switch {
		case e.Type == typeNoOp:
			n.startLeadership(e)
		case e.Type == TypeProposal && n.leader.leadership != 0:
			appliedBytes += len(e.Data) + overheadBytes
		}
	}
	n.unapplied = n.unapplied.after(n.raftApplied)
	if appliedBytes > 0 {
		n.replica.shrinkBacklog(appliedBytes)
	}
	if n.unsaved.bytes >= checkpointBytes || n.unsaved.entries >= checkpointEntries {
		return n.saveCheckpoint()
	}
	return nil
}

func (n *node) applyEntry(e commitlog.Entry) error {
	n.machineApplied = e.Index
	n.unsaved.entries++
	n.unsaved.bytes += len(e.Data)
	switch e.Type {
	case TypeProposal:
		if err := n.config.StateMachine.Apply(e); err != nil {
			return fmt.Errorf("record %d: %w", e.Index, err)
		}
	case typeMembership:
		c, err := decodeChange(e.Data)
		if err != nil {
			return err
		}
		n.raft.ApplyConfChange(c.confChange())
		n.members, n.revision = c.applyTo(n.members), c.Revision
		n.leader.pendingConf, n.leader.recentCommit = false, e.Index
		if c.kind == pb.ConfChangeRemoveNode { // A Raft group of one gets no tick that would update the list.
			n.leader.behind = slices.DeleteFunc(slices.Clone(n.leader.behind), func(id uint64) bool { return id == c.id })
		}
		return n.saveCheckpoint()
	}
	return nil
}

func (n *node) checkpoint() checkpoint {
	return checkpoint{
		Applied: n.machineApplied, RaftApplied: n.raftApplied, Base: n.log.Base(),
		Revision: n.revision, Members: n.members, state: n.config.StateMachine.Checkpoint(),
	}
}

// saveCheckpoint saves the state, unless nothing has been applied since it was last saved.
func (n *node) saveCheckpoint() error {
	if n.unsaved.entries == 0 {
		return nil
	}
	n.unsaved.entries, n.unsaved.bytes = 0, 0
	return n.store.saveCheckpoint(n.checkpoint())
}

// trim saves a checkpoint first, because a restart cannot replay the entries that are deleted.
func (n *node) trim(offset int64, forFullDisk bool) error {
	if err := n.saveCheckpoint(); err != nil {
		return err
	}
	n.trimOffset = max(n.trimOffset, offset)
	maxIndex := n.raftApplied
	if needed := n.config.StateMachine.FirstNeeded(); needed != 0 {
		maxIndex = min(maxIndex, needed-1)
	}
	if forFullDisk {
		return n.log.TrimForFullDisk(n.trimOffset, maxIndex)
	}
	return n.log.Trim(n.trimOffset, maxIndex)
}
