package replica

import (
	"errors"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// stagedTerm is the term of every entry of a staged log.
const stagedTerm = 1

// Staged is a commit log that is being filled from outside any Raft group, to found one later.
type Staged struct{ log *commitlog.Log }

// CreateStaged makes a log whose first entry follows the given index and offset. The caller must close it.
func CreateStaged(dir string, options commitlog.Options, index uint64, offset int64) (*Staged, error) {
	options.TailBytes = 1 // Nobody reads it, and the entries' data may then be used again.
	l, err := commitlog.Create(dir, commitlog.Point{Index: index, Term: stagedTerm, Offset: offset}, options)
	if err != nil {
		return nil, err
	}
	return &Staged{l}, nil
}

// Append adds entries, which need no Term. An entry of neither TypeProposal nor TypeLost must be of the type 0.
func (s *Staged) Append(entries []commitlog.Entry) error {
	for i := range entries {
		entries[i].Term = stagedTerm
	}
	return s.log.Append(entries)
}

// Finish makes the log durable, with the state machine's state at its end.
func (s *Staged) Finish(state []byte) error {
	if err := s.log.Sync(); err != nil {
		return err
	}
	placeholder := Member{ID: 1, Voter: true} // A checkpoint needs a voter, whom only AdoptStaged knows.
	return s.log.SaveFile(checkpointFile, checkpoint{Applied: s.log.Last().Index, Base: s.log.Base(), Members: []Member{placeholder}, state: state}.encode())
}

// Close closes the log's files. It may be called many times.
func (s *Staged) Close() error { return s.log.Close() }

// AdoptStaged gives the finished staged log in config.Dir to a new Raft group, whose only member is config.Member.
// After a crash it can be repeated, until [HasFounded].
func AdoptStaged(config Config) (err error) {
	config.Create = false
	l, err := openLog(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	data, err := l.LoadFile(checkpointFile)
	if err != nil {
		return err
	}
	c, err := decodeCheckpoint(data)
	if err != nil {
		return err
	}
	if c.Applied != l.Last().Index {
		return &commitlog.DamageError{File: config.Dir, Cause: errors.New("the imported log has lost its end")}
	}
	return foundAlone(config, l, c.state)
}
