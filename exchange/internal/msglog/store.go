// Package msglog is a durable Exchange's message log: the state machine of a Raft group whose entries
// are the messages themselves.
//
// The leader proposes each publisher's batches (session.go). Every replica applies the committed
// records (apply.go) to its state (state.go), and the leader then confirms them. Readers follow the
// applied records through a cursor (cursor.go). The leader also enforces retention (maintain.go), and
// records the progress of groups of workers (groups.go), whose failed jobs outlive retention (kept.go).
// So do delayed messages (delay.go), until the leader stores them like any others (release.go). In a keyed queue
// it takes only its own keys (home.go), stores each ID once (id.go), and passes keys to other Exchanges (handover.go).
package msglog

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// ErrNotLeader means that this replica does not lead, or has stopped leading.
var ErrNotLeader = replica.ErrNotLeader

// Replica is what a [Store] needs of its member of the Raft group. Package replica documents the methods.
type Replica interface {
	Run(context.Context) error
	Propose(replica.Leadership, replica.Proposal) error
	AwaitCapacity(context.Context, replica.Leadership) error
	ConfirmLeadership(context.Context, replica.Leadership) error
	Log() *commitlog.Log
	Trim(offset int64)
	TrimForFullDisk(offset int64)
	IsInHole(offset int64) bool
	AwaitRepair(ctx context.Context, hole error)
	Fail(error)
}

// Config is what a [Store] depends on.
type Config struct {
	// OpenReplica opens the member of the Raft group, which drives the given state machine.
	OpenReplica func(replica.StateMachine) (Replica, error)
	// Clock stamps the records, and tells their age.
	Clock  clock.Wall
	Memory *memory.Budget
	// DiskFault says why the disk should take no more messages, or returns nil.
	DiskFault func() error
	// StartGroup is called for each group of workers when this replica begins to lead it. It must
	// neither block nor call the Store.
	StartGroup func(*Group)
	// OpenSource connects to the source of a keyed queue's move, and OnMoveFailed gets the error of each failed attempt.
	OpenSource   func(context.Context, bsonproto.Queue) (SourceConn, error)
	OnMoveFailed func(error)
	// OnHome is called when a leader's keys have changed. It must neither block nor call the Store.
	OnHome func()
}

// Settings are the part of the cluster's desired state that the leader enforces.
type Settings struct {
	bsonproto.Storage
	// Queue describes a keyed queue, and is zero for any other.
	Queue bsonproto.Queue
	// ID and Epoch are the Exchange's, and Level is the cluster's level.
	ID    int
	Epoch int64
	Level int
	// Sealed makes the Exchange refuse new publishers, and close once it is empty.
	Sealed bool
	// Running is false while the queue is stopped.
	Running bool
	// ReplicasFull says why the other replicas can take no more, or is nil.
	ReplicasFull error
	// Groups and Subscribers are the queue's, as of the cluster state's Revision.
	Groups      []bsonproto.Group
	Subscribers []bsonproto.NamedSubscriber
	Revision    int64
}

func (s *Settings) segmentBytes() int64 {
	const segmentsPerLimit, smallest, largest = 8, 64 << 10, 64 << 20
	return min(max(s.MaxBytes/segmentsPerLimit, smallest), largest)
}

// Store is one replica of a message log. It is safe for concurrent use.
type Store struct {
	config  Config
	replica Replica
	log     *commitlog.Log // nil until the replica is open
	opened  time.Time

	mu sync.Mutex
	// changed is broadcast when state or leadership has changed.
	changed    notify.Cond
	state      state
	settings   Settings
	leadership *leadership // nil unless this replica leads
	// passedUpTo is the last result of passedOffset, which is costly. The true value is no lower.
	passedUpTo int64
	// lastTrim is the index that was applied last when the replica was last asked to trim.
	lastTrim int64
	// exports hold up the trims of what they have yet to read.
	exports []*Export
	// wakeReleaser is notified when there may be something to do for delayed messages.
	wakeReleaser notify.Signal
	// wakeKeyKeeper is notified when the leadership or the settings have changed.
	wakeKeyKeeper notify.Signal
	ageClock      ageClock
	samples       offsetSamples
	// arrivals records when the entries after lastAtOpen, or in its place, were applied. An earlier process wrote the
	// others, or they came with a snapshot, by the uptime restoredAt.
	arrivals   arrivals
	lastAtOpen commitlog.Point
	restoredAt time.Duration
	// idClockSeenAt is an uptime by which the log's clock had reached the state's time.
	idClockSeenAt time.Duration
	// duplicates counts those that this replica has confirmed.
	duplicates int64
}

// leadership is what the store keeps during one [replica.Leadership], an unbroken period in which this replica leads.
type leadership struct {
	id replica.Leadership
	// ctx ends with the leadership.
	ctx context.Context
	end context.CancelFunc
	// publishers has the last session of each publisher that is connected, or whose batches are not all applied.
	publishers map[uint64]*Session
	groups     map[int64]*Group // by ID
	// home and lag are the last that were proposed, or else the state's.
	home    keyspace.Home
	lag     lag
	names   namedSubscribers
	delayed delayed
	values  lastValues
	skipped expiredSet
	ids     rememberedIDs
	// proposedOffset and proposedMicros are the offset and the time that the last proposal will have in the log.
	proposedOffset, proposedMicros int64
	// unappliedLeases holds the memory of each batch that is proposed and not yet applied, oldest first.
	unappliedLeases                   []*memory.Lease
	unappliedBytes                    int64
	barriersProposed, barriersApplied int
	// expired is the offset up to which retention would delete messages, and trimProposed that of the furthest
	// trim that was proposed.
	expired, trimProposed          int64
	historyProposed, closeProposed bool
}

// Open opens the store and its replica. The caller must call Run.
func Open(config Config) (*Store, error) {
	s := &Store{
		config: config, opened: time.Now(), state: newState(), lastAtOpen: commitlog.Point{Index: math.MaxUint64, Term: math.MaxUint64},
		wakeReleaser: notify.NewSignal(), wakeKeyKeeper: notify.NewSignal(),
	}
	s.ageClock.origin = config.Clock.Now().Round(0)
	member, err := config.OpenReplica(stateMachine{s}) // This may apply entries.
	if err != nil {
		return nil, err
	}
	s.replica, s.log = member, member.Log()
	s.lastAtOpen = s.log.Last()
	return s, nil
}

// Run runs the replica until ctx ends, or the replica fails.
func (s *Store) Run(ctx context.Context) error {
	s.mu.Lock()
	s.lastTrim = s.state.Index
	s.replica.Trim(s.state.TrimmedUpTo) // The last process may have ended before it could.
	s.mu.Unlock()

	var maintainer sync.WaitGroup
	defer maintainer.Wait()
	maintaining, stop := context.WithCancel(ctx)
	defer stop()
	maintainer.Go(func() { s.maintain(maintaining) })
	maintainer.Go(func() { s.runReleasers(maintaining) })
	maintainer.Go(func() { s.keepKeys(maintaining) })
	return s.replica.Run(ctx)
}

// uptime is the store's steady clock, which a step of the wall clock does not move.
func (s *Store) uptime() time.Duration { return time.Since(s.opened) }

// ageNow reads the ageClock. The caller holds the lock.
func (s *Store) ageNow() time.Time { return s.ageAt(s.config.Clock.Now()) }

// ageAt is ageNow for a reading of the wall clock that was just taken.
func (s *Store) ageAt(wall time.Time) time.Time {
	return s.ageClock.now(wall, s.uptime(), time.Duration(s.settings.MaxAgeMillis)*time.Millisecond)
}

// Configure replaces the settings.
func (s *Store) Configure(settings Settings) {
	s.log.SetSegmentBytes(settings.segmentBytes())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings = settings
	s.passedUpTo = 0 // A new group may need older messages.
	s.wakeKeyKeeper.Notify()
	s.reconcileGroups()
	if s.leadership != nil {
		s.reconcileNames(s.leadership)
	}
}

// LeadershipContext returns a context that lasts while this replica leads, and false if it does not lead.
func (s *Store) LeadershipContext() (context.Context, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leadership == nil {
		return nil, false
	}
	return s.leadership.ctx, true
}

// AwaitClosed returns nil once the Exchange, sealed and empty, has ended for good.
func (s *Store) AwaitClosed(ctx context.Context) error {
	return s.await(ctx, func() bool { return s.state.Closed })
}

// await waits until done, which is called with the lock held, returns true.
func (s *Store) await(ctx context.Context, done func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed.Until(ctx, &s.mu, done)
}

// LargestBatch returns the size of the largest batch that was ever stored. An earlier, higher limit may
// have let that in.
func (s *Store) LargestBatch() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.LargestBatch
}

// Status is what a [Store] holds now.
type Status struct {
	Messages, Bytes int64
	Leads           bool
	Home            keyspace.Home
	// Only a leader sets Delayed, Expired and Named.
	Delayed, Expired int64
	Named            []bsonproto.NamedSubscriberStats
	// RememberedIDs is a leader's, and Duplicates counts those that this replica has confirmed.
	RememberedIDs, Duplicates int64
	// LastValues counts the values of a leader's own keys.
	LastValues int64
	// Full says why a leader refuses messages, or is empty.
	Full string
	// End is the last offset once the Exchange has closed, and nil before.
	End *int64
	// Positions are those of named subscribers that it had stored then.
	Positions []bsonproto.NamedSubscriber
}

// Status returns the store's status.
func (s *Store) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := Status{Messages: s.state.Offset - s.state.start(), Leads: s.leadership != nil, Home: s.state.home()}
	if status.Messages != 0 {
		status.Bytes = s.messageBytesAfter(s.state.start())
	}
	if s.state.Closed {
		status.End, status.Positions = new(s.state.Offset), s.storedPositions()
	}
	var fullOfIDs error
	status.Duplicates = s.duplicates
	if l := s.leadership; l != nil {
		status.RememberedIDs, fullOfIDs = s.idStatus(l)
		status.Delayed, status.Expired, status.Named = s.state.delayed.Count, l.skipped.total, s.namedStats(l)
		status.LastValues = s.valuesAtHome(l)
	}
	if status.Leads && !s.settings.Sealed {
		if err := cmp.Or(s.checkRoom(), fullOfIDs, s.checkValues(s.leadership)); err != nil {
			status.Full = err.Error()
		}
	}
	return status
}

// failOnDamage returns err. If that is damage which cannot be repaired, it also stops the replica, so
// that the replica is rebuilt and the damage never served.
func (s *Store) failOnDamage(err error) error {
	if replica.IsDamage(err) {
		s.replica.Fail(err)
	}
	return err
}
