package replica

import (
	"context"
	"encoding/binary"

	"go.etcd.io/raft/v3"
)

// readContextSize is the size of the context that raft gives the heartbeats which confirm a read.
const readContextSize = 8

// ConfirmLeadership returns nil once a majority has shown that no other leader had taken over when it was called. So
// the state machine has all that any leader had applied by then. It writes nothing, and calls that wait together
// share one round of heartbeats. Every member must be of level 2.
func (r *Replica) ConfirmLeadership(ctx context.Context, leadership Leadership) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readsAsked++
	read := r.readsAsked
	r.inbox.read = read
	r.wake.Notify()
	hasEnded := func() bool { return leadership == 0 || leadership != r.status.Leadership }
	if err := r.readsChanged.Until(ctx, &r.mu, func() bool { return hasEnded() || r.readsConfirmed >= read }); err != nil {
		return err
	}
	if hasEnded() {
		return ErrNotLeader
	}
	return nil
}

// askReadIndex has raft confirm the reads up to this number, unless that is 0.
func (n *node) askReadIndex(read uint64) {
	if read != 0 && n.leader.leadership != 0 {
		n.leader.lastRead = read
		n.raft.ReadIndex(binary.BigEndian.AppendUint64(nil, read))
	}
}

// confirmReads takes raft's answers, which come in order.
func (r *Replica) confirmReads(answers []raft.ReadState) {
	if len(answers) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readsConfirmed = binary.BigEndian.Uint64(answers[len(answers)-1].RequestCtx)
	r.readsChanged.Broadcast()
}

func (r *Replica) hasConfirmed(read uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.readsConfirmed >= read
}
