package replica

import (
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// maxContacts is how many senders are remembered before those that are not members are forgotten.
const maxContacts = 64

// contact is the host from which, and the tick at which, a member last sent a message.
type contact struct {
	address string
	tick    int
}

// address returns the name of a member's host, or "" if it is unknown.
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

// send reports false if the message is sure to be lost.
func (n *node) send(m *pb.Message) bool {
	host := n.address(m.GetTo())
	return host != "" && n.config.Transport.sendMessage(host, n.config.RaftGroup, m)
}

func (n *node) sendEach(messages []*pb.Message, chosen func(*pb.Message) bool) {
	for _, m := range messages {
		if !chosen(m) {
			continue
		}
		if !n.send(m) {
			n.raft.ReportUnreachable(m.GetTo())
		}
		if m.GetType() == pb.MsgSnap {
			// Raft now probes the member, and sends another snapshot if this one did not arrive.
			n.raft.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
		}
	}
}

func (n *node) receiveAll(messages []inbound) error {
	for _, in := range messages {
		if err := n.receive(in.host, in.message); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) receive(host string, m *pb.Message) error {
	n.recordContact(m.GetFrom(), host)
	switch {
	case m.GetType() == msgFetch:
		return n.handleFetch(m)
	case m.GetType() == msgFetchResp:
		return n.handleFetchResp(m)
	case n.raft == nil:
		return nil
	}
	if ok, err := n.shouldStep(m); !ok {
		return err
	}
	if m.GetType() == pb.MsgTimeoutNow {
		// Raft ignores the call to take over while a membership change is not yet applied.
		if err := n.handleReady(); err != nil {
			return err
		}
	}
	if err := n.raft.Step(m); err != nil {
		n.config.Logger.Debug("raft ignored a message", "type", m.GetType(), "host", host, "cause", err)
	}
	return nil
}

func (n *node) recordContact(id uint64, host string) {
	if len(n.contacts) >= maxContacts {
		maps.DeleteFunc(n.contacts, func(id uint64, _ contact) bool {
			_, member := find(n.members, id)
			return !member
		})
	}
	n.contacts[id] = contact{address: host, tick: n.ticks}
}

// shouldStep reports whether raft may be given a message, since raft trusts what it is given. It fails if the
// message proves that this member has lost data.
func (n *node) shouldStep(m *pb.Message) (bool, error) {
	empty := len(n.members) == 0
	switch m.GetType() {
	case pb.MsgProp:
		return n.config.Forward, nil
	case pb.MsgVote, pb.MsgPreVote:
		return !empty, nil // A new member's vote is never needed, so an empty one that is asked has been wiped.
	case pb.MsgApp:
		return n.hasRoomFor(m.GetEntries()), nil
	case pb.MsgAppResp:
		return m.GetIndex() <= n.log.Last().Index, nil
	case pb.MsgHeartbeat:
		// A heartbeat's commit index is never beyond what this member has acknowledged to that leader.
		if last := n.log.Last().Index; m.GetCommit() > last && m.GetTerm() >= n.raft.BasicStatus().GetTerm() {
			return false, fmt.Errorf("%s: %w: the log ends at entry %d, but had reached %d", n.config.Dir, errLostData, last, m.GetCommit())
		}
	case pb.MsgSnap:
		if empty && slices.Contains(m.GetSnapshot().GetMetadata().GetConfState().GetVoters(), n.config.Member) {
			return false, fmt.Errorf("%s: %w: it is empty, but has been a voter", n.config.Dir, errLostData)
		}
	}
	return true, nil
}

// hasRoomFor reports whether the disk can take the messages in entries. A follower on a full disk drops them, and
// so falls behind but goes on voting, where a failed write would stop it.
func (n *node) hasRoomFor(entries []*pb.Entry) bool {
	if n.config.DiskFree == nil {
		return true
	}
	var bytes int64
	for _, entry := range entries {
		if e := fromRaft(entry); e.Count > 0 {
			bytes += int64(len(e.Data)) + overheadBytes
		}
	}
	return bytes == 0 || bytes <= n.config.DiskFree()
}
