package hostmgr

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// status is what the host has to tell the GCMs.
type status struct {
	mu                         sync.Mutex
	news                       notify.Cond
	outcome                    *outcome
	leaving, overdue, diskFull bool
	wishes                     map[*figures]cluster.Wish
	events                     []versionedEvent
	load                       cluster.Load
	figures                    map[*figures]struct{}
	// version counts the changes to figures and events, so that each session sends only those it has not.
	version int64
}

// maxEvents bounds the events that wait for a GCM.
const maxEvents = 256

type versionedEvent struct {
	bsonproto.Event
	version int64
}

// figures are the live statistics and the wish of one of this host's Monitors.
type figures struct {
	status    *status
	stats     bsonproto.QueueStats
	version   int64
	withdrawn bool
}

func newStatus() *status {
	return &status{outcome: new(outcome), figures: map[*figures]struct{}{}, wishes: map[*figures]cluster.Wish{}}
}

func (s *status) setLeaving(overdue bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving, s.overdue = true, overdue
	s.news.Broadcast()
}

func (s *status) record(e bsonproto.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	s.events = append(s.events[max(0, len(s.events)-maxEvents+1):], versionedEvent{e, s.version})
	s.news.Broadcast()
}

func (s *status) setOutcome(o *outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcome = o
	s.news.Broadcast()
}

func (s *status) setDiskFull(full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.diskFull = full
}

func (s *status) setLoad(load cluster.Load) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.load = load
}

func (s *status) currentLoad() cluster.Load {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.load
}

func (s *status) newFigures() *figures { return &figures{status: s} }

func (f *figures) set(stats bsonproto.QueueStats) {
	s := f.status
	s.mu.Lock()
	defer s.mu.Unlock()
	if !f.withdrawn && !reflect.DeepEqual(f.stats, stats) {
		s.version++
		f.stats, f.version, s.figures[f] = stats, s.version, struct{}{}
		s.news.Broadcast()
	}
}

func (f *figures) wish(w *cluster.Wish) {
	s := f.status
	s.mu.Lock()
	defer s.mu.Unlock()
	if w == nil || f.withdrawn {
		delete(s.wishes, f)
		return
	}
	s.wishes[f] = *w
	s.news.Broadcast()
}

func (f *figures) withdraw() {
	f.status.mu.Lock()
	defer f.status.mu.Unlock()
	f.withdrawn = true
	delete(f.status.figures, f)
	delete(f.status.wishes, f)
}

// told holds the versions that one GCM has had. A new session needs all figures again, but no event.
type told struct{ figures, events int64 }

// heartbeat returns the status with what is newer than sent, and advances that. The channel is closed
// when there is more to tell.
func (s *status) heartbeat(sent *told) (cluster.Heartbeat, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	beat := s.outcome.Heartbeat
	beat.Load, beat.Leaving, beat.Overdue, beat.Load.DiskFull = s.load, s.leaving, s.overdue, s.diskFull
	beat.Wishes = slices.Collect(maps.Values(s.wishes))
	if sent.figures < s.version {
		for _, e := range s.events {
			if e.version > sent.events {
				beat.Events = append(beat.Events, e.Event)
			}
		}
		for f := range s.figures {
			if f.version > sent.figures {
				beat.Stats = append(beat.Stats, f.stats)
			}
		}
		*sent = told{s.version, s.version}
	}
	return beat, s.news.Next()
}

func (s *status) fault() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leaving {
		return errors.New("shutting down")
	}
	return errors.Join(s.outcome.faults...)
}
