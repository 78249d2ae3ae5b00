package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime/debug"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	heartbeatTicks = 2
	// A follower campaigns after between one and two times electionTicks of silence.
	electionTicks  = 7
	maxAppendBytes = 1 << 20
	// maxInflightBytes and maxInflightAppends bound what one follower has not yet answered.
	maxInflightBytes   = 8 << 20
	maxInflightAppends = 512
)

func newRaft(n *node, commit uint64) (*raft.RawNode, error) {
	return raft.NewRawNode(&raft.Config{
		ID:                        n.config.Member,
		Storage:                   raftStorage{n, commit},
		Applied:                   n.raftApplied,
		HeartbeatTick:             heartbeatTicks,
		ElectionTick:              electionTicks,
		MaxSizePerMsg:             maxAppendBytes,
		MaxCommittedSizePerReady:  maxBacklogBytes,
		MaxInflightBytes:          maxInflightBytes,
		MaxInflightMsgs:           maxInflightAppends,
		PreVote:                   true,
		CheckQuorum:               true,
		StepDownOnRemoval:         true,
		DisableProposalForwarding: !n.config.Forward,
		Logger:                    raftLogger{n.config.Logger},
	})
}

// recoverPanic turns a panic into an error. Raft panics when its storage fails, and on messages that contradict
// what it knows, and neither may stop the process's other replicas.
func recoverPanic(n *node, work func() error) (err error) {
	defer func() {
		switch cause := recover(); {
		case n.readFailure != nil:
			err = n.readFailure
		case cause != nil:
			n.config.Logger.Error("a replica stopped on a panic", "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("the replica met a state that should be impossible: %v", cause)
		}
	}()
	return work()
}

// raftStorage implements raft.Storage on a node's commit log.
type raftStorage struct {
	node        *node
	firstCommit uint64
}

func (s raftStorage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	saved := s.node.store.hardState
	return &pb.HardState{Term: new(saved.Term), Vote: new(saved.Vote), Commit: new(s.firstCommit)}, confState(s.node.members), nil
}

func (s raftStorage) FirstIndex() (uint64, error) { return s.node.log.Base().Index + 1, nil }
func (s raftStorage) LastIndex() (uint64, error)  { return s.node.log.Last().Index, nil }

func (s raftStorage) Term(index uint64) (uint64, error) {
	if index > s.node.log.Last().Index {
		return 0, raft.ErrUnavailable
	}
	term, err := s.node.log.Term(index)
	return term, s.translate(err)
}

func (s raftStorage) Entries(lo, hi, maxBytes uint64) ([]*pb.Entry, error) {
	limit := int(min(maxBytes, math.MaxInt32))
	if entries := s.node.unapplied.read(lo, hi, limit); len(entries) > 0 {
		return convert(entries, toRaft), nil
	}
	entries, err := s.node.log.Read(lo, hi, limit)
	if commitlog.IsHole(err) && lo <= s.node.raftApplied {
		return nil, nil // These entries are for another member, and raft asks for them again after each heartbeat.
	}
	return convert(entries, toRaft), s.translate(err)
}

// Snapshot is unavailable until the leader has applied an entry of its own term. Its state is then at least as new
// as any that an earlier leader sent, so no member's state ever goes back.
func (s raftStorage) Snapshot() (*pb.Snapshot, error) {
	if s.node.appliedTerm != s.node.store.hardState.Term {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	c := s.node.checkpoint()
	c.RaftApplied = 0
	return &pb.Snapshot{Data: c.encode(), Metadata: c.metadata()}, nil
}

// translate returns raft's form of an error of the commit log. It also keeps a failure for recoverPanic, since
// raft's panic may hold only its text.
func (s raftStorage) translate(err error) error {
	if errors.Is(err, commitlog.ErrTrimmed) {
		return raft.ErrCompacted
	}
	if err != nil {
		s.node.readFailure = err
	}
	return err
}

// raftLogger drops what raft says about each append, and logs what it says about each election at debug level.
type raftLogger struct{ logger *slog.Logger }

func (raftLogger) Debug(...any)                  {}
func (raftLogger) Debugf(string, ...any)         {}
func (l raftLogger) Info(v ...any)               { l.logger.Debug(fmt.Sprint(v...)) }
func (l raftLogger) Infof(f string, v ...any)    { l.logger.Debug(fmt.Sprintf(f, v...)) }
func (l raftLogger) Warning(v ...any)            { l.logger.Info(fmt.Sprint(v...)) }
func (l raftLogger) Warningf(f string, v ...any) { l.logger.Info(fmt.Sprintf(f, v...)) }
func (l raftLogger) Error(v ...any)              { l.logger.Error(fmt.Sprint(v...)) }
func (l raftLogger) Errorf(f string, v ...any)   { l.logger.Error(fmt.Sprintf(f, v...)) }
func (raftLogger) Fatal(v ...any)                { panic(fmt.Sprint(v...)) }
func (raftLogger) Fatalf(f string, v ...any)     { panic(fmt.Sprintf(f, v...)) }
func (raftLogger) Panic(v ...any)                { panic(fmt.Sprint(v...)) }
func (raftLogger) Panicf(f string, v ...any)     { panic(fmt.Sprintf(f, v...)) }
