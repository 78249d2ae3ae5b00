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

// status is what the host reports to the GCMs in its heartbeats.
type status struct {
	mu               sync.Mutex
	changed          notify.Cond
	result           *reconcileResult
	leaving, overdue bool
	scaleRequests    map[*monitorStatus]cluster.ScaleRequest
	events           []versionedEvent
	monitors         map[*monitorStatus]struct{}
	// version counts the changes to statistics and events, so that each session sends only the new ones.
	version int64
}

// maxEvents bounds the events that wait for a GCM.
const maxEvents = 256

type versionedEvent struct {
	bsonproto.Event
	version int64
}

// monitorStatus is what one of this host's Monitors adds to the status: its queue's statistics and its request for
// scaling.
type monitorStatus struct {
	status  *status
	stats   bsonproto.QueueStats
	version int64
	removed bool
}

func newStatus() *status {
	return &status{result: new(reconcileResult), monitors: map[*monitorStatus]struct{}{}, scaleRequests: map[*monitorStatus]cluster.ScaleRequest{}}
}

// setLeaving reports that the host is shutting down. With overdue, it can wait no longer for its Exchanges to retire.
func (s *status) setLeaving(overdue bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving, s.overdue = true, overdue
	s.changed.Broadcast()
}

func (s *status) record(e bsonproto.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	s.events = append(s.events[max(0, len(s.events)-maxEvents+1):], versionedEvent{e, s.version})
	s.changed.Broadcast()
}

func (s *status) setResult(result *reconcileResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.result = result
	s.changed.Broadcast()
}

func (s *status) newMonitorStatus() *monitorStatus { return &monitorStatus{status: s} }

func (m *monitorStatus) setStats(stats bsonproto.QueueStats) {
	s := m.status
	s.mu.Lock()
	defer s.mu.Unlock()
	if !m.removed && !reflect.DeepEqual(m.stats, stats) {
		s.version++
		m.stats, m.version, s.monitors[m] = stats, s.version, struct{}{}
		s.changed.Broadcast()
	}
}

// requestScaling replaces the Monitor's request. nil withdraws it.
func (m *monitorStatus) requestScaling(request *cluster.ScaleRequest) {
	s := m.status
	s.mu.Lock()
	defer s.mu.Unlock()
	if request == nil || m.removed {
		delete(s.scaleRequests, m)
		return
	}
	s.scaleRequests[m] = *request
	s.changed.Broadcast()
}

// remove takes a stopped Monitor out of the status for good.
func (m *monitorStatus) remove() {
	m.status.mu.Lock()
	defer m.status.mu.Unlock()
	m.removed = true
	delete(m.status.monitors, m)
	delete(m.status.scaleRequests, m)
}

// sentVersions holds the versions that one GCM has been sent. A new session needs all statistics again, but no event.
type sentVersions struct{ stats, events int64 }

// heartbeat returns the status, with the statistics and events that are newer than sent, and advances sent. The
// channel is closed when the status next changes.
func (s *status) heartbeat(sent *sentVersions) (cluster.Heartbeat, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	beat := s.result.Heartbeat
	beat.Leaving, beat.Overdue = s.leaving, s.overdue
	beat.ScaleRequests = slices.Collect(maps.Values(s.scaleRequests))
	if sent.stats < s.version {
		for _, e := range s.events {
			if e.version > sent.events {
				beat.Events = append(beat.Events, e.Event)
			}
		}
		for m := range s.monitors {
			if m.version > sent.stats {
				beat.Stats = append(beat.Stats, m.stats)
			}
		}
		*sent = sentVersions{s.version, s.version}
	}
	return beat, s.changed.Next()
}

// fault says why the host is not ready, or returns nil.
func (s *status) fault() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leaving {
		return errors.New("shutting down")
	}
	return errors.Join(s.result.faults...)
}
