package replica

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/roq-go/roq/internal/storage/commitlog"
)

// The files beside the segments.
const (
	voteFile       = "vote"
	checkpointFile = "checkpoint"
)

// hardState is the latest term that a member has seen, and whom it voted for in that term.
type hardState struct {
	Member uint64 `json:"member"`
	Term   uint64 `json:"term"`
	Vote   uint64 `json:"vote"`
}

// store is a member's directory. It writes in an order that lets a start recover from a crash at any point.
type store struct {
	dir       string
	log       *commitlog.Log
	hardState hardState
}

// openLog opens or creates a member's commit log.
func openLog(config Config) (*commitlog.Log, error) {
	if err := checkIdentity(config); err != nil {
		return nil, err
	}
	l, err := commitlog.Open(config.Dir, config.Storage)
	switch {
	case !errors.Is(err, fs.ErrNotExist) || IsDamage(err):
		return l, err
	case !config.Create:
		return nil, fmt.Errorf("%s: %w", config.Dir, ErrMissing)
	case len(config.Founders) > 0:
		return commitlog.Create(config.Dir, foundingCheckpoint(config).Base, config.Storage)
	}
	return commitlog.Create(config.Dir, commitlog.Point{}, config.Storage)
}

func checkIdentity(config Config) error {
	if config.Create && len(config.Founders) > 0 {
		if _, ok := find(config.Founders, config.Member); !ok {
			return fmt.Errorf("member %d is not among the founders: open it without any, and it waits to be added", config.Member)
		}
		return checkIDs(config.Founders)
	}
	return checkIDs([]Member{{ID: config.Member}})
}

// load returns the checkpoint, which is zero if the member still waits for its first snapshot.
func (s *store) load(config Config) (checkpoint, error) {
	if err := s.loadHardState(); err != nil {
		return checkpoint{}, err
	}
	data, err := s.log.LoadFile(checkpointFile)
	if errors.Is(err, fs.ErrNotExist) {
		return s.initialize(config)
	}
	if err != nil {
		return checkpoint{}, err
	}
	c, err := decodeCheckpoint(data)
	if err != nil {
		return c, s.damage(checkpointFile, err)
	}
	if c.RaftApplied == 0 { // A crash may have come in the middle of install.
		if err := s.startLogAt(c.Base); err != nil {
			return c, err
		}
	}
	switch base, last := s.log.Base(), s.log.Last(); {
	case s.hardState.Term < last.Term:
		return c, s.damage(voteFile, errors.New("it is missing, or older than the log"))
	case c.Applied < base.Index:
		return c, s.damage(checkpointFile, errors.New("it is older than the log's first entry"))
	case last.Index < c.RaftApplied:
		return c, fmt.Errorf("%s: %w: the log ends at entry %d, but had reached %d", s.dir, errLostData, last.Index, c.RaftApplied)
	}
	return c, nil
}

func (s *store) loadHardState() error {
	data, err := s.log.LoadFile(voteFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	self := s.hardState.Member
	if err := json.Unmarshal(data, &s.hardState); err != nil {
		return s.damage(voteFile, err)
	}
	if s.hardState.Member != self {
		return s.damage(voteFile, fmt.Errorf("it belongs to member %d, not %d, so the directory is a copy of another replica's", s.hardState.Member, self))
	}
	return nil
}

// initialize handles a directory without a checkpoint. That is damage unless the member has never taken part in
// its Raft group.
func (s *store) initialize(config Config) (checkpoint, error) {
	c, last := foundingCheckpoint(config), s.log.Last().Index
	switch {
	case config.Create && len(config.Founders) > 0 && last <= c.Base.Index && s.hardState.Term <= c.Base.Term:
		if err := s.saveHardState(c.Base.Term, 0); err != nil {
			return c, err
		}
		return c, s.install(c)
	case last == 0:
		return checkpoint{}, nil
	}
	return c, s.damage(checkpointFile, errors.New("it is missing"))
}

func (s *store) damage(name string, cause error) error {
	return &commitlog.DamageError{File: filepath.Join(s.dir, name), Cause: cause}
}

func (s *store) saveHardState(term, vote uint64) error {
	next := hardState{Member: s.hardState.Member, Term: term, Vote: vote}
	if next == s.hardState {
		return nil
	}
	s.hardState = next
	return s.writeHardState()
}

func (s *store) writeHardState() error { return s.log.SaveFile(voteFile, encodeJSON(s.hardState)) }

func (s *store) saveCheckpoint(c checkpoint) error { return s.log.SaveFile(checkpointFile, c.encode()) }

// install saves a snapshot's checkpoint and then resets the commit log. After a crash between the two, load does
// the reset.
func (s *store) install(c checkpoint) error {
	c.RaftApplied = 0
	if err := s.saveCheckpoint(c); err != nil {
		return err
	}
	return s.startLogAt(c.Base)
}

func (s *store) startLogAt(base commitlog.Point) error {
	if s.log.Base().Index >= base.Index {
		return nil
	}
	return s.log.Reset(base)
}

// knownCommit returns an index that is sure to be committed, given that applied is. The commit
// index is not saved, but raft is safe only if a member that holds a membership change acts on the
// one before it. A leader proposes a change only once the previous one is committed.
func (s *store) knownCommit(applied uint64) (uint64, error) {
	commit, latestChange := applied, applied
	for next, end := applied+1, s.log.Last().Index+1; next < end; {
		entries, err := s.log.Read(next, end, maxAppendBytes)
		if err != nil {
			return 0, err
		}
		for _, e := range entries {
			if e.Type == typeMembership {
				commit, latestChange = latestChange, e.Index
			}
		}
		next += uint64(len(entries))
	}
	return commit, nil
}
