package replica

import (
	"context"
	"errors"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// Proposal is the content of an entry that is yet to be appended.
type Proposal struct {
	// Count is the number of messages in Data, and Time is when they arrived, in Unix microseconds.
	Count, Time int64
	// Data belongs to the replica once it is proposed, and must not be changed.
	Data []byte
}

// Propose queues a proposal for processInbox (node.go), and never blocks. If one proposal of a leadership is applied,
// then so are all earlier ones of that leadership, in order. With leadership 0 and Config.Forward, the proposal is
// forwarded to whoever leads, and may be lost without notice.
func (r *Replica) Propose(leadership Leadership, p Proposal) error {
	if p.Count < 0 {
		return errors.New("a proposal cannot hold a negative number of messages")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case leadership != 0 && leadership == r.status.Leadership:
		r.inbox.proposals = append(r.inbox.proposals, p)
		r.backlog += len(p.Data) + overheadBytes
	case leadership != 0 || !r.config.Forward:
		return ErrNotLeader
	case !r.canForward || r.inbox.bytes > maxInboxBytes:
		return ErrNoLeader
	default:
		r.inbox.forwarded = append(r.inbox.forwarded, p)
		r.inbox.bytes += len(p.Data) + overheadBytes
	}
	r.wake.Notify()
	return nil
}

// AwaitCapacity waits until less than 16 MiB is proposed and not yet applied. Callers of Propose use it to bound the
// memory that their proposals take. It returns ErrNotLeader when the leadership has ended.
func (r *Replica) AwaitCapacity(ctx context.Context, leadership Leadership) error {
	if leadership == 0 && r.config.Forward {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	hasEnded := func() bool { return leadership == 0 || leadership != r.status.Leadership }
	if err := r.backlogShrunk.Until(ctx, &r.mu, func() bool { return hasEnded() || r.backlog < maxBacklogBytes }); err != nil {
		return err
	}
	if hasEnded() {
		return ErrNotLeader
	}
	return nil
}

// setLeadership changes the leadership that Propose accepts, and returns the proposals that were still queued
// under the previous one.
func (r *Replica) setLeadership(leadership Leadership) []Proposal {
	r.mu.Lock()
	defer r.mu.Unlock()
	left := r.inbox.proposals
	r.status.Leadership, r.inbox.proposals, r.backlog = leadership, nil, 0
	r.backlogShrunk.Broadcast()
	r.readsChanged.Broadcast()
	return left
}

// shrinkBacklog notes that proposals of this size have been applied.
func (r *Replica) shrinkBacklog(bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backlog = max(0, r.backlog-bytes)
	r.backlogShrunk.Broadcast()
}

// stepProposals gives proposals to raft, and stops at the first that it drops. Raft sends one append message for
// each call of Step, so each call holds no more than fits in one.
func (n *node) stepProposals(proposals []Proposal) error {
	var entries []*pb.Entry
	size := 0
	for i, p := range proposals {
		entries = append(entries, toRaft(commitlog.Entry{Type: TypeProposal, Count: p.Count, Time: p.Time, Data: p.Data}))
		size += len(p.Data) + overheadBytes
		if i+1 < len(proposals) && size+len(proposals[i+1].Data)+overheadBytes <= maxAppendBytes {
			continue
		}
		if err := n.raft.Step(&pb.Message{Type: pb.MsgProp.Enum(), From: new(n.config.Member), Entries: entries}); err != nil {
			return err
		}
		entries, size = nil, 0
	}
	return nil
}
