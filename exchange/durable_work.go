package exchange

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"syscall"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/dispatch"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// sharedValues sends a queue's shared values to its workers: when they connect, and after each change.
type sharedValues struct {
	mu       sync.Mutex
	workers  map[*zmtp.Conn]struct{}
	revision int64
	encoded  []byte
}

func (v *sharedValues) set(values wire.SharedValues) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.encoded != nil && v.revision == values.Revision {
		return
	}
	v.revision, v.encoded = values.Revision, bsonproto.Marshal(values)
	for c := range v.workers {
		sendOrDisconnect(c, wire.Frame{Kind: wire.Values, Body: v.encoded})
	}
}

func (v *sharedValues) join(c *zmtp.Conn) (leave func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.workers == nil {
		v.workers = map[*zmtp.Conn]struct{}{}
	}
	v.workers[c] = struct{}{}
	sendOrDisconnect(c, wire.Frame{Kind: wire.Values, Body: v.encoded})
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.workers, c)
	}
}

// serveWorker sends a group's jobs to one worker, and takes its answers.
func (d *durable) serveWorker(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	group, err := d.dispatchers.Find(ctx, hello.Group)
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	if hello.Level == level.First && group.Settings().Ordered {
		return refuseInvalid(c, fmt.Errorf("the group %s is ordered, and this worker's version cannot keep a key's order: upgrade it", hello.Group))
	}
	canServe := func() bool {
		return hello.Level > level.First || group.Settings().DeadTo == "" && !group.Settings().AllResults
	}
	if !canServe() {
		return refuseInvalid(c, fmt.Errorf("the group %s has --dead-to or --all-results, which this worker's version lacks: upgrade it", hello.Group))
	}
	if err := wire.Accept(c, wire.Welcome{MaxPayload: d.maxPayload, Largest: d.store.LargestBatch()}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(group.Context(), cancel)()
	w := newWorkerConn(c, hello.Level)
	w.ID = workerID(hello)
	return d.runThenLinger(ctx, c, func() error {
		defer w.sendRecorded()
		defer c.StartPulse(wire.MaxSilence, w.heartbeat)()
		defer d.values.join(c)()
		err := w.serve(ctx, d.store, group, d.frameLimit(), canServe)
		group.Do(func(s *jobs.Scheduler, now int64) {
			w.HungUp = isClosedByPeer(err)
			s.Leave(&w.Worker, now)
		})
		if errors.Is(err, io.EOF) && group.Commit() == nil { // The worker is stopping, and waits to hear that its answers are safe.
			w.setRecorded(w.Answers)
		}
		return err
	})
}

func workerID(hello wire.Hello) int64 {
	id, _ := strconv.ParseUint(hello.Client, 16, 64) // Without an ID, the worker is anonymous.
	return int64(id)
}

// isClosedByPeer reports whether the peer has ended a connection, as the system does for a process that is killed.
func isClosedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// serve reads the worker's frames until the connection fails, or canServe returns false.
func (w *workerConn) serve(ctx context.Context, store *msglog.Store, group *dispatch.Dispatcher, frameLimit int, canServe func() bool) error {
	reservation := jobReservation{lease: w.conn.Outgoing().Lease()}
	defer reservation.close()
	for joined := false; ; joined = true { // It joins with its first frame, which says how many free slots it has.
		f, err := wire.ReadFrame(w.conn, frameLimit)
		if err != nil {
			return err
		}
		if f.Kind == wire.Take && f.Take().Reserved > 0 && !reservation.await(ctx, group.Ask()) {
			f = wire.TakeFrame{Free: f.Take().Free}.Frame() // It gets no job now, and a new offer.
		}
		var extended wire.ExtendedFrame
		group.Do(func(s *jobs.Scheduler, now int64) {
			if !joined {
				s.Join(&w.Worker)
			}
			if f.Kind == wire.Take && !canServe() {
				err = errors.New("the group now has settings that the worker's version lacks")
				return
			}
			if f.Kind == wire.Extend {
				extended = w.extend(s, f.Extend(), now)
				return
			}
			err = w.handle(s, f, now)
		})
		reservation.release()
		if extended.Token != 0 {
			err = w.confirmExtension(ctx, store, extended)
		}
		if err := errors.Join(err, w.conn.CatchUp(ctx)); err != nil {
			return err
		}
	}
}

func (w *workerConn) handle(s *jobs.Scheduler, f wire.Frame, now int64) error {
	const maxFree = 1 << 30
	switch f.Kind { // A worker speaks of its slots only after its claims.
	case wire.Capacity:
		s.Claimed(&w.Worker)
		w.Free = min(max(f.Capacity().Free, 0), maxFree)
	case wire.Take:
		s.Claimed(&w.Worker)
		take := f.Take()
		w.Free = min(max(take.Free, 0), maxFree)
		return w.take(s, take, now)
	case wire.Return:
		s.Return(&w.Worker, wire.Offsets(f.Body), now)
	default:
		return w.handleAnswer(s, f, now)
	}
	return nil
}

// take serves a take, now or when it has waited. One that waits gets jobs only ahead, in case its worker is gone by then.
func (w *workerConn) take(s *jobs.Scheduler, take wire.TakeFrame, now int64) error {
	sendAhead := func(send func(wire.Frame), now int64) int64 {
		return s.AssignAhead(&w.Worker, min(take.Ahead, wire.MaxTake), now, func(m jobs.Message) {
			job := jobOf(m, 1, w.isCurrent)
			job.Ahead = true
			send(job.Frame())
		})
	}
	w.EndWait()
	if take.Waits {
		w.Wait(now, func(withJobs bool, now int64) (sent int64) {
			_ = w.sendJobs(func(send func(wire.Frame)) { // If this fails, so does the next read.
				if withJobs {
					sent = sendAhead(send, now)
				}
			})
			return sent
		})
		return nil
	}
	return w.sendJobs(func(send func(wire.Frame)) {
		s.Assign(&w.Worker, min(take.Reserved, wire.MaxTake), now, func(m jobs.Message, attempt int64) { send(jobOf(m, attempt, w.isCurrent).Frame()) })
		if take.Ahead > 0 {
			sendAhead(send, now)
		}
	})
}

// extend returns the confirm for an extension, whose token is 0 unless the worker has asked for one.
func (w *workerConn) extend(s *jobs.Scheduler, f wire.ExtendFrame, now int64) (extended wire.ExtendedFrame) {
	for offset := range wire.Offsets(f.Offsets) {
		holds := s.Extend(&w.Worker, offset, now)
		if holds && f.Token != 0 {
			extended.Offsets = wire.AppendOffset(extended.Offsets, offset)
		}
	}
	extended.Token, extended.AckTimeout = f.Token, s.AckTimeout()
	return extended
}

// confirmExtension first makes sure that no other leader had taken over, whose ack timeouts would already be running.
func (w *workerConn) confirmExtension(ctx context.Context, store *msglog.Store, extended wire.ExtendedFrame) error {
	if err := store.Flush(ctx); err != nil {
		return err
	}
	return extended.Frame().Write(w.conn)
}

func (w *workerConn) handleAnswer(s *jobs.Scheduler, f wire.Frame, now int64) error {
	switch {
	case f.Kind == wire.Ack:
		for offset := range wire.Offsets(f.Body) {
			s.AckAttempt(&w.Worker, offset, 1, nil)
		}
	case f.Kind == wire.Result:
		result := f.Result()
		s.AckAttempt(&w.Worker, result.Offset, max(result.Attempt, 1), result.Result)
	case f.Kind == wire.Nack && f.Nack().Kind >= wire.Failed && f.Nack().Kind <= wire.Detached:
		s.Nack(&w.Worker, nackOf(f), now)
	default:
		return fmt.Errorf("a worker sent an unknown frame, of the kind %q", f.Kind)
	}
	w.countAnswer(f)
	return nil
}

func jobOf(m jobs.Message, attempt int64, withAttributes bool) wire.JobFrame {
	if !withAttributes {
		m.Bytes = m.Bytes[message.BlockSize(m.Bytes):]
	}
	return wire.JobFrame{
		Offset: m.Offset, Attempt: attempt, StoredMicros: m.Time, Dead: m.Dead, Error: m.Error, Message: message.Batch{Bytes: m.Bytes, Count: 1},
	}
}
