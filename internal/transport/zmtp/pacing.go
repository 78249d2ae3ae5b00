package zmtp

import (
	"context"
	"errors"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/roq-go/roq/internal/memory"
)

// This file is all that RoQ does about a peer that reads slowly. A write never blocks, so the writer
// paces itself, in one of two ways:
//
//   - If its messages exist only in memory, it writes while the outbox has room (HasRoom, or Round for
//     many peers). Without room it waits in AwaitProgress, which slows the publishers. Once the peer
//     is Stalled, it drops that peer's messages instead.
//   - If its messages can wait in a log, it writes until the peer is Behind, and then waits in CatchUp
//     for as long as that takes.
//
// In both cases, the outbox disconnects a stalled peer that holds memory which others need.

const (
	// BehindBytes is how many bytes may wait in an outbox before its peer is behind.
	BehindBytes = 256 << 10
	// clientStall is how long RoQ's Go client may make no progress, and still count as reading.
	clientStall = time.Second
	// zeromqStall is that time for a ZeroMQ socket, which cannot say that it reads. libzmq leaves TCP
	// alone until its program has taken 500 messages, which at 50 a second takes 10 s.
	zeromqStall = 12 * time.Second
	// overLimitStall is that time for every peer while the outboxes together are over their limit.
	overLimitStall = 2 * time.Second
)

// The reasons for which an outbox disconnects its peer.
var (
	ErrOverTotal    = errors.New("the peer reads nothing, and the buffers of all subscribers are over --max-pending-total")
	ErrMemoryNeeded = errors.New("the peer reads nothing, and others need the memory that waits for it: see --max-memory")
)

// HasRoom reports whether the outbox is within the limits, for one peer and for all.
func (c *Conn) HasRoom() bool { return c.out.limits.allows(c.Pending(), 0) }

// IsFull reports whether the outbox of an accepted connection is at the limit for one peer. Unlike
// HasRoom, it does not depend on what others hold.
func (c *Conn) IsFull() bool { return c.Pending() >= c.out.limits.PerPeer }

// Round checks for room, as HasRoom does, during one write to many peers. It counts what the earlier
// peers will get, so that they are not all given the same room. The zero value is ready for use.
type Round struct{ promised int64 }

// Admit reports whether c has room, and if so counts on size bytes being written to it.
func (r *Round) Admit(c *Conn, size int) bool {
	pending := c.Pending()
	room := c.out.limits.allows(pending, r.promised)
	if room && pending > 0 { // As a rule, an empty outbox stays empty.
		r.promised += int64(size)
	}
	return room
}

// Progress returns when the peer last made progress, and a channel that is closed when the socket
// next takes bytes from the outbox, or fails.
func (c *Conn) Progress() (last time.Time, next <-chan struct{}) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	return c.out.progress, c.out.shrunk.Next()
}

// NoteProgress records that the peer has said that it reads, which its socket may show only much later.
func (c *Conn) NoteProgress() {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.out.progress = time.Now()
}

// Stalled reports whether the peer has made no progress for so long that nobody should wait for it.
func (c *Conn) Stalled() bool { return c.StalledFor(0) }

// StalledFor reports whether the peer is [Conn.Stalled], and has made no progress for at least d.
func (c *Conn) StalledFor(d time.Duration) bool {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	return time.Since(c.out.progress) >= max(d, c.out.stallLimit())
}

func (o *outbox) stallLimit() time.Duration {
	if o.conn.profile.GoClient {
		return clientStall
	}
	return zeromqStall
}

// AwaitProgress waits until the outbox shrinks or the peer is stalled, and at most for limit. It
// returns at once if the outbox is empty, and fails only if ctx has ended.
func (c *Conn) AwaitProgress(ctx context.Context, limit time.Duration) error {
	last, shrunk := c.Progress()
	if c.Pending() == 0 {
		return nil
	}
	select {
	case <-shrunk:
	case <-time.After(min(limit, c.out.stallLimit()-time.Since(last))):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// AwaitPending waits until the outbox holds at most limit bytes.
func (c *Conn) AwaitPending(ctx context.Context, limit int64) error {
	o := &c.out
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.shrunk.Until(ctx, &o.mu, func() bool { return c.Pending() <= limit }); err != nil {
		return err
	}
	return o.err
}

// behindLimit returns [BehindBytes], or 0 while the memory budget is under pressure.
func (c *Conn) behindLimit() int64 {
	if c.profile.Out.BudgetUnderPressure() {
		return 0
	}
	return BehindBytes
}

// Behind reports whether more than [BehindBytes] wait for the peer, or any bytes while memory is short.
func (c *Conn) Behind() bool { return c.Pending() > c.behindLimit() }

// CatchUp waits until the peer is not [Conn.Behind].
func (c *Conn) CatchUp(ctx context.Context) error { return c.AwaitPending(ctx, c.behindLimit()) }

// CatchUpHolding is CatchUp for a writer that holds messages meanwhile. If the peer stalls while
// others wait for the memory of those messages, it is disconnected.
func (c *Conn) CatchUpHolding(ctx context.Context) error {
	c.out.holders.Add(1)
	defer c.out.holders.Add(-1)
	return c.CatchUp(ctx)
}

// checkStall follows a write that has timed out, and returns why the peer must be disconnected, or
// nil. Only a write shows that a peer has stalled, so first writes to very many peers can pass the
// limits, and this brings the total back. The cluster's own connections are exempt.
func (o *outbox) checkStall(written int64) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if written > 0 || o.conn.profile.IsHost || o.limits == nil {
		return nil
	}
	waiting := 0 // counts those that wait for the kinds of memory that are held for this peer
	if slices.ContainsFunc(o.pins, func(p pin) bool { return p.large }) {
		_, waiting = o.conn.profile.Out.Needed()
	}
	if o.holders.Load() > 0 {
		small, large := o.conn.profile.Source.Needed()
		waiting = max(waiting, small+large) // The two counts overlap.
	}
	stalled, limit := time.Since(o.progress), memory.StallLimit(o.stallLimit(), waiting)
	switch {
	case stalled > overLimitStall && o.limits.Pending() > o.limits.Total:
		return ErrOverTotal
	case stalled > overLimitStall && o.limits.Memory.Overcommitted(), stalled > limit && waiting > 0:
		return ErrMemoryNeeded
	}
	return nil
}

func isEviction(err error) bool {
	return errors.Is(err, ErrOverTotal) || errors.Is(err, ErrMemoryNeeded)
}

// DisconnectCause returns why this side has ended the connection of a peer that had not left, or nil. It takes
// the error of the last read.
func (c *Conn) DisconnectCause(readErr error) error {
	if errors.Is(readErr, io.EOF) { // Only one call learns of a TCP timeout, and the writer may have yet to note it.
		ctx, cancel := context.WithTimeout(context.Background(), lingerTimeout)
		defer cancel()
		_ = c.AwaitPending(ctx, 0) // Its error is read below.
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	for _, err := range []error{c.out.err, readErr} {
		if isEviction(err) || errors.Is(err, syscall.ETIMEDOUT) {
			return err
		}
	}
	return nil
}
