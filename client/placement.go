package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	// assignmentWait is how long a publisher waits for the Monitor to assign it an Exchange, before it
	// chooses one itself. While it is connected to the Monitor it waits for warmUpWait, since the
	// Monitor assigns nobody to an Exchange that has only just started.
	assignmentWait, warmUpWait = 500 * time.Millisecond, 3 * time.Second
	// unreachableWait is how long a publisher tries its assigned Exchange before it tries another.
	unreachableWait = 3 * time.Second
	// noRoomPause is the pause between the attempts to send the same messages to a full queue.
	noRoomPause = time.Second
)

var errRemovedBeforeConfirm = errors.New("their Exchange was removed before it confirmed them")

// sendLoop places the publisher on one Exchange at a time, and runs that Exchange's stream on the one lane.
// It returns why the publisher cannot go on: ctx has ended, the queue is gone, or the user is refused.
func (p *Publisher) sendLoop(ctx context.Context) error {
	retry := p.tracker.kind.reconnect
	for lastConnected := time.Now(); ctx.Err() == nil; {
		view, viewChanged := p.tracker.watch()
		if view.ended != nil {
			return view.ended
		}
		x, ok := p.place(view, time.Since(lastConnected))
		if !ok {
			select {
			case <-viewChanged:
			case <-time.After(assignmentWait / 2):
			case <-ctx.Done():
			}
			continue
		}
		if p.attempt(ctx, p.streamTo(x.Epoch), x, &retry) {
			lastConnected = time.Now()
		}
	}
	return ErrClosed
}

// attempt runs a stream for one connection, and then waits until another is worth trying. If none is, it ends the tracker.
func (p *Publisher) attempt(ctx context.Context, s *sendStream, x Exchange, retry *backoff.Backoff) (connected bool) {
	connected, err := s.run(ctx, x)
	if connected {
		retry.Reset()
	}
	switch {
	case isFinal(err):
		p.tracker.end(queueError(p.config.Queue, err)) // This also ends a caller that shares the tracker.
	case p.config.KeepTrying && errors.Is(err, ErrNoRoom):
		sleepAbout(ctx, noRoomPause)
	case err != nil:
		retry.WaitOr(ctx, s.lane.retryNow)
	}
	return connected
}

// streamTo returns the stream for the Exchange of this epoch, which takes over the buffer.
func (p *Publisher) streamTo(epoch int64) *sendStream {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.lanes[0]
	if l.stream == nil || l.stream.epoch != epoch {
		l.stream = p.newStream(l, epoch)
	}
	return l.stream
}

// place returns the Exchange to connect to next, if there is one. It tells the Monitor if that is not the assigned one.
func (p *Publisher) place(view queueView, disconnectedFor time.Duration) (Exchange, bool) {
	if x, ok := p.resendTarget(view); ok {
		return x, view.queue.Running
	}
	x, ok := chooseExchange(view, disconnectedFor, p.tracker.hasMonitor())
	if ok && x.Epoch != view.assignedEpoch {
		p.tracker.sendStatus(wire.Status{Using: x.Epoch})
	}
	return x, ok
}

// resendTarget returns the Exchange that unconfirmed batches must go back to, if there is one. If the
// queue no longer has that Exchange, it gives those batches up.
func (p *Publisher) resendTarget(view queueView) (Exchange, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.lanes[0]
	epoch := l.buffer.oldestWrittenTo()
	if !p.tracker.kind.resendToSameExchange || epoch == 0 {
		return Exchange{}, false
	}
	x, ok := view.exchange(epoch)
	if !ok {
		p.giveUpUnlessKeepTrying(l, func(b *batch) bool { return b.writtenTo == epoch }, errRemovedBeforeConfirm)
	}
	return x, ok
}

// chooseExchange returns the assigned Exchange, or a random one if the publisher has waited too long.
func chooseExchange(view queueView, disconnectedFor time.Duration, hasMonitor bool) (Exchange, bool) {
	assigned, ok := view.assignment()
	wait := assignmentWait
	if ok {
		wait = unreachableWait
	} else if hasMonitor {
		wait = warmUpWait
	}
	running := slices.DeleteFunc(slices.Clone(view.queue.Exchanges), func(x Exchange) bool { return x.State != ExchangeRunning })
	if disconnectedFor < wait || len(running) == 0 {
		return assigned, ok
	}
	return running[rand.N(len(running))], true
}

// fenceList has the position of a publisher's last confirmed message on each Exchange that it has used,
// the latest last. The publisher names these fences to its next Exchange, which has subscribers read up
// to them before they take the publisher's new messages. That keeps its order across a move.
type fenceList []wire.EpochOffset

func (f *fenceList) add(p wire.EpochOffset) {
	if n := len(*f); n > 0 && (*f)[n-1].Epoch == p.Epoch {
		(*f)[n-1].Offset = max((*f)[n-1].Offset, p.Offset)
		return
	}
	// Past MaxFences the oldest fence is dropped. That is safe, since the next Exchange that the publisher
	// used has it in its stream, so subscribers still wait for it.
	others := f.except(p.Epoch)
	*f = append(others[max(0, len(others)-wire.MaxFences+1):], p)
}

func (f *fenceList) except(epoch int64) []wire.EpochOffset {
	return slices.DeleteFunc(slices.Clone(*f), func(p wire.EpochOffset) bool { return p.Epoch == epoch })
}
