package hostmgr

import (
	"reflect"
	"sync"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/internal/wake"
)

// status is what the host has to tell the GCMs.
type status struct {
	mu      sync.Mutex
	news    wake.Cond
	applied int64
	starts  []cluster.Start
	load    cluster.Load
	figures map[*figures]struct{}
	// version counts the changes to figures, so that each session sends only those it has not.
	version int64
}

// figures are the live statistics of one of this host's Monitors.
type figures struct {
	status    *status
	stats     bsonproto.QueueStats
	version   int64
	withdrawn bool
}

func newStatus() *status { return &status{figures: map[*figures]struct{}{}} }

func (s *status) setApplied(revision int64, starts []cluster.Start) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.applied, s.starts = revision, starts
	s.news.Broadcast()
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

func (f *figures) withdraw() {
	f.status.mu.Lock()
	defer f.status.mu.Unlock()
	f.withdrawn = true
	delete(f.status.figures, f)
}

// heartbeat returns the status with the figures that are newer than *sent, and advances *sent.
// The channel is closed when there is more to tell.
func (s *status) heartbeat(sent *int64) (cluster.Heartbeat, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	beat := cluster.Heartbeat{Applied: s.applied, Load: s.load, Starts: s.starts}
	if *sent < s.version {
		for f := range s.figures {
			if f.version > *sent {
				beat.Stats = append(beat.Stats, f.stats)
			}
		}
		*sent = s.version
	}
	return beat, s.news.Next()
}
