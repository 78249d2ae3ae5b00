package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// lastConfirmsWait lets an Exchange that was stopped, and has not crashed, confirm what it has taken.
const lastConfirmsWait = 300 * time.Millisecond

// sendStream writes the batches of a lane to one Exchange, and reads that Exchange's confirms. It
// lasts through any number of connections.
type sendStream struct {
	publisher *Publisher
	lane      *lane
	buffer    *sendBuffer // the lane's
	epoch     int64       // of the Exchange
	connector connector

	// The publisher's lock guards the other fields.
	exchangeID int
	// storedAfter is an offset after which a durable Exchange has stored any batch that is not confirmed.
	storedAfter int64

	// These describe the present call of run.
	cancel context.CancelCauseFunc // nil between calls
	conn   *connection             // nil until the dial has succeeded
	// busySince is when the connection last went from idle to having a batch in flight.
	busySince time.Time
	// confirmWaitFrom is when ConfirmTimeout began to run: the first time since the last progress that the socket took all bytes.
	confirmWaitFrom time.Time
	// unlistedSince is when the queue was first seen without this Exchange.
	unlistedSince time.Time
}

func (p *Publisher) newStream(l *lane, epoch int64) *sendStream {
	return &sendStream{publisher: p, lane: l, buffer: &l.buffer, epoch: epoch, connector: p.tracker.kind.newConnector(p.tracker)}
}

// run connects to x, and sends until the connection fails. It returns nil if ctx has ended, or if the
// lane must leave x and that has confirmed all that it was sent.
func (s *sendStream) run(ctx context.Context, x Exchange) (connected bool, err error) {
	attempt, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	hello := s.beginAttempt(cancel)
	defer func() { s.endAttempt(err) }()
	c, err := s.connector.connect(attempt, x, hello)
	if err != nil {
		return false, err
	}
	s.setConnected(x, c, hello.Next)

	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() { cancel(s.readConfirms(c)) })
	if err := s.writeBatches(attempt, c); err != nil && ctx.Err() == nil {
		c.disconnect(err)
		return true, fmt.Errorf("at Exchange %d on %s: %w", x.ID, x.Host, err)
	}
	_ = wire.Frame{Kind: wire.Goodbye}.Write(c.Conn) // If this fails, the Exchange only remembers the publisher for longer.
	c.disconnect(nil)
	return true, nil
}

func (s *sendStream) beginAttempt(cancel context.CancelCauseFunc) wire.Hello {
	p := s.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	s.cancel, s.unlistedSince = cancel, time.Time{}
	hello := wire.Hello{
		Service: wire.Publish, Next: s.buffer.firstUnconfirmed(), Fences: s.lane.fences.except(s.epoch),
		Resend: s.buffer.oldestWrittenTo() == s.epoch,
	}
	if slices.ContainsFunc(s.buffer.batches, func(b *batch) bool { return (b.withReceipt || b.hasIDs) && b.writtenTo == s.epoch }) {
		hello.From, hello.Offset = wire.FromOffset, s.storedAfter
	}
	return hello
}

func (s *sendStream) endAttempt(cause error) {
	p := s.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	s.cancel, s.conn, s.lane.lastErr = nil, nil, cause
	s.buffer.rewind()
	s.lane.moves.pause(time.Now())
}

// interrupt ends the present connection or dial, if there is one. The caller holds the publisher's lock.
func (s *sendStream) interrupt(cause error) {
	if s.cancel != nil {
		s.cancel(cause)
	}
}

// setConnected takes a new connection, whose hello has announced the number of its first message.
func (s *sendStream) setConnected(x Exchange, c *connection, announced int64) {
	p := s.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	s.conn, s.exchangeID, s.lane.lastErr = c, x.ID, nil
	if s.buffer.firstUnconfirmed() != announced {
		s.interrupt(errors.New("messages were given up while the publisher connected, so the rest needs a new connection"))
	}
	if s.buffer.oldestWrittenTo() != s.epoch {
		s.storedAfter = c.welcome.End
	}
	if c.welcome.ClusterLevel > level.First {
		p.mayUseAttributes.Store(true)
	}
	p.subscribers = c.welcome.Subscribers
	p.setMaxPayload(s.lane, c.welcome.MaxPayload)
	p.meter.connected(x.ID, len(p.lanes))
	s.lane.moves.connected(time.Now(), x.Epoch)
	// The Exchange may be about to store a keyed batch that is kept, so that must not count as free to route again.
	if !c.welcome.Known && (p.router == nil || !p.config.KeepTrying) {
		// The Exchange does not know this publisher. So a recent batch never reached it, and is safe to
		// send again. An older batch may have been taken and then forgotten.
		p.giveUpUnlessKeepTrying(s.lane, func(b *batch) bool {
			return b.writtenTo == s.epoch && time.Since(b.created) >= p.tracker.kind.rememberedFor
		},
			errors.New("the Exchange has forgotten this publisher, and could not recognise a resend"))
	}
	p.changed.Broadcast()
}

// mustLeave reports whether the lane's new messages belong to another Exchange.
func (s *sendStream) mustLeave(view queueView) bool {
	if s.publisher.router != nil {
		x, _ := view.exchange(s.epoch)
		return x.State == ExchangeSealed
	}
	_, hasAssignment := view.assignment()
	return hasAssignment && view.assignedEpoch != s.epoch
}

// writeBatches returns nil when the lane must leave the Exchange and nothing is in flight.
func (s *sendStream) writeBatches(ctx context.Context, c *connection) error {
	var header []byte
	var compressor wire.Compressor
	for {
		view, viewChanged := s.publisher.tracker.watch()
		moving := s.mustLeave(view)
		frame, drained := s.nextBatch(ctx, moving)
		size := len(frame.Batch.Bytes)
		if size == 0 {
			if moving && drained {
				return nil
			}
			select {
			case <-s.buffer.sendable:
			case <-viewChanged:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			s.gather()
			continue
		}
		if s.publisher.config.Compress {
			frame.Codec, frame.Batch.Bytes = compressor.Compress(frame.Batch.Bytes)
			s.countCompression(size, len(frame.Batch.Bytes))
		}
		header = frame.Frame().AppendHeader(header[:0], len(frame.Batch.Bytes))
		write := c.Write
		if frame.Codec == wire.Raw && size > maxReusedSize { // Its memory is never reused, so it needs no copy.
			write = c.WriteShared
		}
		if err := write(header, frame.Batch.Bytes); err != nil {
			<-ctx.Done() // readConfirms fails too, once it has read the confirms that are left.
			return err
		}
	}
}

// gather lets the goroutines that a confirm has woken add their next messages to the batch. Otherwise the first of them
// would have a write and an fsync to itself.
func (s *sendStream) gather() {
	const maxYields = 8
	p := s.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	for yields := 0; yields < maxYields && s.buffer.woken > 0; yields++ {
		p.mu.Unlock()
		runtime.Gosched()
		p.mu.Lock()
	}
	s.buffer.woken = 0
}

// nextBatch returns the batch to write, which may be empty. drained says that the Exchange has nothing left to confirm.
// A publisher that is moving starts no new batch here. It only resends those that this Exchange may have stored.
func (s *sendStream) nextBatch(ctx context.Context, moving bool) (frame wire.BatchFrame, drained bool) {
	p := s.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	now, idle := time.Now(), s.buffer.written == 0
	s.buffer.draining = moving
	mustResend := p.tracker.kind.resendToSameExchange && s.buffer.nextIsResend()
	if ctx.Err() != nil || moving && !mustResend {
		s.lane.moves.pause(now)
		return frame, idle && !mustResend
	}
	s.lane.moves.resume() // The Monitor may have cancelled a move.
	b := s.buffer.nextToWrite(s.epoch, p.tracker.kind.window, now)
	if b == nil {
		return frame, idle
	}
	p.meter.wrote(now, s.exchangeID, b)
	if idle {
		s.busySince = now
	}
	return wire.BatchFrame{First: b.first, SentMicros: b.created.UnixMicro(), InDoubt: b.inDoubt, Batch: b.messages}, false
}

func (s *sendStream) countCompression(raw, compressed int) {
	s.publisher.mu.Lock()
	defer s.publisher.mu.Unlock()
	s.publisher.meter.add(time.Now(), s.exchangeID, batchCounts{raw: int64(raw), compressed: int64(compressed)})
}

// readConfirms returns why the connection cannot go on.
func (s *sendStream) readConfirms(c *connection) error {
	limit := wire.Overhead
	if s.publisher.router != nil {
		limit = wire.MaxDuplicatesFrame
	}
	for {
		frame, err := s.connector.readFrame(c, limit)
		if err == nil {
			err = s.handle(frame)
		}
		if err != nil {
			return err
		}
	}
}

func (s *sendStream) handle(frame wire.Frame) error {
	p := s.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	switch keyed := p.router != nil; {
	case frame.Kind == wire.Confirm:
		confirm := frame.Confirm()
		p.subscribers, s.storedAfter = int(confirm.Subscribers), confirm.End
		s.confirm(confirm)
		p.releaseKeys(s.lane)
	case frame.Kind == wire.Refusal:
		return s.handleRefusal(frame.Refusal())
	case frame.Kind == wire.Duplicates && keyed:
		s.buffer.noteDuplicates(frame.Duplicates())
	case frame.Kind == wire.Home && keyed:
		p.setHome(s.lane, keyspace.Home(frame.Home()))
	case frame.Kind == wire.Moved && keyed:
		s.confirm(wire.ConfirmFrame{Next: frame.Moved().First})
		s.buffer.recall()
		p.reroute()
	default:
		return frame.Kind.Unexpected()
	}
	return nil
}

// handleRefusal returns the refusal as an error. If the Exchange is full, it gives up on the refused
// messages. None of them is in doubt: a leader refuses only once it has applied all earlier proposals, also
// those of earlier leaders. The caller holds the publisher's lock.
func (s *sendStream) handleRefusal(refusal wire.RefusalFrame) error {
	if !refusal.Full && !refusal.Stopping {
		return fmt.Errorf("it refused the batch from message %d: %s", refusal.First, refusal.Reason)
	}
	s.confirm(wire.ConfirmFrame{Next: refusal.First, Offset: refusal.Offset})
	if refusal.Stopping {
		s.buffer.markUnwritten(func(b *batch) bool { return b.writtenTo == s.epoch })
		return refusal
	}
	cause := fmt.Errorf("%w: %s", ErrNoRoom, refusal.Reason)
	s.interrupt(cause) // No batch may be written after the recall.
	s.buffer.recall()
	s.publisher.releaseKeys(s.lane) // The new home of a key may have room.
	s.publisher.giveUpUnlessKeepTrying(s.lane, everyBatch, cause)
	return cause
}

// confirm frees the messages that the Exchange has. The caller holds the publisher's lock.
func (s *sendStream) confirm(confirm wire.ConfirmFrame) {
	p, now := s.publisher, time.Now()
	confirmed := s.buffer.confirm(s.exchangeID, confirm, now)
	if confirmed.confirms > 0 || p.tracker.kind.emptyConfirmIsProgress {
		s.lane.lastProgress = now
	}
	p.meter.add(now, s.exchangeID, confirmed)
	if confirm.Offset > 0 {
		s.lane.fences.add(wire.EpochOffset{Epoch: s.epoch, Offset: confirm.Offset})
	}
	p.changed.Broadcast()
}

// checkTimeouts interrupts a connection that is stuck, or whose Exchange has gone. The caller holds the
// publisher's lock.
func (s *sendStream) checkTimeouts(view queueView, now time.Time) {
	if _, listed := view.runningExchange(s.epoch); !listed {
		s.unlistedSince = cmp.Or(s.unlistedSince, now)
		if s.conn == nil || now.Sub(s.unlistedSince) >= lastConfirmsWait {
			s.interrupt(errExchangeRemoved)
		}
	}
	if s.conn == nil || s.buffer.written == 0 {
		return
	}
	config := &s.publisher.config
	lastWrite, _ := s.conn.Progress()
	waitingSince := latest(s.busySince, s.lane.lastProgress)
	if s.conn.Pending() > 0 {
		if now.Sub(latest(waitingSince, lastWrite)) > config.SendTimeout {
			s.interrupt(fmt.Errorf("it took no bytes for %v", config.SendTimeout))
		}
		return
	}
	if s.confirmWaitFrom.Before(waitingSince) { // Later batches must not postpone the timeout.
		s.confirmWaitFrom = latest(waitingSince, lastWrite)
	}
	if now.Sub(s.confirmWaitFrom) > config.ConfirmTimeout {
		s.interrupt(fmt.Errorf("it confirmed nothing for %v", config.ConfirmTimeout))
	}
}
