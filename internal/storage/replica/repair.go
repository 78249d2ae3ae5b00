package replica

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// A member fills the holes in its log from any other, leader or not, since entries of one index and
// term are the same everywhere. These two messages travel like raft's, and never reach it.
const (
	// msgFetch asks for the entries after Index, up to the one with the index Commit and the term LogTerm.
	msgFetch pb.MessageType = 100
	// msgFetchResp repeats Index, and has a log.Excerpt in Entries and RejectHint. Reject is set by
	// a leader whose log is intact: what that lacks, the group does not need.
	msgFetchResp pb.MessageType = 101
)

const (
	// fetchTicks is how long an answer may take, and roundTicks the rest after a round that has not helped.
	fetchTicks = 10
	roundTicks = 10
)

var errBeyondRepair = errors.New("no other replica can repair it")

// repair is the state of filling a log's holes. In a round, each other member in turn is asked for
// each hole, one request at a time.
type repair struct {
	// peers are those still to be asked in this round, and hole is what the first has been asked for.
	peers []uint64
	hole  commitlog.Hole
	// wait counts down the ticks until the request is given up, or the next round starts.
	wait int
	// helped is set if this round has filled anything, and unneeded if an intact leader could not.
	helped, unneeded bool
	// stuck is set from the end of a round that leaves holes, until a repair goes on.
	stuck bool
	// verified is the latest call of Verify that this round answers.
	verified int

	// cause and filled describe the repairs that are not yet reported.
	cause  error
	filled int
}

// tendHoles starts a round when there is cause to, and gives up on a member that does not answer.
func (n *node) tendHoles(m mail) error {
	r := &n.repair
	if m.tick {
		r.wait--
	}
	switch news := m.damaged || m.verify != 0; {
	case news:
		r.verified = max(r.verified, m.verify)
		return n.startRound(true)
	case !m.tick || r.wait > 0:
		return nil
	case len(r.peers) > 0:
		r.peers = r.peers[1:]
		return n.fetchAfter(0)
	case len(n.log.Holes()) > 0:
		return n.startRound(false)
	}
	return nil
}

// startRound can first try this member's own memory, which holds the newest entries.
func (n *node) startRound(withSelf bool) error {
	r := &n.repair
	r.peers, r.helped, r.unneeded = nil, false, false
	for _, h := range n.log.Holes() {
		if !withSelf && h.From() != h.To() {
			continue
		}
		x, err := n.log.Extract(h.From().Index+1, h.To(), room)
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
	lastHeard := func(id uint64) int { return n.contacts[id].tick }
	slices.SortStableFunc(r.peers, func(a, b uint64) int { return lastHeard(b) - lastHeard(a) })
	return n.fetchAfter(0)
}

// fetchAfter asks for the first hole at or after an index. If there is none, it turns to the next member.
func (n *node) fetchAfter(index uint64) error {
	r, holes := &n.repair, n.log.Holes()
	for ; len(r.peers) > 0; r.peers, index = r.peers[1:], 0 {
		i := slices.IndexFunc(holes, func(h commitlog.Hole) bool { return h.From().Index >= index && h.From() != h.To() })
		if i < 0 {
			continue
		}
		r.hole, r.wait = holes[i], fetchTicks
		request := &pb.Message{Index: new(r.hole.From().Index), Commit: new(r.hole.To().Index), LogTerm: new(r.hole.To().Term)}
		if n.sendRepair(msgFetch, r.peers[0], request) {
			return nil
		}
	}
	return n.endRound()
}

func (n *node) endRound() error {
	r := &n.repair
	if len(n.log.Holes()) > 0 && n.trimmed > 0 { // the others may lack it because retention has taken it
		if err := n.trim(n.trimmed, false); err != nil {
			return err
		}
	}
	holes := n.log.Holes()
	if len(holes) > 0 && r.helped {
		return n.startRound(false)
	}
	if r.wait = roundTicks; r.cause != nil {
		n.reportRepair(fmt.Sprintf("restored %d of its records: %v", r.filled, r.cause))
		r.cause, r.filled = nil, 0
	}
	r.stuck = len(holes) > 0
	h, stalled := n.unappliedHole()
	stalled = stalled && n.raft == nil
	if stalled && (r.unneeded || len(n.members) < 2) {
		return fmt.Errorf("%w; %w", h, errBeyondRepair)
	}
	n.group.answerVerify(r.verified, stalled)
	return nil
}

func (n *node) reportRepair(what string) {
	n.config.Log.Warn("a replica was damaged, and has been repaired", "repair", what)
	n.group.repairs.Add(1)
	if n.config.Repaired != nil {
		n.config.Repaired(what)
	}
}

// patch reports whether x was of use.
func (n *node) patch(h commitlog.Hole, x commitlog.Excerpt) bool {
	r := &n.repair
	filled, err := n.log.Patch(h, x)
	if err != nil { // the log is as it was, and the next round tries again
		n.config.Log.Error("cannot repair a replica", "cause", err)
		return false
	}
	if filled == 0 && h.From() != h.To() {
		return false
	}
	if r.cause == nil {
		r.cause = h
	}
	r.filled, r.stuck = r.filled+filled, false
	r.helped = r.helped || filled > 0
	return true
}

func (n *node) sendRepair(kind pb.MessageType, to uint64, m *pb.Message) bool {
	m.Type, m.From, m.To = kind.Enum(), new(n.config.Member), new(to)
	host := n.address(to)
	return host != "" && n.config.Transport.post(host, n.config.Group, m)
}

func (n *node) answerFetch(m *pb.Message) error {
	x, err := n.log.Extract(m.GetIndex()+1, commitlog.Point{Index: m.GetCommit(), Term: m.GetLogTerm()}, maxAppendBytes)
	if err != nil {
		return err
	}
	n.sendRepair(msgFetchResp, m.GetFrom(), &pb.Message{ // if it is lost, the request comes again
		Index: m.Index, Entries: convert(x.Entries, toRaft), RejectHint: new(uint64(x.Span)),
		Reject: new(n.reign.lease != 0 && len(n.log.Holes()) == 0),
	})
	return nil
}

func (n *node) takeExcerpt(m *pb.Message) error {
	r := &n.repair
	if len(r.peers) == 0 || r.peers[0] != m.GetFrom() || r.hole.From().Index != m.GetIndex() {
		return nil // it comes too late
	}
	x := commitlog.Excerpt{Entries: convert(m.GetEntries(), fromRaft), Span: int64(m.GetRejectHint())}
	if n.patch(r.hole, x) {
		return n.fetchAfter(x.Entries[0].Index)
	}
	r.unneeded = r.unneeded || m.GetReject() && r.hole.To().Index > n.position
	return n.fetchAfter(r.hole.To().Index)
}

// unappliedHole returns a hole in the part of the log that raft must be able to read.
func (n *node) unappliedHole() (commitlog.Hole, bool) {
	for _, h := range n.log.Holes() {
		if h.To().Index > n.position && h.From() != h.To() {
			return h, true
		}
	}
	return commitlog.Hole{}, false
}

// describeHoles returns "" if there are none.
func describeHoles(holes []commitlog.Hole) (text string, messages int64) {
	if len(holes) == 0 {
		return "", 0
	}
	for _, h := range holes {
		messages += h.To().Offset - h.From().Offset
	}
	return fmt.Sprintf("%v (unreadable messages: %d)", holes[0], messages), messages
}
