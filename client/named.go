package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/notify"
)

const (
	// commitInterval is how often a named subscriber stores its position while it reads.
	commitInterval = 100 * time.Millisecond
	// finishTimeout is how long Close lets a running loop finish the message that it has.
	finishTimeout = 250 * time.Millisecond
)

// errTurnOver ends the merger of a [turn]. The subscription goes on.
var errTurnOver = errors.New("the subscriber no longer holds its name")

// namedReader is the part of a [Subscriber] that has a name. It acquires the name, reads from the stored
// position for one [turn], and acquires the name again if it was displaced.
type namedReader struct {
	tracker *tracker
	config  SubscriberConfig
	// id is the name's, which a name that was removed and created anew does not share.
	id int64
	// until is where a subscriber with UntilEnd stops.
	until Position

	mu      sync.Mutex
	changed notify.Cond
	// turn is the present or last one, and lease the present or last attempt at one.
	turn     *turn
	lease    *nameLease
	standsBy bool
	// looping is true while the program is in a loop over the messages. If that has ended in good order,
	// atClose is the position after its last message, in the turn atCloseTurn.
	looping     bool
	atClose     Position
	atCloseTurn *turn
	// ended says why the subscription is over, and closeErr why its last position is not stored.
	ended, closeErr error

	// Only the goroutine that reads uses the other fields.
	// reading is the turn whose merger the subscriber has.
	reading *turn
	// failed is true if the program's last message made a handler fail, or a loop panic.
	failed bool
}

// turn is an unbroken period in which a subscriber reads under its name.
type turn struct {
	lease  *nameLease
	merger *merger
	start  Position
	// rewinds is how often the name had been rewound when the turn began.
	rewinds int64

	// The program has handled all up to before, and all of current but its last unhandled messages. So a
	// message costs one atomic write, and the position is right while the program is busy with the next.
	mu        sync.Mutex
	before    Position
	current   delivery
	unhandled atomic.Int64
	remote    remoteProgress
}

// commit has the position after the last handled message stored soon, and returns its version.
func (t *turn) commit() NamedSubscriber {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, d := t.before.compact(), t.current
	d.messages.Count = t.unhandled.Load()
	p.advance(&d)
	return t.lease.store(p)
}

func (t *turn) setHandled(before Position, current delivery) {
	current.messages.Bytes, current.buffer = nil, nil
	t.mu.Lock()
	defer t.mu.Unlock()
	t.before, t.current = before.compact(), current
	t.unhandled.Store(current.messages.Count)
}

func (n *namedReader) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	n.changed.Broadcast()
}

func (n *namedReader) describe(err error) error {
	if _, hasQueue := errors.AsType[*namedError](err); hasQueue || errors.Is(err, ErrNoQueue) {
		return err
	}
	return subscriberError(n.config.Queue, n.config.Name, err)
}

// run takes one turn after another, until ctx ends, the name or queue is removed, or the caller is refused.
func (n *namedReader) run(ctx context.Context) {
	onStandby := sync.OnceFunc(func() {
		if n.config.OnStandby != nil {
			n.config.OnStandby()
		}
		n.update(func() { n.standsBy = true })
	})
	for {
		lease := startLease(n.tracker, n.id, false)
		n.update(func() { n.lease = lease })
		err := n.takeTurn(ctx, lease, onStandby)
		storeErr := lease.release()
		remote := n.config.Remote
		if ctx.Err() == nil && errors.Is(err, ErrDisplaced) && (remote == nil || n.turn == nil) {
			continue
		}
		n.update(func() {
			n.ended = n.describe(err)
			// A subscriber that was displaced, or has lost its name, has no position left to store.
			if errors.Is(storeErr, context.DeadlineExceeded) {
				n.closeErr = n.describe(fmt.Errorf("the last position may not be stored, so some messages may come again: %w", storeErr))
			}
		})
		if remote != nil && remote.OnEnd != nil {
			remote.OnEnd(n.ended)
		}
		return
	}
}

// takeTurn acquires the name, and reads until ctx ends or the lease is lost. It returns why it has ended.
func (n *namedReader) takeTurn(ctx context.Context, lease *nameLease, onStandby func()) error {
	start, err := lease.acquire(ctx, onStandby)
	if err != nil {
		return err
	}
	rewinds := lease.countRewinds()
	if remote := n.config.Remote; remote != nil {
		start = remote.Resume.resume(start, rewinds)
	}
	// No later holder can take the same generation once one position of it is stored.
	if err := lease.awaitStored(ctx, lease.store(start)); err != nil {
		return err
	}
	t := &turn{lease: lease, merger: newMerger(n.tracker, n.config, start.origin(), n.until), start: start, rewinds: rewinds, before: start}
	reading, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	var merging sync.WaitGroup
	merging.Go(func() { t.merger.run(reading) })
	n.update(func() { n.turn = t })

	err = t.commitRegularly(ctx)
	stop(errTurnOver)
	merging.Wait()
	if errors.Is(err, ErrClosed) && !n.config.ManualCommit && n.config.Remote == nil {
		n.handleLast(t)
	}
	t.commit()
	return err
}

// commitRegularly stores what the program has handled, until ctx ends or the lease is lost.
func (t *turn) commitRegularly(ctx context.Context) error {
	for {
		interval, cancel := context.WithTimeout(ctx, commitInterval)
		lost := t.lease.awaitLoss(interval)
		cancel()
		if err := cmp.Or(context.Cause(ctx), lost); err != nil {
			return err
		}
		t.commit()
	}
}

// handleLast counts the last message as handled at Close, if the program has finished with it in good order.
func (n *namedReader) handleLast(t *turn) {
	ctx, cancel := context.WithTimeout(context.Background(), finishTimeout)
	defer cancel()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changed.Until(ctx, &n.mu, func() bool { return !n.looping }) == nil && n.atCloseTurn == t {
		t.setHandled(n.atClose, delivery{})
	}
}

// awaitOpen waits until the subscriber reads under its name, or is a standby.
func (n *namedReader) awaitOpen(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	n.mu.Lock()
	defer n.mu.Unlock()
	err := n.changed.Until(ctx, &n.mu, func() bool { return n.turn != nil || n.standsBy || n.ended != nil })
	switch {
	case err == nil:
		return n.ended
	case n.lease == nil:
		return openingError(n.config.Queue, err, nil)
	}
	return openingError(n.config.Queue, err, n.lease.conns.lastError())
}

// beginLoop is called when the program begins a loop over the messages.
func (n *namedReader) beginLoop() {
	n.update(func() { n.looping, n.atCloseTurn = true, nil })
	if t := n.reading; n.failed && t != nil { // The next turn begins with the message that was not handled.
		t.lease.update(func() { t.lease.lose(ErrDisplaced) })
		n.reading = nil
	}
	n.failed = false
}

// endLoop is called when that loop ends, in good order or by a panic.
func (n *namedReader) endLoop(s *Subscriber, panics bool) {
	n.failed = n.failed || panics
	n.update(func() {
		n.looping = false
		if !n.failed && n.reading != nil {
			n.atClose, n.atCloseTurn = s.yielded(), n.reading
		}
	})
}

// markHandled counts all that s has yielded as handled.
func (n *namedReader) markHandled(s *Subscriber) {
	switch {
	case n.config.Remote != nil: // Its program says what is handled, so this only passes the messages that were not selected.
		if s.moved {
			n.reading.skipTo(s.yielded())
		}
	case s.moved:
		n.reading.setHandled(s.position, s.current)
	default:
		n.reading.unhandled.Store(s.current.messages.Count)
	}
	s.moved = false
}

// mayRead reports whether the subscriber holds its name, and has the merger of that turn.
func (n *namedReader) mayRead() bool { return n.reading != nil && n.reading.lease.isValid() }

// beforeNext is called when the program asks for the next message. It waits until s may read.
func (n *namedReader) beforeNext(ctx context.Context, s *Subscriber) error {
	if n.reading != nil && (!n.config.ManualCommit || !s.uncommitted) {
		n.markHandled(s)
	}
	for !n.mayRead() {
		t, err := n.awaitTurn(ctx)
		if err != nil {
			return err
		}
		if t != n.reading {
			s.restart(t.merger, t.start)
			n.reading = t
		}
	}
	return nil
}

// awaitTurn returns a turn whose lease is valid.
func (n *namedReader) awaitTurn(ctx context.Context) (t *turn, _ error) {
	for {
		n.mu.Lock()
		err := n.changed.Until(ctx, &n.mu, func() bool { return n.turn != t || n.ended != nil })
		t, err = n.turn, cmp.Or(err, n.ended)
		n.mu.Unlock()
		if err != nil {
			return nil, err
		}
		if t.lease.await(ctx, t.lease.isValid) == nil {
			return t, nil
		}
	}
}

// Commit counts all that was yielded as handled, and returns once the queue has stored that. Only the
// reading goroutine may call it. It fails with [ErrDisplaced] if the subscriber has lost its name
// meanwhile, after which it may go on reading.
func (s *Subscriber) Commit(ctx context.Context) error {
	n := s.named
	if n == nil {
		return errors.New("only a subscriber with a name can commit: set SubscriberConfig.Name, or save its Position")
	}
	if n.reading == nil {
		return nil
	}
	n.markHandled(s)
	n.failed, s.uncommitted = false, false
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	err := n.reading.lease.awaitStored(ctx, n.reading.commit())
	if err != nil && s.closed.Load() {
		err = ErrClosed
	}
	return n.describe(err)
}

// Abort is [Subscriber.Close] for a program that has failed: the last message does not count as handled,
// so the next subscriber of this name gets it again.
func (s *Subscriber) Abort() error { return s.close(errAborted) }

var errAborted = errors.New("the subscriber was aborted")
