package replica

import (
	"slices"
	"sync/atomic"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// An idle Raft group sends the same heartbeats and responses over and over. A member that has nothing else to do
// therefore rests: it gets no ticks, and its Transport repeats and recognises those bytes for it. Other members see
// no difference, so each rests by itself. Any work ends the rest, and so does a heartbeat or a response that is late.

const (
	// lateTicks is the silence that ends a rest. It is under electionTicks, so raft loses no time.
	lateTicks = 2 * heartbeatTicks
	// absentTicks ends the rest of a leader that misses a member, which may be back at another address.
	absentTicks = 20
)

// rest is what a Transport does for a member that rests. What it does for a rest that has just ended looks to the
// others like a message that was delayed or lost.
type rest struct {
	peers []*restingPeer
	leads bool
	ticks int // since the rest began; only the ticker uses it
}

// restingPeer is a leader's follower, or a follower's leader.
type restingPeer struct {
	id   uint64
	host string
	// send and expect are parts of an envelope. A leader sends at every heartbeat, and a follower when it gets what it
	// expects. Nothing is expected of a follower that is absent.
	send, expect string
	silence      atomic.Int32 // the ticks since the expected message last came
}

// restIfIdle begins a rest, if the last of these messages was an ordinary heartbeat or response, and raft would only
// repeat itself from here on.
func (n *node) restIfIdle(received []inbound) {
	if len(received) == 0 {
		return
	}
	var r *rest
	switch last := received[len(received)-1]; {
	case len(last.message.GetContext()) > 0:
	case last.message.GetType() == pb.MsgHeartbeat:
		r = n.followersRest(last)
	case last.message.GetType() == pb.MsgHeartbeatResp:
		r = n.leadersRest()
	}
	if r != nil && !n.stopping && !n.raft.HasReady() && len(n.repair.peers) == 0 && len(n.log.Holes()) == 0 {
		n.rest = r
		n.config.Transport.beginRest(n.replica, r)
	}
}

func (n *node) followersRest(heartbeat inbound) *rest {
	m, status := heartbeat.message, n.raft.BasicStatus()
	if status.RaftState != raft.StateFollower || status.Lead != m.GetFrom() || status.GetTerm() != m.GetTerm() ||
		n.address(status.Lead) != heartbeat.host {
		return nil
	}
	return &rest{peers: []*restingPeer{{id: status.Lead, host: heartbeat.host, send: n.encode(responseTo(m)), expect: n.encode(m)}}}
}

// leadersRest returns nil unless each follower has all entries and answers, or is known to be absent.
func (n *node) leadersRest() *rest {
	l := &n.leader
	if l.leadership == 0 || l.pendingConf || l.transfer != nil || n.ticks < l.noTransferBefore ||
		l.recentCommit != n.log.Last().Index || !n.replica.hasConfirmed(l.lastRead) {
		return nil
	}
	view := n.groupView()
	if change, successor := view.plan(n.desired, n.preferred); change != nil || successor != 0 || !view.hasMajorityWithout(raft.None) {
		return nil
	}
	r, isIdle := &rest{leads: true}, true
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if id == n.config.Member {
			return
		}
		heartbeat := &pb.Message{Type: pb.MsgHeartbeat.Enum(), From: new(n.config.Member), To: new(id), Term: new(l.term), Commit: new(p.Match)}
		peer := &restingPeer{id: id, host: n.address(id), send: n.encode(heartbeat)}
		isBehind := slices.Contains(l.behind, id)
		if view.progress[id].live {
			silence := n.ticks - n.contacts[id].tick
			peer.expect = n.encode(responseTo(heartbeat))
			peer.silence.Store(int32(silence))
			isIdle = isIdle && !isBehind && p.RecentActive && p.State == tracker.StateReplicate && p.Match == l.recentCommit && silence < lateTicks
		} else {
			isIdle = isIdle && isBehind && peer.host != ""
		}
		r.peers = append(r.peers, peer)
	})
	if !isIdle {
		return nil
	}
	return r
}

func responseTo(heartbeat *pb.Message) *pb.Message {
	return &pb.Message{Type: pb.MsgHeartbeatResp.Enum(), From: heartbeat.To, To: heartbeat.From, Term: heartbeat.Term}
}

func (n *node) encode(m *pb.Message) string {
	part, _ := appendMessage(nil, n.config.RaftGroup, m) // This cannot fail for a heartbeat, which has only numbers.
	return string(part)
}

// endRest takes the member's part back from the Transport, and gives raft the ticks since it last heard from the
// others. It must come before all other work, so that a member which hangs in that work falls silent.
func (n *node) endRest() {
	r := n.rest
	if r == nil {
		return
	}
	n.rest = nil
	n.config.Transport.endRest(n.replica)
	missed := 0
	for _, p := range r.peers {
		missed = max(missed, int(p.silence.Load()))
	}
	n.ticks += missed
	for _, p := range r.peers {
		if p.expect != "" {
			n.contacts[p.id] = contact{address: p.host, tick: n.ticks - int(p.silence.Load())}
		}
	}
	for range missed {
		n.raft.Tick()
	}
}

func (t *Transport) beginRest(member *Replica, r *rest) {
	member.rest.Store(r)
	for _, p := range r.peers {
		if p.expect != "" {
			t.expected.Store(p.expect, expectation{r, p})
		}
	}
}

func (t *Transport) endRest(member *Replica) {
	for _, p := range member.rest.Swap(nil).peers {
		t.expected.Delete(p.expect)
	}
}

// expectation is who waits for a part of an envelope, and from whom.
type expectation struct {
	rest *rest
	peer *restingPeer
}

// absorb reports whether a resting member expects this part of an envelope, which then needs no decoding.
func (t *Transport) absorb(host string, part []byte, responses heartbeats) bool {
	const longest = 256 // A longer part has entries, and is not worth hashing.
	if len(part) > longest {
		return false
	}
	found, _ := t.expected.Load(string(part))
	e, isExpected := found.(expectation)
	if !isExpected || e.peer.host != host {
		return false
	}
	if silence := e.peer.silence.Load(); silence >= lateTicks || !e.peer.silence.CompareAndSwap(silence, 0) {
		return false
	}
	if !e.rest.leads {
		responses.add(e.peer)
	}
	return true
}

// beat adds a resting leader's heartbeats to due, if it is time for them.
func (r *rest) beat(due heartbeats) {
	r.ticks++
	if r.leads && r.ticks%heartbeatTicks == 0 {
		for _, p := range r.peers {
			due.add(p)
		}
	}
}

// tick counts the silence of the others, and reports whether the member must wake.
func (r *rest) tick() (wake bool) {
	for _, p := range r.peers {
		if p.expect == "" {
			wake = wake || r.ticks >= absentTicks
			continue
		}
		// The count stops at lateTicks, since a member's own stall must not look like the silence of others.
		isLate := p.silence.Load() >= lateTicks || p.silence.Add(1) >= lateTicks
		wake = wake || isLate
	}
	return wake
}
