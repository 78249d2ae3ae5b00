package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	timeoutCheck = 100 * time.Millisecond
	// batchesPerTimeout is how finely a trickle of messages that cannot be sent is told apart by age.
	batchesPerTimeout = 100
	// lastConfirmsWait lets an Exchange that was stopped, and has not crashed, confirm what it took.
	lastConfirmsWait = 300 * time.Millisecond
)

// ErrDeliveryTimeout is the cause of a [DeliveryError] for messages that waited too long.
var ErrDeliveryTimeout = errors.New("the delivery timeout has passed")

// watchTimeouts is apart from the sender, which may be stuck in the very thing that is too slow.
func (p *Publisher) watchTimeouts(ctx context.Context) {
	ticker := time.NewTicker(timeoutCheck)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			p.checkTimeouts(p.tracker.latest(), time.Now())
		case <-ctx.Done():
			return
		}
	}
}

func (p *Publisher) checkTimeouts(n news, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link != nil {
		if err := p.linkFault(p.link, n, now); err != nil {
			p.link.cut(err)
		}
	}
	if p.config.KeepTrying {
		return
	}
	// A batch expires as a whole, so new messages must not join one that has waited long.
	p.backlog.seal(now.Add(-p.config.DeliveryTimeout / batchesPerTimeout))
	expired := func(b *batch) bool { return now.Sub(latest(b.born, p.heard)) > p.config.DeliveryTimeout }
	if len(p.backlog.batches) == 0 || !expired(p.backlog.batches[0]) {
		return
	}
	cause := ErrDeliveryTimeout
	if obstacle := p.obstacle(); obstacle != nil {
		cause = fmt.Errorf("%w: %w", cause, obstacle)
	}
	p.giveUp(expired, cause)
}

// obstacle says what keeps the publisher from an Exchange, or returns nil. The caller holds the lock.
func (p *Publisher) obstacle() error {
	if !p.tracker.latest().queue.Running {
		return ErrQueueStopped
	}
	return p.lastErr
}

func (p *Publisher) linkFault(l *link, n news, now time.Time) error {
	if _, listed := n.exchange(l.exchange.Epoch); !listed {
		if l.unlisted.IsZero() {
			l.unlisted = now
		}
		if l.conn == nil || now.Sub(l.unlisted) >= lastConfirmsWait {
			return errors.New("the queue no longer has this Exchange")
		}
	}
	if l.conn == nil || p.backlog.written == 0 {
		return nil
	}
	wrote, _ := l.conn.Progress()
	silent := now.Sub(latest(l.busySince, wrote, p.heard))
	if unwritten := l.conn.Pending() > 0; unwritten && silent > p.config.SendTimeout {
		return fmt.Errorf("it took no bytes for %v", p.config.SendTimeout)
	} else if !unwritten && silent > p.config.ConfirmTimeout {
		return fmt.Errorf("it confirmed nothing for %v", p.config.ConfirmTimeout)
	}
	return nil
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
