package replica

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// A member fills the holes in its commit log from any other member, leader or not, since entries of one index
// and term are the same everywhere. These two messages are sent like raft's, but are never given to raft.
const (
	// msgFetch asks for the entries after Index, up to the one with the index Commit and the term LogTerm.
	msgFetch pb.MessageType = 100
	// msgFetchResp repeats Index, and has a commitlog.Excerpt in Entries and RejectHint. Reject is set by a leader
	// whose commit log is intact: an entry that such a leader lacks was never committed.
	msgFetchResp pb.MessageType = 101
)

const (
	// fetchTicks is how long an answer may take, and roundTicks is the pause after a round that has filled nothing.
	fetchTicks = 10
	roundTicks = 10
)

var errBeyondRepair = errors.New("no other replica can repair it")

// repairState is the progress in filling a commit log's holes. In a round, each other member in turn is asked for
// each hole, one request at a time.
type repairState struct {
	// peers are those still to be asked in this round, and hole is what the first has been asked for.
	peers []uint64
	hole  commitlog.Hole
	// wait counts down the ticks until the request is given up, or the next round starts.
	wait int
	// progressed is set if this round has filled anything. unneeded is set if an intact leader lacks the entries
	// of a hole that is not applied, so that no member will ever supply them.
	progressed, unneeded bool
	// stuck is set from the end of a round that leaves holes, until a repair goes on.
	stuck bool
	// verifyCall is the number of the latest call of Verify that this round answers.
	verifyCall int

	// cause is the first damage, and filled counts the entries, of the repairs that are not yet reported.
	cause  error
	filled int
}

// advanceRepair starts a round when damage is found or a pause is over, and passes over a member that does not answer.
func (n *node) advanceRepair(box inbox) error {
	r := &n.repair
	if box.tick {
		r.wait--
	}
	switch {
	case box.damaged || box.verify != 0:
		r.verifyCall = max(r.verifyCall, box.verify)
		return n.startRound(true)
	case !box.tick || r.wait > 0:
		return nil
	case len(r.peers) > 0:
		r.peers = r.peers[1:]
		return n.fetchAfter(0)
	case len(n.log.Holes()) > 0:
		return n.startRound(false)
	}
	return nil
}

// startRound first rewrites damaged segment headers. With fromCache it also fills holes from the newest entries,
// which the commit log keeps in memory.
func (n *node) startRound(fromCache bool) error {
	r := &n.repair
	r.peers, r.progressed, r.unneeded = nil, false, false
	for _, h := range n.log.Holes() {
		if !fromCache && !h.IsHeader() {
			continue
		}
		x, err := n.log.Extract(h.From().Index+1, h.To(), maxBacklogBytes)
		if err != nil {
			return err
		}
		n.patch(h, x)
	}
	for _, m := range n.members {
		if m.ID != n.config.Member {
			r.peers = append(r.peers, m.ID)
		}
	}
	lastContact := func(id uint64) int { return n.contacts[id].tick }
	slices.SortStableFunc(r.peers, func(a, b uint64) int { return lastContact(b) - lastContact(a) })
	return n.fetchAfter(0)
}

// fetchAfter asks for the first hole at or after an index. If there is none, it turns to the next member.
func (n *node) fetchAfter(index uint64) error {
	r, holes := &n.repair, n.log.Holes()
	for ; len(r.peers) > 0; r.peers, index = r.peers[1:], 0 {
		i := slices.IndexFunc(holes, func(h commitlog.Hole) bool { return h.From().Index >= index && !h.IsHeader() })
		if i < 0 {
			continue
		}
		r.hole, r.wait = holes[i], fetchTicks
		request := &pb.Message{
			Type: msgFetch.Enum(), From: new(n.config.Member), To: new(r.peers[0]),
			Index: new(r.hole.From().Index), Commit: new(r.hole.To().Index), LogTerm: new(r.hole.To().Term),
		}
		if n.send(request) {
			return nil
		}
	}
	return n.endRound()
}

// endRound starts another round if this one made progress. Otherwise it reports the result, and fails if the
// member can never run again.
func (n *node) endRound() error {
	r := &n.repair
	if len(n.log.Holes()) > 0 && n.trimOffset > 0 { // The others may lack the entries because retention has deleted them.
		if err := n.trim(n.trimOffset, false); err != nil {
			return err
		}
	}
	holes := n.log.Holes()
	if len(holes) > 0 && r.progressed {
		return n.startRound(false)
	}
	r.wait = roundTicks
	if r.cause != nil {
		n.reportRepair(fmt.Sprintf("restored %d of its records: %v", r.filled, r.cause))
		r.cause, r.filled = nil, 0
	}
	r.stuck = len(holes) > 0
	h, stalled := n.unappliedHole()
	stalled = stalled && n.raft == nil
	if stalled && (r.unneeded || len(n.members) < 2) {
		return fmt.Errorf("%w; %w", h, errBeyondRepair)
	}
	n.replica.answerVerify(r.verifyCall, stalled)
	return nil
}

func (n *node) reportRepair(what string) {
	n.config.Logger.Warn("a replica was damaged, and has been repaired", "repair", what)
	n.replica.repairs.Add(1)
	if n.config.OnRepair != nil {
		n.config.OnRepair(what)
	}
}

// patch writes an excerpt into a hole, and reports whether it was of use.
func (n *node) patch(h commitlog.Hole, x commitlog.Excerpt) bool {
	r := &n.repair
	filled, err := n.log.Patch(h, x)
	if err != nil { // The commit log is as it was, and the next round tries again.
		n.config.Logger.Error("cannot repair a replica", "cause", err)
		return false
	}
	if filled == 0 && !h.IsHeader() {
		return false
	}
	if r.cause == nil {
		r.cause = h
	}
	r.filled, r.stuck = r.filled+filled, false
	r.progressed = r.progressed || filled > 0
	return true
}

func (n *node) handleFetch(m *pb.Message) error {
	x, err := n.log.Extract(m.GetIndex()+1, commitlog.Point{Index: m.GetCommit(), Term: m.GetLogTerm()}, maxAppendBytes)
	if err != nil {
		return err
	}
	n.send(&pb.Message{ // If the answer is lost, the request comes again.
		Type: msgFetchResp.Enum(), From: new(n.config.Member), To: m.From,
		Index: m.Index, Entries: convert(x.Entries, toRaft), RejectHint: new(uint64(x.Span)),
		Reject: new(n.leader.leadership != 0 && len(n.log.Holes()) == 0),
	})
	return nil
}

func (n *node) handleFetchResp(m *pb.Message) error {
	r := &n.repair
	if len(r.peers) == 0 || r.peers[0] != m.GetFrom() || r.hole.From().Index != m.GetIndex() {
		return nil // The answer comes too late.
	}
	x := commitlog.Excerpt{Entries: convert(m.GetEntries(), fromRaft), Span: int64(m.GetRejectHint())}
	if n.patch(r.hole, x) {
		return n.fetchAfter(x.Entries[0].Index)
	}
	r.unneeded = r.unneeded || m.GetReject() && r.hole.To().Index > n.raftApplied
	return n.fetchAfter(r.hole.To().Index)
}

// unappliedHole returns a hole among the entries that raft has yet to apply, and so must be able to read.
func (n *node) unappliedHole() (commitlog.Hole, bool) {
	for _, h := range n.log.Holes() {
		if h.To().Index > n.raftApplied && !h.IsHeader() {
			return h, true
		}
	}
	return commitlog.Hole{}, false
}

// describeHoles returns a text for operators, which is "" if there are no holes, and the number of messages in them.
func describeHoles(holes []commitlog.Hole) (text string, messages int64) {
	if len(holes) == 0 {
		return "", 0
	}
	for _, h := range holes {
		messages += h.To().Offset - h.From().Offset
	}
	return fmt.Sprintf("%v (unreadable messages: %d)", holes[0], messages), messages
}
