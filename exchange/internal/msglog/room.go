package msglog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/units"
)

// checkRoom says why the log may take no more messages, or returns nil.
func (s *Store) checkRoom() error {
	if err := s.diskFault(); err != nil {
		return fmt.Errorf("no room: %w", err)
	}
	limit := s.settings.MaxBytes
	if s.state.delayed.Count > 0 {
		if err := s.checkDelayed(limit); err != nil {
			return err
		}
	}
	if len(s.settings.Groups) > 0 {
		if err := s.checkGroups(limit); err != nil {
			return err
		}
	}
	if s.settings.WhenFull == bsonproto.RefuseNew && s.holdsAfter(s.state.start(), limit) {
		return fmt.Errorf("no room: the Exchange holds its limit of %s; raise --max-bytes, or wait for --max-age", units.FormatSize(limit))
	}
	return nil
}

func (s *Store) diskFault() error { return cmp.Or(s.config.DiskFault(), s.settings.ReplicasFull) }

// checkDelayed fails if delayed messages have filled the memory for their schedule, or most of the room that they
// share with failed jobs.
func (s *Store) checkDelayed(limit int64) error {
	delayed := s.state.delayed
	if kept, _ := s.state.kept(); delayed.Bytes+kept >= limit && delayed.Bytes > kept {
		return fmt.Errorf("no room: the Exchange holds its limit of %s in delayed messages; wait until some are due, or raise --max-bytes", units.FormatSize(limit))
	}
	if most := s.config.Memory.Limit() / memoryPerDelayed; delayed.Count >= most {
		return fmt.Errorf("no room: the Exchange holds %d delayed messages, the most that its host's memory allows; wait until some are due, or raise --max-memory", most)
	}
	return nil
}

// checkGroups names the group that has filled the log, if one has.
func (s *Store) checkGroups(limit int64) error {
	if bytes, _ := s.state.kept(); bytes+s.state.delayed.Bytes >= limit {
		name := s.groupWithLeast(func(g *jobs.State) int64 { return -g.Kept.Bytes })
		if slices.ContainsFunc(s.settings.Groups, func(g bsonproto.Group) bool { return g.Name == name && g.Ordered }) {
			return fmt.Errorf("no room: the Exchange holds its limit of %s in failed jobs and the backlogs of their keys, most of them of the "+
				"ordered group %s; mend what fails, retry or purge its dead jobs, purge the group, or raise --max-bytes", units.FormatSize(limit), name)
		}
		return fmt.Errorf("no room: the Exchange holds its limit of %s in failed jobs, most of them of the group %s; retry or purge its dead jobs, or raise --max-bytes",
			units.FormatSize(limit), name)
	}
	if s.holdsAfter(s.passedUpTo, limit) {
		s.passedUpTo = s.passedOffset() // Only now is it worth going through the jobs.
	}
	if s.holdsAfter(s.passedUpTo, limit) { // That alone proves nothing, since a log at its limit holds a little more.
		if name, passed := s.longestBacklog(); s.holdsAfter(passed, limit) {
			return fullOfJobs(limit, name)
		}
	}
	// Failed jobs cannot be copied, or not as fast as messages come, or a new group cannot find its start.
	if s.holdsAfter(min(s.passedUpTo, s.state.copiedUpTo()), 2*limit+maxCopyLag) {
		return fullOfJobs(limit, s.groupWithLeast(func(g *jobs.State) int64 { return min(g.Passed(), g.CopiedUpTo()) }))
	}
	return nil
}

func fullOfJobs(limit int64, group string) error {
	return fmt.Errorf("no room: the Exchange holds its limit of %s in jobs that the group %s has not finished; "+
		"give that group workers, resume it, purge or remove it, or raise --max-bytes", units.FormatSize(limit), group)
}

// maxCopyLag is about what may be published between two rounds of upkeep.
const maxCopyLag = 256 << 20

// holdsAfter reports whether the messages after an offset, with those on their way, take so many bytes.
func (s *Store) holdsAfter(offset, bytes int64) bool {
	if s.state.Offset <= offset {
		return false
	}
	if s.leadership != nil && s.state.usage.end().bookkeeping > 0 { // Otherwise the log itself counts them.
		bytes -= s.leadership.unappliedBytes
	}
	return s.messageBytesAfter(offset) >= bytes
}
