// Package stored is a durable Exchange's messages: the state machine on top of a Raft group whose log
// is the message log. The leader takes batches (writer.go) and enforces retention (upkeep.go), and
// any replica can be read (cursor.go).
package stored

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// Store is one replica.
type Store struct {
	*replica.Group
	// diskFault says why the disk should take no more messages, or returns nil.
	diskFault func() error
	memory    *memory.Budget
	clock     clock.Wall

	dispatching sync.WaitGroup
	asideBytes  atomic.Int64
	callers     callers

	mu sync.Mutex
	// unfinished is the offset from which groups needed the log when that was last looked at.
	unfinished int64
	changed    notify.Cond
	ledger     ledger
	settings   Settings
	term       *term // nil unless it leads
	// opened is where the steady time of ages and milestones counts from.
	opened     time.Time
	ages       ageClock
	milestones milestones
	// arrivals leave out the entries up to inherited, which an earlier run wrote.
	arrivals  arrivals
	inherited uint64
}

// Settings are the part of the desired state that the leader enforces.
type Settings struct {
	bsonproto.Storage
	// Epoch is the Exchange's.
	Epoch int64
	// Level is the cluster's.
	Level  int
	Sealed bool
	NoRoom error
	// Groups are the queue's at Revision.
	Groups   []bsonproto.Group
	Revision int64
}

// term is one unbroken spell of leading.
type term struct {
	lease replica.Lease
	ctx   context.Context
	end   context.CancelFunc
	// writers are the publishers that are connected, or have batches that are not applied yet.
	writers map[uint64]*writer
	// unapplied counts the proposed records that hold messages.
	unapplied int
	// storing has the memory of each of them, the oldest first.
	storing []*memory.Lease
	// probes counts the probes that were proposed, and probed those that were applied.
	probes, probed int
	hasHistory     bool
	// trimmed is the furthest trim that was proposed.
	trimmed     int64
	closing     bool
	dispatchers map[int64]*Dispatcher // by their group's ID
}

// Open opens the replica. The caller must call Run.
func Open(config replica.Config, diskFault func() error, budget *memory.Budget, wall clock.Wall) (_ *Store, err error) {
	s := &Store{diskFault: diskFault, memory: budget, clock: wall, ledger: ledger{senders: map[uint64]sender{}, groups: map[int64]*jobs.State{}}}
	s.opened = time.Now()
	s.ages.lead = wall.Now().Round(0)
	config.Machine, config.Memory = machine{s}, budget.Pool(memory.Following)
	s.inherited = math.MaxUint64 // Opening may apply entries.
	s.Group, err = replica.Open(config)
	if err != nil {
		return s, err
	}
	s.inherited = s.Log().Last().Index
	return s, nil
}

// Run takes part in the group until ctx ends, or the replica fails.
func (s *Store) Run(ctx context.Context) error {
	keeping, stop := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() { s.keep(keeping) })
	s.Trim(s.start()) // in case the last run ended before it could
	running, leave := context.WithCancel(context.WithoutCancel(ctx))
	defer leave()
	keeper.Go(func() {
		<-keeping.Done()
		s.recordLastAcks()
		leave()
	})
	err := s.Group.Run(running)
	stop()
	keeper.Wait()
	machine{s}.Lead(0)
	s.dispatching.Wait()
	return err
}

// recordLastAcks keeps the jobs that were just done from running again after a graceful stop.
func (s *Store) recordLastAcks() {
	ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
	defer cancel()
	for _, d := range s.dispatchers() {
		_ = d.Commit(ctx) // else they do, which is allowed
	}
}

func (s *Store) start() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger.Start
}

// Configure takes the latest settings.
func (s *Store) Configure(settings Settings) {
	const segmentsPerLimit, smallest, largest = 8, 64 << 10, 64 << 20
	s.Log().SetSegmentBytes(min(max(settings.MaxBytes/segmentsPerLimit, smallest), largest))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings = settings
	s.unfinished = 0 // a new group may need more
	s.lookAtGroups()
}

// Term returns a context that lasts while this replica leads, and false if it does not.
func (s *Store) Term() (context.Context, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term == nil {
		return nil, false
	}
	return s.term.ctx, true
}

// AwaitTerm is Term for a caller that can wait.
func (s *Store) AwaitTerm(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed.Until(ctx, &s.mu, func() bool { return s.term != nil })
}

// AwaitClosed returns nil once the Exchange, sealed and empty, has ended for good.
func (s *Store) AwaitClosed(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed.Until(ctx, &s.mu, func() bool { return s.ledger.Closed })
}

// End returns the last offset once the Exchange has closed, and nil before.
func (s *Store) End() *int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ledger.Closed {
		return nil
	}
	return new(s.ledger.Offset)
}

// Largest bounds the messages that are stored, which an earlier, higher limit may have let in.
func (s *Store) Largest() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger.Largest
}

// Retained returns how much the replica holds.
func (s *Store) Retained() (messages, bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if messages = s.ledger.Offset - s.ledger.Start; messages == 0 {
		return 0, 0
	}
	return messages, s.Log().BytesAfter(s.ledger.Start)
}

// machine is the Store as its group sees it.
type machine struct{ *Store }

func (m machine) Apply(e commitlog.Entry) error {
	h, body, err := wire.Parse(e.Data)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		err = m.ledger.apply(e, h, body)
	}
	if err != nil {
		return err
	}
	if e.Count > 0 && e.Index > m.inherited {
		m.arrivals.add(time.Since(m.opened), e.Offset-e.Count)
	}
	if h.Kind == progress && m.term != nil && m.term.dispatchers[h.Seq] != nil {
		d := m.term.dispatchers[h.Seq]
		d.applied++
		d.work.Notify()
	}
	if h.Kind == probe && m.term != nil {
		m.term.probed++
	}
	if h.Kind == wire.Messages && m.term != nil {
		m.term.unapplied--
		m.term.releaseStored(1)
		m.confirm(h.Publisher)
	}
	if h.Kind == trim && m.Group != nil {
		m.Trim(m.ledger.Start)
	}
	m.changed.Broadcast()
	return nil
}

// checkpoint is the ledger as it is saved.
type checkpoint struct {
	Ledger  ledger
	Senders []sender
	Groups  []savedGroup
}

type savedGroup struct {
	ID    int64
	State []byte // a jobs.Delta
}

func (m machine) Checkpoint() []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	saved := checkpoint{Ledger: m.ledger, Senders: slices.Collect(maps.Values(m.ledger.senders))}
	for id, state := range m.ledger.groups {
		saved.Groups = append(saved.Groups, savedGroup{id, state.Whole().Append(nil)})
	}
	return bsonproto.Marshal(saved)
}

func (m machine) Restore(data []byte) error {
	var saved checkpoint
	if len(data) > 0 {
		if err := level.Decode(data, &saved); err != nil {
			return err
		}
	}
	saved.Ledger.senders, saved.Ledger.groups = map[uint64]sender{}, map[int64]*jobs.State{}
	for _, g := range saved.Groups {
		if err := saved.Ledger.applyProgress(g.ID, g.State); err != nil {
			return err
		}
	}
	for _, s := range saved.Senders {
		saved.Ledger.senders[uint64(s.ID)] = s
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ledger = saved.Ledger
	m.changed.Broadcast()
	return nil
}

func (m machine) Lead(lease replica.Lease) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term != nil {
		m.term.end()
		m.term.releaseStored(len(m.term.storing))
		m.term = nil
	}
	if lease != 0 {
		m.term = &term{lease: lease, writers: map[uint64]*writer{}, dispatchers: map[int64]*Dispatcher{}}
		m.term.ctx, m.term.end = context.WithCancel(context.Background())
		m.lookAtGroups()
	}
	m.changed.Broadcast()
}
