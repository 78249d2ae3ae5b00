package replica

import (
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// Replay returns the state machine's state at the end of a salvaged commit log, given its state up to the index
// applied. If the checkpoint is lost, state is nil and applied is the commit log's base.
type Replay func(l *commitlog.Log, state []byte, applied uint64) ([]byte, error)

// Salvage gives the commit log in config.Dir, whichever member's it was, to a new Raft group whose only member is
// config.Member. All its entries count as committed, and those that are damaged become entries of TypeLost. The
// Raft group needs a new name, so that no former member can reach it. After a crash Salvage can be repeated.
func Salvage(config Config, replay Replay, pace func(bytes int64) error) (err error) {
	l, err := commitlog.Salvage(config.Dir, config.Storage, TypeLost, pace)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	base, last := l.Base(), l.Last()
	if base.Index == 0 {
		return errors.New("the replica has never been given a log")
	}
	data, err := l.LoadFile(checkpointFile)
	if err != nil && !IsDamage(err) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	old, err := decodeCheckpoint(data)
	if err != nil || old.Applied < base.Index || old.Applied > last.Index {
		old = checkpoint{Applied: base.Index}
	}
	state, err := replay(l, old.state, old.Applied)
	if err != nil {
		return err
	}
	return foundAlone(config, l, state)
}

// foundAlone makes config.Member the only member of a Raft group, whose state at the end of l is given.
func foundAlone(config Config, l *commitlog.Log, state []byte) error {
	base, last := l.Base(), l.Last()
	s := &store{dir: config.Dir, log: l, hardState: hardState{Member: config.Member, Term: last.Term}}
	self := Member{ID: config.Member, Address: config.Transport.self, Voter: true}
	if err := s.saveCheckpoint(checkpoint{Applied: last.Index, RaftApplied: last.Index, Base: base, Members: []Member{self}, state: state}); err != nil {
		return err
	}
	return s.writeHardState() // This comes last, because HasFounded looks at it.
}

// HasFounded reports whether Salvage or AdoptStaged has finished. From then on it must not be repeated.
func HasFounded(config Config) (bool, error) {
	data, err := commitlog.LoadFile(config.Dir, config.Storage, voteFile)
	if IsDamage(err) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	var b hardState
	if err == nil {
		err = json.Unmarshal(data, &b)
	}
	return b.Member == config.Member, err
}
