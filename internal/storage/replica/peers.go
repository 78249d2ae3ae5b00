package replica

import (
	"fmt"
	"maps"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// maxContacts is how many senders are remembered before those that are not members are forgotten.
const maxContacts = 64

// contact is where and when a member was last heard from.
type contact struct {
	address string
	tick    int
}

func (n *node) address(id uint64) string {
	if id == n.config.Member {
		return n.config.Transport.self
	}
	if n.config.Locate != nil {
		if address := n.config.Locate(id); address != "" {
			return address
		}
	}
	if c, ok := n.contacts[id]; ok {
		return c.address
	}
	m, _ := find(n.members, id)
	return m.Address
}

// sendAll sends either the messages that are promises, or the others.
func (n *node) sendAll(messages []*pb.Message, promises bool) {
	for _, m := range messages {
		if isPromise(m) != promises {
			continue
		}
		host := n.address(m.GetTo())
		if host == "" || !n.config.Transport.post(host, n.config.Group, m) {
			n.raft.ReportUnreachable(m.GetTo())
		}
		if m.GetType() == pb.MsgSnap {
			// Raft now probes the member, and sends another snapshot if this one did not arrive.
			n.raft.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
		}
	}
}

func (n *node) receive(l letter) error {
	m := l.message
	n.remember(m.GetFrom(), l.host)
	switch {
	case m.GetType() == msgFetch:
		return n.answerFetch(m)
	case m.GetType() == msgFetchResp:
		return n.takeExcerpt(m)
	case n.raft == nil:
		return nil
	}
	if take, err := n.admit(m); !take {
		return err
	}
	if m.GetType() == pb.MsgTimeoutNow {
		// Raft ignores the call to take over while a membership change is not yet applied.
		if err := n.handleReady(); err != nil {
			return err
		}
	}
	if err := n.raft.Step(m); err != nil {
		n.config.Log.Debug("raft ignored a message", "type", m.GetType(), "host", l.host, "cause", err)
	}
	return nil
}

func (n *node) remember(id uint64, host string) {
	if len(n.contacts) >= maxContacts {
		maps.DeleteFunc(n.contacts, func(id uint64, _ contact) bool {
			_, member := find(n.members, id)
			return !member
		})
	}
	n.contacts[id] = contact{address: host, tick: n.now}
}

// admit keeps from raft what it would take on trust. It fails on proof that this member has lost data.
func (n *node) admit(m *pb.Message) (bool, error) {
	empty := len(n.members) == 0
	switch m.GetType() {
	case pb.MsgProp:
		return n.config.Forward, nil
	case pb.MsgVote, pb.MsgPreVote:
		return !empty, nil // nobody needs a newcomer's vote, so this one was wiped
	case pb.MsgApp:
		return n.hasRoomFor(m.GetEntries()), nil
	case pb.MsgAppResp:
		return m.GetIndex() <= n.log.Last().Index, nil
	case pb.MsgHeartbeat:
		// A heartbeat's commit index is never beyond what we have told that leader that we hold.
		if last := n.log.Last().Index; m.GetCommit() > last && m.GetTerm() >= n.raft.BasicStatus().GetTerm() {
			return false, fmt.Errorf("%s: %w: the log ends at entry %d, but had reached %d", n.config.Dir, errForgot, last, m.GetCommit())
		}
	case pb.MsgSnap:
		for _, voter := range m.GetSnapshot().GetMetadata().GetConfState().GetVoters() {
			if empty && voter == n.config.Member {
				return false, fmt.Errorf("%s: %w: it is empty, but has been a voter", n.config.Dir, errForgot)
			}
		}
	}
	return true, nil
}

// hasRoomFor lets a follower on a full disk fall behind, and go on voting, where a write would end it.
func (n *node) hasRoomFor(entries []*pb.Entry) bool {
	if n.config.Free == nil {
		return true
	}
	var bytes int64
	for _, entry := range entries {
		if e := fromRaft(entry); e.Count > 0 {
			bytes += int64(len(e.Data)) + overhead
		}
	}
	return bytes == 0 || bytes <= n.config.Free()
}
