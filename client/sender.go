package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// assignmentWait is how long a publisher waits for the Monitor's choice before it makes its own.
	// A Monitor that can be heard gets longer, since it may be waiting out a warm-up.
	assignmentWait, warmUpWait = 500 * time.Millisecond, 3 * time.Second
	// unreachableWait is how long it tries one Exchange before it tries another.
	unreachableWait = 3 * time.Second
	// noRoomPause lies between the offers of the same messages to a full queue.
	noRoomPause = time.Second
)

// link is one attempt to use an Exchange, from the dial on.
type link struct {
	exchange Exchange
	cut      context.CancelCauseFunc
	// The publisher's lock guards the rest.
	conn *zmtp.Conn // nil while dialling
	// busySince is when the connection last went from idle to having a batch in flight.
	busySince time.Time
	// unlisted is when the queue was first seen without this Exchange.
	unlisted time.Time
}

// send keeps the publisher connected and its backlog moving, until ctx ends, the queue is gone or
// the publisher is refused.
func (p *Publisher) send(ctx context.Context) {
	defer p.end(ErrClosed)
	retry := redialPace(p.tracker.durable)
	var routed int64 // the Exchange that p.route is for
	for reached := time.Now(); ctx.Err() == nil; {
		n := p.tracker.latest()
		if n.ended != nil {
			p.end(n.ended)
			return
		}
		x, bound := p.boundTo(n)
		ok := n.queue.Running
		if !bound {
			x, ok = choose(n, time.Since(reached), p.tracker.hasSession())
		}
		if !ok {
			select {
			case <-p.tracker.changed:
			case <-time.After(assignmentWait / 2):
			case <-ctx.Done():
			}
			continue
		}
		if !bound && x.Epoch != n.assigned {
			p.tracker.tell(wire.Status{Using: x.Epoch})
		}
		if x.Epoch != routed {
			p.route, routed = route{}, x.Epoch
		}
		connected, err := p.use(ctx, x)
		if connected {
			reached = time.Now()
			retry.Reset()
		}
		if isFinal(err) {
			err = queueError(p.config.Queue, err)
			p.end(err)
			p.tracker.end(err) // for the calls that share it
			return
		}
		if p.config.KeepTrying && errors.Is(err, ErrNoRoom) {
			pause := backoff.Backoff{Min: noRoomPause, Max: noRoomPause}
			pause.Wait(ctx)
		} else if err != nil {
			retry.Wait(ctx)
		}
	}
}

// boundTo returns the durable Exchange that may have stored unconfirmed batches. Only that one can
// recognise them, so they go nowhere else: if it is gone, they are given up.
func (p *Publisher) boundTo(n news) (Exchange, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	epoch := p.backlog.doubted()
	if !p.tracker.durable || epoch == 0 {
		return Exchange{}, false
	}
	x, held := n.holds(epoch)
	if !held {
		p.fail(func(b *batch) bool { return b.epoch == epoch }, errors.New("their Exchange was removed before it confirmed them"))
	}
	return x, held
}

// choose returns the Exchange to try for a publisher that has been without one for so long.
func choose(n news, without time.Duration, monitorHeard bool) (Exchange, bool) {
	assigned, ok := n.assignment()
	wait := assignmentWait
	if ok {
		wait = unreachableWait
	} else if monitorHeard {
		wait = warmUpWait
	}
	var running []Exchange
	for _, x := range n.queue.Exchanges {
		if x.State == ExchangeRunning {
			running = append(running, x)
		}
	}
	if without < wait || len(running) == 0 {
		return assigned, ok
	}
	return running[rand.N(len(running))], true
}

// use sends to x until the connection fails, or the publisher has left it with all confirmed.
func (p *Publisher) use(ctx context.Context, x Exchange) (connected bool, err error) {
	linkCtx, cut := context.WithCancelCause(ctx)
	defer cut(nil)
	l := &link{exchange: x, cut: cut}
	p.mu.Lock()
	p.link = l
	hello := wire.Hello{Service: wire.Publish, Next: p.backlog.oldest(), Fences: p.trail.fences(x.Epoch)}
	hello.Resend = p.backlog.doubted() == x.Epoch
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.link, p.lastErr = nil, err
		p.route.lost(err)
		p.backlog.rewind()
		p.meter.stop(time.Now())
	}()

	c, welcome, err := p.route.open(linkCtx, p.tracker, x, hello)
	if err != nil {
		return false, err
	}
	var reader sync.WaitGroup
	defer reader.Wait()
	defer c.Close()
	p.connected(l, c, welcome)
	reader.Go(func() { cut(p.takeConfirms(l)) })
	if err := p.pump(linkCtx, l); err != nil && ctx.Err() == nil {
		return true, fmt.Errorf("at Exchange %d on %s: %w", x.ID, x.Host, err)
	}
	_ = wire.Write(c, wire.Header{Kind: wire.Goodbye}, nil) // without it the Exchange only remembers us longer
	return true, nil
}

func (p *Publisher) connected(l *link, c *zmtp.Conn, welcome wire.Welcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.conn, p.welcome, p.lastErr = c, welcome, nil
	p.meter.reach(time.Now(), l.exchange.ID, l.exchange.Epoch)
	if !welcome.Known {
		// A durable Exchange forgets only with time, so it has never had a batch that is recent.
		p.fail(func(b *batch) bool {
			return b.epoch == l.exchange.Epoch && (!p.tracker.durable || time.Since(b.born) > wire.PublisherMemory/2)
		}, errors.New("the Exchange has forgotten this publisher, and could not recognise a resend"))
	}
	p.changed.Broadcast()
}

// pump writes batches. It returns nil when the publisher is due elsewhere and nothing is in flight.
func (p *Publisher) pump(ctx context.Context, l *link) error {
	var head []byte
	var compressor wire.Compressor
	for {
		n := p.tracker.latest()
		_, due := n.assignment()
		moving := due && n.assigned != l.exchange.Epoch

		b, idle := p.nextBatch(ctx, l, moving)
		switch {
		case b != nil:
			h := wire.Header{Kind: wire.Batch, Seq: b.first, Count: b.count, Sent: b.born.UnixMicro()}
			body := b.bytes
			if p.config.Compress {
				h.Codec, body = compressor.Compress(body)
				p.noteCompression(len(b.bytes), len(body))
			}
			head = h.Append(head[:0], len(body))
			write := l.conn.Write
			if len(body) > 2*batchSize && h.Codec == wire.Raw { // Such a batch is not used again.
				write = l.conn.WriteShared
			}
			if err := write(head, body); err != nil {
				<-ctx.Done() // the reader fails too, once it has taken the confirms that are left
				return err
			}
		case moving && idle:
			return nil
		default:
			select {
			case <-p.work:
			case <-p.tracker.changed:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

// nextBatch returns the batch to write, if any, and whether the Exchange owed no confirm before it.
func (p *Publisher) nextBatch(ctx context.Context, l *link, moving bool) (b *batch, idle bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, idle := time.Now(), p.backlog.written == 0
	if resend := p.tracker.durable && p.backlog.owesResend(); ctx.Err() != nil || moving && !resend {
		p.meter.stop(now)
		return nil, idle && !resend
	}
	p.meter.resume() // a move may have been called off
	if b = p.backlog.take(l.exchange.Epoch, now); b != nil {
		p.meter.wrote(now, b)
		if idle {
			l.busySince = now
		}
	}
	return b, idle
}

func (p *Publisher) noteCompression(raw, compressed int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.meter.add(time.Now(), tally{raw: int64(raw), compressed: int64(compressed)})
}

func (p *Publisher) takeConfirms(l *link) error {
	for {
		h, body, err := readFrame(l.conn, wire.Overhead, p.tracker.durable)
		if err != nil {
			return err
		}
		switch {
		case h.Kind == wire.Confirm:
			p.takeConfirm(l, h)
		case h.Kind == wire.Refusal && h.Count == 1:
			return p.takeRefusal(l, h, string(body))
		case h.Kind == wire.Refusal:
			return fmt.Errorf("it refused the batch from message %d: %s", h.Seq, body)
		default:
			return h.Kind.Unexpected()
		}
	}
}

func (p *Publisher) takeConfirm(l *link, h wire.Header) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.welcome.Subscribers = int(h.Count)
	p.settle(l, h)
}

// takeRefusal gives up on all that h does not confirm. The leader answers for what was written to
// its predecessors too.
func (p *Publisher) takeRefusal(l *link, h wire.Header, reason string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settle(l, h)
	cause := fmt.Errorf("%w: %s", ErrNoRoom, reason)
	p.backlog.clearDoubt()
	p.fail(func(*batch) bool { return true }, cause)
	return cause
}

// settle drops the batches that h confirms, and moves the trail under the same lock.
func (p *Publisher) settle(l *link, h wire.Header) {
	now := time.Now()
	done := p.backlog.confirm(h.Seq, now)
	if done.confirms > 0 || !p.tracker.durable { // a leader's pulse promises no progress
		p.heard = now
	}
	p.meter.add(now, done)
	if h.Offset > 0 {
		p.trail.note(wire.Position{Epoch: l.exchange.Epoch, Offset: h.Offset})
	}
	p.changed.Broadcast()
	p.work.Notify()
}
