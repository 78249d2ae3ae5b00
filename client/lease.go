package client

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// storeTimeout bounds the wait for a position to be stored at the end of a lease. It outlasts a failover.
	storeTimeout = 5 * time.Second
	// releaseTimeout bounds the wait for all Exchanges to hear of that end. The others let the lease expire.
	releaseTimeout = 500 * time.Millisecond
	// generationsPerRewind is the step to which a rewind rounds the generation up, so that a generation counts the rewinds.
	generationsPerRewind = 1 << 32
)

// nameLease is one attempt to hold a name, and to store its position.
//
// It acquires the name at every Exchange, oldest first, so that two attempts cannot wait for each other.
// Since the next holder must do so too, the lease is valid while any one Exchange renews it.
type nameLease struct {
	tracker *tracker
	conns   leaderConns
	// id is the name's, and holder stands for this lease.
	id, holder int64
	// rewinds makes it take the name from a holder that is alive.
	rewinds bool
	// The lease is valid until validFor has passed since began.
	began    time.Time
	validFor atomic.Int64
	// ctx ends the connections.
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	mu      sync.Mutex
	changed notify.Cond
	// queue is the last description of the queue, and parts has an entry for each of its Exchanges, oldest first.
	queue Queue
	parts []*leasePart
	// stored is the newest position that is known to be stored, anywhere.
	stored NamedSubscriber
	// latest is the last position that this lease was given. Its Generation is 0 until there is one.
	latest NamedSubscriber
	// unstoredSince is when latest got ahead of stored, or stored last moved.
	unstoredSince time.Time
	// standsBy is set once another holder was found, and releasing once the lease is being given up.
	standsBy, releasing bool
	// lost says why the lease can never be valid again, and ended why its connections have ended.
	lost, ended error
}

// leasePart is a lease's state at one Exchange.
type leasePart struct {
	epoch int64
	// asked is true from the first request for the lease until its release.
	asked, granted bool
	stored         NamedSubscriber
}

// startLease begins to acquire the name with this ID. The caller runs the tracker, and must release the lease.
func startLease(t *tracker, id int64, rewinds bool) *nameLease {
	l := &nameLease{tracker: t, id: id, holder: 1 + rand.Int64N(math.MaxInt64), rewinds: rewinds, began: time.Now()}
	l.conns = leaderConns{tracker: t, hello: wire.Hello{Service: wire.Name}, serve: l.converse, checkQueue: l.followQueue}
	if rewinds {
		l.conns.hello.Action = wire.Rewind
	}
	l.ctx, l.stop = context.WithCancelCause(t.client.ctx)
	l.running.Go(func() {
		err := l.conns.run(l.ctx)
		l.update(func() {
			l.ended = err
			l.lose(err)
		})
	})
	return l
}

func (l *nameLease) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

// await waits until done, which is called with the lock held, returns true. It fails once the lease is lost.
func (l *nameLease) await(ctx context.Context, done func() bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.changed.Until(ctx, &l.mu, func() bool { return l.lost != nil || done() })
	return cmp.Or(l.lost, err)
}

// awaitLoss returns why the lease is lost, or nil if ctx ends first.
func (l *nameLease) awaitLoss(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.changed.Until(ctx, &l.mu, func() bool { return l.lost != nil }) // The result shows which has happened.
	return l.lost
}

// lose ends the lease's validity for good. The caller holds the lock.
func (l *nameLease) lose(cause error) {
	l.lost = cmp.Or(l.lost, cause)
	l.validFor.Store(0)
}

// isValid reads the clock, since a process that was frozen must know before any of its timers has fired.
func (l *nameLease) isValid() bool { return int64(time.Since(l.began)) < l.validFor.Load() }

// isAcquired reports whether all Exchanges have granted the lease. The caller holds the lock.
func (l *nameLease) isAcquired() bool {
	return len(l.parts) > 0 && !slices.ContainsFunc(l.parts, func(p *leasePart) bool { return !p.granted })
}

// followQueue keeps a part for each Exchange. One that has ended has left its position in the description.
func (l *nameLease) followQueue(queue Queue) error {
	i := slices.IndexFunc(queue.Subscribers, func(s NamedSubscriber) bool { return s.ID == l.id })
	if i < 0 {
		return ErrNoSubscriber
	}
	l.update(func() {
		var parts []*leasePart
		for _, x := range queue.Exchanges {
			parts = append(parts, cmp.Or(l.part(x.Epoch), &leasePart{epoch: x.Epoch}))
		}
		slices.SortFunc(parts, func(a, b *leasePart) int { return cmp.Compare(a.epoch, b.epoch) })
		l.queue, l.parts = queue, parts
		l.noteStored(queue.Subscribers[i])
	})
	return nil
}

// part returns nil for an Exchange that has gone. The caller holds the lock.
func (l *nameLease) part(epoch int64) *leasePart {
	if i := slices.IndexFunc(l.parts, func(p *leasePart) bool { return p.epoch == epoch }); i >= 0 {
		return l.parts[i]
	}
	return nil
}

// noteStored takes note of a position that is stored somewhere. The caller holds the lock.
func (l *nameLease) noteStored(position NamedSubscriber) {
	switch {
	case l.latest.Generation != 0 && position.Generation > l.latest.Generation:
		l.lose(ErrDisplaced)
	case l.stored.ID == 0 || position.Compare(l.stored) > 0:
		l.stored, l.unstoredSince = position, time.Now()
	}
}

// converse sends one Exchange's leader a request whenever there is news, and else at each interval.
func (l *nameLease) converse(x Exchange, frames *leaderFrames) error {
	for {
		part, request := l.nextRequest(x.Epoch)
		if part == nil {
			return errExchangeRemoved
		}
		asked := time.Since(l.began)
		if err := wire.WriteDocument(frames.conn.Conn, request); err != nil {
			return err
		}
		var reply wire.NameReply
		if err := readDocument(frames, &reply); err != nil {
			l.tracker.needLookup.Notify() // The name may have been removed, or the Exchange have ended.
			return err
		}
		l.update(func() { l.handleReply(part, request, reply, asked) })
		if err := l.awaitNews(part); err != nil {
			return err
		}
	}
}

func readDocument(frames *leaderFrames, doc any) error {
	frame, err := frames.next()
	if err != nil {
		return err
	}
	return frame.Document(doc)
}

// awaitNews waits until part has something to say that cannot wait, or an interval has passed.
func (l *nameLease) awaitNews(part *leasePart) error {
	ctx, cancel := context.WithTimeout(l.ctx, wire.NameInterval)
	defer cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.changed.Until(ctx, &l.mu, func() bool { // The end of the interval is no failure.
		step := l.nextStep(part)
		return step == wire.Release || step == wire.Acquire && !part.asked || step == wire.Renew && l.shouldStore(part)
	})
	return l.ctx.Err()
}

// nextStep returns what to ask of an Exchange. The caller holds the lock.
func (l *nameLease) nextStep(part *leasePart) wire.NameStep {
	awaitsOlder := slices.ContainsFunc(l.parts, func(p *leasePart) bool { return p.epoch < part.epoch && !p.granted })
	switch {
	case l.releasing && part.asked:
		return wire.Release
	case l.lost != nil:
		return wire.Ping
	case part.granted:
		return wire.Renew
	case awaitsOlder && l.latest.Generation == 0:
		return wire.Ping
	}
	return wire.Acquire
}

// shouldStore reports whether an Exchange should get the latest position. That is so if its own offset has
// moved, so that an idle log does not grow, or if no other Exchange stores the position. The caller holds the lock.
func (l *nameLease) shouldStore(part *leasePart) bool {
	if l.latest.Generation == 0 || part.stored.Compare(l.latest) >= 0 {
		return false
	}
	overdue := l.stored.Compare(l.latest) < 0 && time.Since(l.unstoredSince) >= wire.NameInterval
	hasMoved := part.stored.Offset(part.epoch) != l.latest.Offset(part.epoch) || !slices.Equal(part.stored.NextValue, l.latest.NextValue)
	return overdue || part.stored.Generation != l.latest.Generation || hasMoved
}

func (l *nameLease) nextRequest(epoch int64) (*leasePart, wire.NameRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	part := l.part(epoch)
	if part == nil {
		return nil, wire.NameRequest{}
	}
	request := wire.NameRequest{Step: l.nextStep(part), ID: l.id, Holder: l.holder}
	switch {
	case request.Step == wire.Acquire:
		// Whoever has the name at one Exchange gets it at the others, so that it is never split for long.
		request.Preempt, part.asked = l.rewinds || l.isValid(), true
	case request.Step == wire.Release && l.latest.Generation != 0, request.Step == wire.Renew && l.shouldStore(part):
		request.Position = new(l.latest)
	}
	return part, request
}

// handleReply takes the reply to a request that was sent so long after began. The caller holds the lock.
func (l *nameLease) handleReply(part *leasePart, request wire.NameRequest, reply wire.NameReply, asked time.Duration) {
	part.stored = reply.Position
	l.noteStored(reply.Position)
	switch {
	case request.Step == wire.Release:
		part.asked = false
	case reply.Held && l.lost == nil:
		part.granted = true
		l.validFor.Store(max(l.validFor.Load(), int64(asked+wire.NameLease)))
	case request.Step == wire.Renew:
		l.lose(ErrDisplaced)
	case request.Step == wire.Acquire:
		l.standsBy = true
	}
}

// acquire waits until the name is held, and returns its position. It calls onStandby if another holds it.
func (l *nameLease) acquire(ctx context.Context, onStandby func()) (p Position, _ error) {
	var acquired bool
	settled := func() bool {
		if acquired = l.isAcquired(); acquired {
			p = positionOf(l.queue.ID, l.stored)
		}
		return acquired
	}
	if err := l.await(ctx, func() bool { return settled() || l.standsBy }); err != nil || acquired {
		return p, err
	}
	onStandby()
	err := l.await(ctx, settled)
	return p, err
}

// store has p stored soon, unless it is the last position again, and returns its version. The first position
// begins a generation, which outranks all that earlier holders have stored.
func (l *nameLease) store(p Position) NamedSubscriber {
	next := p.named()
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.latest
	hasSameOffsets := next.LastEpoch == last.LastEpoch && slices.Equal(next.Starts, last.Starts) && slices.Equal(next.Histories, last.Histories)
	if last.Generation != 0 && hasSameOffsets && slices.Equal(next.NextValue, last.NextValue) {
		return last
	}
	if l.stored.Compare(last) >= 0 {
		l.unstoredSince = time.Now()
	}
	next.Generation, next.Sequence = cmp.Or(last.Generation, l.nextGeneration()), last.Sequence+1
	l.latest = next
	l.changed.Broadcast()
	return next
}

// nextGeneration returns the generation that this lease begins. The caller holds the lock.
func (l *nameLease) nextGeneration() int64 {
	if l.rewinds {
		return (l.stored.Generation/generationsPerRewind + 1) * generationsPerRewind
	}
	return l.stored.Generation + 1
}

// countRewinds returns how often the name had been rewound when its newest known position was stored.
func (l *nameLease) countRewinds() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stored.Generation / generationsPerRewind
}

// awaitStored returns nil once some Exchange has stored this version, or a later one of this lease.
func (l *nameLease) awaitStored(ctx context.Context, version NamedSubscriber) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	isStored := func() bool { return l.stored.Compare(version) >= 0 }
	err := l.changed.Until(ctx, &l.mu, func() bool {
		awaitsRelease := l.releasing && l.ended == nil && l.isAsked()
		return isStored() || l.lost != nil && !awaitsRelease
	})
	switch {
	case isStored():
		return nil
	case err != nil:
		return errors.Join(err, l.conns.lastError())
	}
	return cmp.Or(l.ended, ErrDisplaced)
}

// isAsked reports whether an Exchange may take the lease for its holder or a standby. The caller holds the lock.
func (l *nameLease) isAsked() bool {
	return slices.ContainsFunc(l.parts, func(p *leasePart) bool { return p.asked })
}

// release stores the latest position, gives the name up, and closes the connections. It fails if that
// position is not stored.
func (l *nameLease) release() error {
	defer l.running.Wait()
	defer l.stop(ErrDisplaced) // That is what a later Commit reports.
	var latest NamedSubscriber
	l.update(func() {
		l.releasing, latest = true, l.latest
		l.lose(ErrDisplaced)
	})
	storing, cancel := context.WithTimeout(l.ctx, storeTimeout)
	defer cancel()
	err := l.awaitStored(storing, latest)

	releasing, cancel := context.WithTimeout(l.ctx, releaseTimeout)
	defer cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.changed.Until(releasing, &l.mu, func() bool { return l.ended != nil || !l.isAsked() }) // See releaseTimeout.
	return err
}
