package replica

import (
	"encoding/binary"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// The types of the entries in a replica's commit log.
const (
	typeNoOp uint8 = iota // empty; a leader appends one to start a leadership
	// TypeProposal marks an entry that holds a Proposal.
	TypeProposal
	typeMembership // holds a raftpb.ConfChange
	// TypeLost marks an entry that stands for one that Salvage could not read. It is never applied.
	TypeLost
)

// A raft entry has no fields for the Type, Count, Time and Offset of a commit log's entry. Putting them in
// front of Data would copy it at every read, so they are in an extra protobuf field, which raft passes on
// like any field that it does not know.
const (
	metadataField protowire.Number = 15
	metadataBytes                  = 1 + 3*8
)

func toRaft(e commitlog.Entry) *pb.Entry {
	entry := &pb.Entry{Index: new(e.Index), Term: new(e.Term), Data: e.Data}
	if e.Type == typeMembership {
		entry.Type = pb.EntryConfChange.Enum()
	}
	metadata := protowire.AppendTag(make([]byte, 0, 2+metadataBytes), metadataField, protowire.BytesType)
	metadata = append(metadata, metadataBytes, e.Type)
	for _, n := range [...]int64{e.Count, e.Time, e.Offset} {
		metadata = binary.BigEndian.AppendUint64(metadata, uint64(n))
	}
	entry.ProtoReflect().SetUnknown(metadata)
	return entry
}

func fromRaft(entry *pb.Entry) commitlog.Entry {
	e := commitlog.Entry{Index: entry.GetIndex(), Term: entry.GetTerm(), Data: entry.GetData()}
	if field := entry.ProtoReflect().GetUnknown(); len(field) == 2+metadataBytes {
		metadata := field[2:]
		e.Type = metadata[0]
		e.Count = int64(binary.BigEndian.Uint64(metadata[1:]))
		e.Time = int64(binary.BigEndian.Uint64(metadata[9:]))
		e.Offset = int64(binary.BigEndian.Uint64(metadata[17:]))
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
