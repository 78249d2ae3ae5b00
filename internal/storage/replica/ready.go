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

// handleReady does what raft asks for. Whatever does not depend on the fsync comes before it, so
// that the followers write while the leader does, and earlier entries are confirmed meanwhile.
func (n *node) handleReady() error {
	if !n.raft.HasReady() {
		return nil
	}
	n.checkReign()
	ready := n.raft.Ready()
	if !raft.IsEmptyHardState(ready.HardState) {
		if err := n.store.saveBallot(ready.GetTerm(), ready.GetVote()); err != nil {
			return err
		}
	}
	if !raft.IsEmptySnap(ready.Snapshot) {
		if err := n.install(ready.Snapshot); err != nil {
			return err
		}
	}
	fresh, committed := convert(ready.Entries, fromRaft), convert(ready.CommittedEntries, fromRaft)
	synced := len(committed)
	for synced > 0 && len(fresh) > 0 && committed[synced-1].Index >= fresh[0].Index {
		synced--
	}

	n.sendAll(ready.Messages, false)
	if err := n.apply(committed[:synced]); err != nil {
		return err
	}
	if err := n.write(fresh); err != nil {
		return err
	}
	n.sendAll(ready.Messages, true)
	if err := n.apply(fresh[:len(committed)-synced]); err != nil {
		return err
	}
	n.raft.Advance(ready)
	n.checkReign()
	return n.applyUnreplicated()
}

// isPromise reports whether a message tells its recipient that something is on our disk.
func isPromise(m *pb.Message) bool {
	t := m.GetType()
	return t == pb.MsgAppResp || t == pb.MsgVoteResp || t == pb.MsgPreVoteResp
}

func (n *node) write(entries []commitlog.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if err := n.log.Append(entries); err != nil {
		return err
	}
	n.unapplied = n.unapplied.with(entries)
	return n.log.Sync()
}

func (n *node) install(snapshot *pb.Snapshot) error {
	c, err := decodeCheckpoint(snapshot.GetData())
	if err != nil {
		return err
	}
	if err := n.store.install(c); err != nil {
		return err
	}
	n.config.Log.Info("copying a replica from its leader", "after", c.Base.Offset)
	return n.restore(c)
}

func (n *node) apply(entries []commitlog.Entry) error {
	released := 0
	for _, e := range entries {
		n.position, n.appliedTerm = e.Index, e.Term
		if e.Index > n.applied {
			if err := n.applyEntry(e); err != nil {
				return err
			}
		}
		n.group.applied.Store(e.Index)
		switch {
		case e.Type == typeBarrier:
			n.passBarrier(e)
		case e.Type == TypeProposal && n.reign.lease != 0:
			released += len(e.Data) + overhead
		}
	}
	n.unapplied = n.unapplied.after(n.position)
	if released > 0 {
		n.group.release(released)
	}
	if n.unsaved.bytes >= checkpointBytes || n.unsaved.entries >= checkpointEntries {
		return n.saveProgress()
	}
	return nil
}

func (n *node) applyEntry(e commitlog.Entry) error {
	n.applied = e.Index
	n.unsaved.entries++
	n.unsaved.bytes += len(e.Data)
	switch e.Type {
	case TypeProposal:
		if err := n.config.Machine.Apply(e); err != nil {
			return fmt.Errorf("record %d: %w", e.Index, err)
		}
	case typeMembership:
		c, err := decodeChange(e.Data)
		if err != nil {
			return err
		}
		n.raft.ApplyConfChange(c.confChange())
		n.members, n.revision = c.applyTo(n.members), c.Revision
		n.reign.changing, n.reign.recentCommit = false, e.Index
		if c.kind == pb.ConfChangeRemoveNode { // a group of one gets no tick at which to notice
			n.reign.behind = slices.DeleteFunc(slices.Clone(n.reign.behind), func(id uint64) bool { return id == c.id })
		}
		return n.saveProgress()
	}
	return nil
}

func (n *node) checkpoint() checkpoint {
	return checkpoint{
		Applied: n.applied, Held: n.position, Base: point(n.log.Base()),
		Revision: n.revision, Members: n.members, state: n.config.Machine.Checkpoint(),
	}
}

func (n *node) saveProgress() error {
	if n.unsaved.entries == 0 {
		return nil
	}
	n.unsaved.entries, n.unsaved.bytes = 0, 0
	return n.store.saveCheckpoint(n.checkpoint())
}

func (n *node) trim(offset int64, closely bool) error {
	if err := n.saveProgress(); err != nil {
		return err
	}
	if n.trimmed = max(n.trimmed, offset); closely {
		return n.log.TrimClosely(n.trimmed, n.position)
	}
	return n.log.Trim(n.trimmed, n.position)
}
