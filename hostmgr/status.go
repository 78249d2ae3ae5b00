package hostmgr

import (
	"container/list"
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
	events           []versioned[bsonproto.Event]
	// stats has each Monitor's element of statsByAge, which lists their versioned statistics, the newest last.
	stats         map[*component]*list.Element
	statsByAge    list.List
	scaleRequests map[*component]cluster.ScaleRequest
	// version counts the changes to statistics and events, so that each session sends only the new ones.
	version int64
}

const (
	// maxEvents bounds the events that wait for a GCM.
	maxEvents = 256
	// maxStats bounds the statistics in one heartbeat. A GCM hears no other heartbeat while it decodes one.
	maxStats = 256
)

// versioned is a value, with the status's version at which it was set.
type versioned[T any] struct {
	value   T
	version int64
}

type versionedStats = versioned[bsonproto.QueueStats]

func newStatus() *status {
	return &status{
		result:        new(reconcileResult),
		stats:         map[*component]*list.Element{},
		scaleRequests: map[*component]cluster.ScaleRequest{},
	}
}

// update makes a change under the lock, and has a heartbeat sent at once.
func (s *status) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// setLeaving reports that the host is shutting down. With overdue, it can wait no longer for its Exchanges to retire.
func (s *status) setLeaving(overdue bool) {
	s.update(func() { s.leaving, s.overdue = true, overdue })
}

func (s *status) record(e bsonproto.Event) {
	s.update(func() {
		s.version++
		s.events = append(s.events[max(0, len(s.events)-maxEvents+1):], versioned[bsonproto.Event]{e, s.version})
	})
}

func (s *status) setResult(result *reconcileResult) { s.update(func() { s.result = result }) }

func (s *status) setStats(monitor *component, stats bsonproto.QueueStats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.stats[monitor]; monitor.unlisted || old != nil && reflect.DeepEqual(&old.Value.(*versionedStats).value, &stats) {
		return
	}
	s.dropStats(monitor)
	s.version++
	s.stats[monitor] = s.statsByAge.PushBack(&versionedStats{stats, s.version})
	s.changed.Broadcast()
}

// repeatStats puts a Monitor's statistics into the next heartbeats, although they have not changed.
func (s *status) repeatStats(monitor *component) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.stats[monitor]; e != nil {
		s.version++
		e.Value.(*versionedStats).version = s.version
		s.statsByAge.MoveToBack(e)
	}
}

func (s *status) dropStats(monitor *component) {
	if old := s.stats[monitor]; old != nil {
		s.statsByAge.Remove(old)
		delete(s.stats, monitor)
	}
}

// requestScaling replaces the Monitor's request. nil withdraws it.
func (s *status) requestScaling(monitor *component, request *cluster.ScaleRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if request == nil || monitor.unlisted {
		delete(s.scaleRequests, monitor)
		return
	}
	s.scaleRequests[monitor] = *request
	s.changed.Broadcast()
}

// unlist takes a stopped Monitor out of the status for good.
func (s *status) unlist(monitor *component) {
	s.mu.Lock()
	defer s.mu.Unlock()
	monitor.unlisted = true
	s.dropStats(monitor)
	delete(s.scaleRequests, monitor)
}

// sentVersions holds the versions that one GCM has been sent. A new session needs all statistics again, but no event.
type sentVersions struct{ stats, events int64 }

// heartbeat returns the status, with the events and the oldest statistics that are newer than sent, and advances sent.
// The channel is closed when the status next changes. Statistics that are left over wait for the next heartbeat.
func (s *status) heartbeat(sent *sentVersions) (cluster.Heartbeat, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	beat := s.result.Heartbeat
	beat.Leaving, beat.Overdue = s.leaving, s.overdue
	beat.ScaleRequests = slices.Collect(maps.Values(s.scaleRequests))
	for _, e := range s.events {
		if e.version > sent.events {
			beat.Events = append(beat.Events, e.value)
		}
	}
	sent.events = s.version
	var oldest *list.Element
	for e := s.statsByAge.Back(); e != nil && e.Value.(*versionedStats).version > sent.stats; e = e.Prev() {
		oldest = e
	}
	for e := oldest; e != nil && len(beat.Stats) < maxStats; e = e.Next() {
		stats := e.Value.(*versionedStats)
		beat.Stats, sent.stats = append(beat.Stats, stats.value), stats.version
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
