package stored

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// jobTick is how often deadlines and back-offs are looked at, and lazyTicks how often a cursor is
	// recorded that has only passed messages for others.
	jobTick   = 50 * time.Millisecond
	lazyTicks = 10
	// maxAsideBytes bounds an Exchange's copies of dead jobs, which are part of every checkpoint.
	maxAsideBytes = 8 << 20
	loadsPerTick  = 4096
)

// Dispatcher is the I/O around one group's [jobs.Board], for one term: it feeds the board from the
// log, and records its progress there. Its lock is taken before the store's.
type Dispatcher struct {
	// Life ends with the term, or when the group is removed.
	Life  context.Context
	end   context.CancelFunc
	store *Store
	term  *term
	group bsonproto.Group
	ready chan struct{} // closed once there is a board
	work  notify.Signal

	mu       sync.Mutex
	board    *jobs.Board
	hungry   notify.Cond
	ahead    readAhead
	aside    int64 // its share of the store's asideBytes
	proposed int64
	// applied counts those of its records that are. The store's lock guards it.
	applied int64
}

func newDispatcher(s *Store, t *term, group bsonproto.Group) *Dispatcher {
	d := &Dispatcher{store: s, term: t, group: group, ready: make(chan struct{}), work: notify.NewSignal()}
	d.ahead.pool, d.ahead.interrupt = s.memory.Pool(memory.Jobs), func() {}
	d.ahead.large = d.ahead.pool.Lease()
	d.Life, d.end = context.WithCancel(t.ctx)
	return d
}

// Do calls change with the board and the time, and then acts on what it did.
func (d *Dispatcher) Do(change func(board *jobs.Board, now int64)) {
	d.with(func(board *jobs.Board, now int64) {
		change(board, now)
		d.ahead.follow(board)
		board.MakeOffers(now)
		d.store.asideBytes.Add(board.AsideBytes - d.aside)
		if d.aside = board.AsideBytes; board.WantsMore() {
			d.hungry.Broadcast()
		}
	})
	d.work.Notify()
}

func (d *Dispatcher) with(use func(board *jobs.Board, now int64)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.board != nil {
		use(d.board, d.store.clock.Now().UnixMicro())
	}
}

func (d *Dispatcher) run() {
	defer d.end()
	cursor, err := d.takeOver()
	if err == nil {
		var feeder sync.WaitGroup
		feeder.Go(func() { d.failOn(d.feed(cursor)) })
		d.failOn(d.tend())
		d.end()
		feeder.Wait()
		d.with(func(*jobs.Board, int64) {
			d.store.asideBytes.Add(-d.aside)
			d.ahead.count(0, 0)
			d.board = nil
		})
	}
	d.failOn(err)
}

func (d *Dispatcher) failOn(err error) {
	if err != nil && d.Life.Err() == nil && !errors.Is(err, ErrNotLeader) {
		d.store.Fail(err)
	}
}

func (d *Dispatcher) takeOver() (*Cursor, error) {
	s := d.store
	var first int64
	err := s.withScratch(d.Life, func() (err error) {
		first, err = s.startOf(d.group)
		return err
	})
	if err != nil && !commitlog.IsHole(err) { // it then starts before the hole, and misses nothing
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.ledger.groups[d.group.ID]
	if state == nil {
		state = &jobs.State{Cursor: max(min(first, s.ledger.Offset), s.ledger.Start, d.term.trimmed)}
		if err := d.propose(state.Whole()); err != nil {
			return nil, err
		}
	}
	d.board = jobs.NewBoard(d.group, state, d.store.clock.Now().UnixMicro())
	d.board.Ended = s.callers.tell
	close(d.ready)
	return s.newCursor(state.Cursor, d.ahead.pool), nil
}

// tend does what time brings about, and records progress: at once, but one record at a time, so that
// a record covers all the acks that came during the last one's fsync.
func (d *Dispatcher) tend() error {
	// A tick must not wait for memory, so the lease stays in line from one tick to the next.
	room := d.ahead.pool.Lease()
	defer room.Release()
	atOnce, cancel := context.WithCancel(d.Life)
	cancel()
	var tick <-chan time.Time
	for ticks := 0; ; {
		lazily := true
		select {
		case <-d.work:
		case <-tick:
			ticks++
			tick, lazily = nil, ticks%lazyTicks != 0
			d.with(func(board *jobs.Board, _ int64) { d.ahead.tick(board) })
			if err := d.loadDue(atOnce, &room); err != nil {
				return err
			}
		case <-d.Life.Done():
			return nil
		}
		if err := d.record(lazily, false); err != nil {
			return err
		}
		d.with(func(board *jobs.Board, _ int64) {
			if tick == nil && !board.Idle() {
				tick = time.After(jobTick)
			}
		})
	}
}

// loadDue reads the jobs that are to be tried again or set aside. If ctx ends before the lease has
// room for a large one, it reads none.
func (d *Dispatcher) loadDue(ctx context.Context, lease *memory.Lease) error {
	room := func() bool { return d.store.asideBytes.Load() < maxAsideBytes }
	var due []jobs.Job
	d.Do(func(board *jobs.Board, now int64) {
		board.Expire(now)
		due = board.Due(now, loadsPerTick, room())
	})
	if len(due) > 0 && d.store.Largest() > memory.Large && lease.Wait(ctx, d.store.readCost()) != nil {
		return nil
	}
	defer lease.Release()
	reader := d.Reader()
	for _, job := range due {
		if job.Copy == nil && d.store.Lacks(job.Offset) {
			continue // it is due again at each tick, until the log is repaired
		}
		m, err := reader(job)
		if errors.Is(err, commitlog.ErrTrimmed) || commitlog.IsHole(err) {
			continue // it was acked meanwhile, or waits likewise
		}
		if err != nil {
			return err
		}
		more := true
		if d.Do(func(board *jobs.Board, _ int64) { more = board.Load(m, room()) }); !more {
			break
		}
	}
	return nil
}

// Reader returns a function that gives a job's message. It is quick for jobs in the order of offsets.
func (d *Dispatcher) Reader() func(jobs.Job) (jobs.Message, error) {
	var rest []byte // the messages after offset at, in the entry that was read last
	var at, end int64
	var layout zmtp.Layout
	return func(job jobs.Job) (jobs.Message, error) {
		body := job.Copy
		if body == nil {
			if job.Offset <= at || job.Offset > end {
				e, err := d.store.entryOf(job.Offset)
				if err != nil {
					return jobs.Message{}, err
				}
				rest, at, end = e.Data[wire.HeaderSize:], e.Offset-e.Count, e.Offset
			}
			rest, at = skipMessages(rest, job.Offset-1-at), job.Offset-1
			body = rest
		}
		m := scanJob(&layout, body)
		m.Offset, m.Time, m.Bytes = job.Offset, job.Time, slices.Clone(m.Bytes)
		return m, nil
	}
}

// entryOf returns the entry that holds the message at offset.
func (s *Store) entryOf(offset int64) (commitlog.Entry, error) {
	index, err := s.Log().SeekOffset(offset - 1)
	for err == nil {
		var entries []commitlog.Entry
		entries, err = s.Log().Read(index, math.MaxInt64, readSize)
		if h, damaged := errors.AsType[commitlog.Hole](err); damaged && h.To().Offset < offset {
			index, err = h.To().Index+1, nil
		}
		for _, e := range entries {
			if index++; e.Offset-e.Count >= offset {
				return commitlog.Entry{}, commitlog.ErrTrimmed
			} else if e.Offset >= offset {
				return e, nil
			}
		}
	}
	return commitlog.Entry{}, s.check(err)
}

// record proposes the board's changes, unless its last record is still on its way and they can wait.
func (d *Dispatcher) record(lazily, urgent bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	if d.board == nil || d.Life.Err() != nil {
		return ErrNotLeader
	}
	if d.applied < d.proposed && !urgent {
		return nil
	}
	if delta, changed := d.board.Delta(lazily); changed {
		return d.propose(delta)
	}
	return nil
}

func (d *Dispatcher) propose(delta jobs.Delta) error {
	h := wire.Header{Kind: progress, Seq: d.group.ID}
	d.proposed++
	return d.store.propose(d.term, delta.Append(h.AppendBare(nil)), 0)
}

// Commit returns when all that the board has done so far is replicated.
func (d *Dispatcher) Commit(ctx context.Context) error {
	if err := d.record(false, true); err != nil {
		return err
	}
	d.mu.Lock()
	proposed := d.proposed
	d.mu.Unlock()
	s := d.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.changed.Until(ctx, &s.mu, func() bool { return d.applied >= proposed || d.Life.Err() != nil }); err != nil {
		return err
	}
	return d.Life.Err()
}
