package replica

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// checkpoint is the result of applying all entries up to Applied. On disk and in a snapshot it is one line of
// JSON, and then the state machine's bytes.
type checkpoint struct {
	Applied uint64 `json:"applied"`
	// RaftApplied is node.raftApplied, so this member's commit log is known to reach it. It is 0 in a snapshot,
	// where the commit log is to start anew at Base.
	RaftApplied uint64          `json:"held"`
	Base        commitlog.Point `json:"base"`
	Revision    int64           `json:"revision"`
	Members     []Member        `json:"members"`
	state       []byte
}

func (c checkpoint) encode() []byte { return append(append(encodeJSON(c), '\n'), c.state...) }

func encodeJSON(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // Only an unsupported type fails, which no input can cause.
	}
	return data
}

func decodeCheckpoint(data []byte) (checkpoint, error) {
	var c checkpoint
	header, state, _ := bytes.Cut(data, []byte("\n"))
	if err := json.Unmarshal(header, &c); err != nil {
		return c, fmt.Errorf("unreadable checkpoint: %w", err)
	}
	if c.Base.Index == 0 || c.Applied < c.Base.Index || c.Base.Offset < 0 || len(confState(c.Members).Voters) == 0 {
		return c, errors.New("a checkpoint needs a voter, and a state no older than its log")
	}
	if len(state) > 0 {
		c.state = state
	}
	return c, checkIDs(c.Members)
}

// foundingCheckpoint is what all founders start from. Since it stands for entry 1, which is in
// nobody's log, every later member starts with a snapshot.
func foundingCheckpoint(config Config) checkpoint {
	c := checkpoint{Applied: 1, Base: commitlog.Point{Index: 1, Term: 1}, state: config.Initial}
	for _, m := range config.Founders {
		m.Voter = true
		c.Members = append(c.Members, m)
	}
	return c
}

func (c checkpoint) metadata() *pb.SnapshotMetadata {
	return &pb.SnapshotMetadata{Index: new(c.Base.Index), Term: new(c.Base.Term), ConfState: confState(c.Members)}
}

func confState(members []Member) *pb.ConfState {
	state := &pb.ConfState{AutoLeave: new(false)}
	for _, m := range members {
		if m.Voter {
			state.Voters = append(state.Voters, m.ID)
		} else {
			state.Learners = append(state.Learners, m.ID)
		}
	}
	return state
}
