package replica

import (
	"errors"
	"fmt"
	"math"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// An envelope is what one Transport sends to another: the name of the sender's host, and then any number of
// parts, each a Raft group's name and a raftpb.Message. Each of these is preceded by its length as a varint.

const (
	maxHostName = 512
	// maxCounter is beyond any real term or index, and leaves raft room to add to them.
	maxCounter = math.MaxInt64
)

// inbound is a Raft message, and the host that it came from.
type inbound struct {
	host    string
	message *pb.Message
}

func appendMessage(envelope []byte, raftGroup string, m *pb.Message) ([]byte, error) {
	envelope = protowire.AppendString(envelope, raftGroup)
	envelope = protowire.AppendVarint(envelope, uint64(proto.Size(m)))
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(envelope, m)
}

// decodeEnvelope calls deliver for each message up to the first bad one, except for the parts that absorb takes. The
// messages share no memory with envelope.
func decodeEnvelope(envelope []byte, absorb func(host string, part []byte) bool, deliver func(raftGroup string, in inbound, size int)) error {
	name, size := protowire.ConsumeBytes(envelope)
	if len(name) == 0 || len(name) > maxHostName {
		return errors.New("it does not name its sender")
	}
	for host, rest := string(name), envelope[size:]; len(rest) > 0; {
		raftGroup, groupSize := protowire.ConsumeBytes(rest)
		if groupSize < 0 {
			return protowire.ParseError(groupSize)
		}
		encoded, messageSize := protowire.ConsumeBytes(rest[groupSize:])
		if messageSize < 0 {
			return protowire.ParseError(messageSize)
		}
		part := rest[:groupSize+messageSize]
		rest = rest[len(part):]
		if absorb(host, part) {
			continue
		}
		m := new(pb.Message)
		if err := (proto.UnmarshalOptions{RecursionLimit: 8}).Unmarshal(encoded, m); err != nil {
			return err
		}
		if err := checkMessage(m); err != nil {
			return fmt.Errorf("%v from %s: %w", m.GetType(), host, err)
		}
		deliver(string(raftGroup), inbound{host: host, message: m}, len(encoded))
	}
	return nil
}

// checkMessage refuses what no member sends. Raft checks little, and panics on much.
func checkMessage(m *pb.Message) error {
	if !validID(m.GetFrom()) || m.GetFrom() == m.GetTo() && m.GetType() != pb.MsgProp {
		return errors.New("impossible sender")
	}
	termless := m.GetType() == pb.MsgProp || m.GetType() == msgFetch || m.GetType() == msgFetchResp
	if (m.GetTerm() == 0) != termless || max(m.GetTerm(), m.GetIndex()) > maxCounter {
		return errors.New("impossible term or index")
	}
	switch m.GetType() {
	case pb.MsgProp:
		return checkProposals(m.GetEntries())
	case pb.MsgApp:
		return checkAppend(m)
	case pb.MsgSnap:
		c, err := decodeCheckpoint(m.GetSnapshot().GetData())
		if err == nil && (c.Base.Term > m.GetTerm() || !proto.Equal(c.metadata(), m.GetSnapshot().GetMetadata())) {
			return errors.New("the snapshot and its checkpoint disagree")
		}
		return err
	case pb.MsgHeartbeat, pb.MsgHeartbeatResp:
		if size := len(m.GetContext()); size != 0 && size != readContextSize {
			return errors.New("unexpected context")
		}
	case pb.MsgAppResp, pb.MsgVote, pb.MsgVoteResp, pb.MsgPreVote, pb.MsgPreVoteResp, pb.MsgTimeoutNow:
	case msgFetch, msgFetchResp: // The commit log checks that the entries it is given fit.
	default:
		return errors.New("unexpected type")
	}
	return nil
}

func checkProposals(entries []*pb.Entry) error {
	if len(entries) == 0 {
		return errors.New("no entries")
	}
	for _, entry := range entries {
		if e := fromRaft(entry); e.Type != TypeProposal || e.Count < 0 || entry.GetType() != pb.EntryNormal {
			return errors.New("only proposals can be forwarded")
		}
	}
	return nil
}

func checkAppend(m *pb.Message) error {
	index, term := m.GetIndex(), m.GetLogTerm()
	for _, entry := range m.GetEntries() {
		e := fromRaft(entry)
		if e.Index != index+1 || e.Term < max(term, 1) || e.Term > m.GetTerm() {
			return errors.New("entries out of order")
		}
		index, term = e.Index, e.Term
		if e.Count < 0 || e.Type > TypeLost || entry.GetType() == pb.EntryConfChangeV2 {
			return errors.New("unknown kind of entry")
		}
		if e.Type == typeMembership {
			if _, err := decodeChange(e.Data); err != nil {
				return err
			}
		}
	}
	return nil
}
