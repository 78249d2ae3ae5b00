package replica

import (
	"encoding/binary"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// The types of the entries in a group's log.
const (
	typeBarrier uint8 = iota // empty; a lease starts when one is applied
	// TypeProposal marks an entry that holds a Proposal.
	TypeProposal
	typeMembership // holds a raftpb.ConfChange
	// TypeLost marks an entry that stands for one that Salvage could not read. It is never applied.
	TypeLost
)

// A raft entry has no place for a log entry's Type, Count, Time and Offset. Putting them in front
// of Data would copy it at every read, so they ride in a protobuf field of our own, the stamp,
// which raft carries along like any field that it does not know.
const (
	stampField protowire.Number = 15
	stampBytes                  = 1 + 3*8
)

func toRaft(e commitlog.Entry) *pb.Entry {
	entry := &pb.Entry{Index: new(e.Index), Term: new(e.Term), Data: e.Data}
	if e.Type == typeMembership {
		entry.Type = pb.EntryConfChange.Enum()
	}
	stamp := protowire.AppendTag(make([]byte, 0, 2+stampBytes), stampField, protowire.BytesType)
	stamp = append(stamp, stampBytes, e.Type)
	for _, n := range [...]int64{e.Count, e.Time, e.Offset} {
		stamp = binary.BigEndian.AppendUint64(stamp, uint64(n))
	}
	entry.ProtoReflect().SetUnknown(stamp)
	return entry
}

func fromRaft(entry *pb.Entry) commitlog.Entry {
	e := commitlog.Entry{Index: entry.GetIndex(), Term: entry.GetTerm(), Data: entry.GetData()}
	if field := entry.ProtoReflect().GetUnknown(); len(field) == 2+stampBytes {
		stamp := field[2:]
		e.Type = stamp[0]
		e.Count = int64(binary.BigEndian.Uint64(stamp[1:]))
		e.Time = int64(binary.BigEndian.Uint64(stamp[9:]))
		e.Offset = int64(binary.BigEndian.Uint64(stamp[17:]))
	}
	if entry.GetType() == pb.EntryConfChange {
		e.Type = typeMembership
	}
	return e
}

func convert[From, To any](entries []From, one func(From) To) []To {
	converted := make([]To, len(entries))
	for i, e := range entries {
		converted[i] = one(e)
	}
	return converted
}
