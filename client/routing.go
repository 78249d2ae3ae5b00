package client

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file places the messages of a keyed queue, as placement.go places the publisher of an ordinary one.
//
// Each key keeps its order because its written messages are in one lane, and its others are behind them there or held.

// keyRouter is what a publisher needs only for a keyed queue. The publisher's lock guards it.
type keyRouter struct {
	parts  int // of an ordering key
	routes routeTable[*lane]
	// firstUnused is above the numbers that closed lanes have used, in case one of their Exchanges comes back.
	firstUnused int64
}

func (r *keyRouter) pointOf(key []byte) int64 { return keyspace.HashOf(key, r.parts).Point() }

// routeLoop keeps a lane open to each Exchange that is not sealed. It returns why the publisher cannot go on.
func (p *Publisher) routeLoop(ctx context.Context) error {
	var senders sync.WaitGroup
	defer senders.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for ctx.Err() == nil {
		view, viewChanged := p.tracker.watch()
		if view.ended != nil {
			return view.ended
		}
		for _, l := range p.openLanes(view) {
			senders.Go(func() { p.runLane(ctx, l) })
		}
		select {
		case <-viewChanged:
		case <-ctx.Done():
		}
	}
	return ErrClosed
}

// openLanes returns the lanes that it has added. An Exchange gets one before it has keys, so that they need not wait for a dial.
func (p *Publisher) openLanes(view queueView) (added []*lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retryLanes()
	for _, x := range view.queue.Exchanges {
		hasLane := slices.ContainsFunc(p.lanes[1:], func(l *lane) bool { return l.stream.epoch == x.Epoch })
		if !hasLane && x.State != ExchangeSealed {
			l := p.addLane(p.router.firstUnused)
			l.stream, l.retryNow = p.newStream(l, x.Epoch), notify.NewSignal()
			added = append(added, l)
		}
	}
	return added
}

// retryLanes has the lanes without a connection try again at once. The caller holds the lock.
func (p *Publisher) retryLanes() {
	for _, l := range p.lanes[1:] {
		if !l.isConnected() {
			l.retryNow.Notify()
		}
	}
}

// runLane connects to the lane's Exchange again and again, until the lane is closed or the publisher ends.
func (p *Publisher) runLane(ctx context.Context, l *lane) {
	for retry := p.tracker.kind.reconnect; ctx.Err() == nil; {
		if p.closeIfUnneeded(l) {
			return
		}
		view := p.tracker.view()
		if x, running := view.runningExchange(l.stream.epoch); running {
			p.attempt(ctx, l.stream, x, &retry)
		} else {
			l.retryNow.Wait(ctx)
		}
	}
}

// closeIfUnneeded closes a lane whose Exchange has gone, or is sealed and has nothing in doubt, and reports whether it has.
func (p *Publisher) closeIfUnneeded(l *lane) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	view := p.tracker.view() // Under the lock, it is no older than the last that openLanes has seen.
	x, listed := view.exchange(l.stream.epoch)
	if view.ended != nil || listed && x.State != ExchangeSealed {
		return false
	}
	if !listed {
		p.giveUpUnlessKeepTrying(l, (*batch).isWritten, errRemovedBeforeConfirm)
	}
	if l.buffer.oldestWrittenTo() != 0 {
		return false
	}
	l.home = keyspace.Home{}
	p.reroute()
	p.lanes = slices.DeleteFunc(p.lanes, func(other *lane) bool { return other == l })
	p.router.firstUnused = max(p.router.firstUnused, l.buffer.next)
	return true
}

// setHome takes an Exchange's word on its keys. The caller holds the lock.
func (p *Publisher) setHome(l *lane, home keyspace.Home) {
	if home == l.home {
		return
	}
	l.home = home
	p.reroute()
	p.retryLanes() // The Exchange that is about to take keys over may not have been ready at the last attempt.
	keys := p.tracker.view().queue.Keys
	if ahead := home.Version - keys.Version; ahead > 1 || ahead == 1 && keys.Move == nil {
		p.tracker.needLookup.Notify() // The keys may have gone to an Exchange that the view lacks.
	}
}

// releaseKeys lets keys go on to their new home, if a lane no longer has them in written batches. The caller holds the lock.
func (p *Publisher) releaseKeys(l *lane) {
	if !l.leaving.IsEmpty() && l.leaving != l.buffer.writtenKeys() {
		p.reroute()
	}
}

// oldestLeaving returns a number up to which no held message has an earlier one of its key in another lane. The caller holds the lock.
func (p *Publisher) oldestLeaving() int64 {
	oldest := int64(math.MaxInt64)
	for _, l := range p.lanes {
		if !l.leaving.IsEmpty() {
			oldest = min(oldest, l.buffer.oldestNumber())
		}
	}
	return oldest
}

// reroute works out the routes, and puts all that is not written where they lead. The caller holds the lock.
func (p *Publisher) reroute() {
	p.updateRoutes()
	var unwritten []*batch
	for _, l := range p.lanes {
		for _, b := range l.buffer.takeUnwritten() {
			b.lastProgress = latest(b.lastProgress, l.lastProgress)
			unwritten = append(unwritten, b)
		}
	}
	// No batch takes messages both before and after a change of routes, so this is the order of each key.
	slices.SortFunc(unwritten, func(a, b *batch) int { return cmp.Compare(a.number, b.number) })
	routes := p.router.routes
	for _, b := range unwritten {
		if r := routes.find(b.keys.From); r.Covers(b.keys) {
			r.to.buffer.push(b)
			continue
		}
		b.split(func(key []byte) (*sendBuffer, int64) {
			point := p.router.pointOf(key)
			return &routes.find(point).to.buffer, point
		})
	}
	for _, l := range p.lanes {
		l.buffer.findOldest()
	}
	p.changed.Broadcast()
}

func (p *Publisher) updateRoutes() {
	held := p.lanes[0]
	var claims []claim[*lane]
	for _, l := range p.lanes[1:] {
		claims = append(claims, claim[*lane]{lane: l, home: l.home, written: l.buffer.writtenKeys()})
	}
	routes := newRouteTable(claims, held)
	for _, c := range claims {
		c.lane.leaving = bsonproto.KeyRange{}
		if !routes.leadsTo(c.written, c.lane) {
			c.lane.leaving = c.written
		}
	}
	if !slices.Equal(routes, p.router.routes) {
		held.moves.rerouted(time.Now(), !routes.uses(held))
	}
	p.router.routes = routes
}
