package exchange

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/dispatch"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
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

// sendOrDisconnect queues a frame that must not be dropped, or ends a connection that has no room for it.
func sendOrDisconnect(c *zmtp.Conn, f wire.Frame) {
	if c.IsFull() || f.Write(c) != nil {
		c.SetReadDeadline(time.Now())
	}
}

// startHeartbeat shows the client that this leader is alive, until the returned function is called.
func startHeartbeat(c *zmtp.Conn) (stop func()) {
	return c.StartPulse(wire.MaxSilence, func() error {
		sendOrDisconnect(c, wire.Frame{Kind: wire.Mark})
		return nil
	})
}

// serveGroup serves a worker, or a request about a group's dead jobs.
func (d *durable) serveGroup(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	group, err := d.dispatchers.Find(ctx, hello.Group)
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	if err := wire.Accept(c, wire.Welcome{MaxPayload: d.maxPayload, Largest: d.store.LargestBatch()}); err != nil {
		return err
	}
	defer startHeartbeat(c)()
	return c.RunOrClose(group.Context(), func() error {
		if hello.Service == wire.Dead {
			return serveDead(ctx, c, group, hello.Action)
		}
		return d.serveWorker(ctx, c, group)
	})
}

func (d *durable) serveWorker(ctx context.Context, c *zmtp.Conn, group *dispatch.Dispatcher) error {
	defer d.values.join(c)()
	w := &jobs.Worker{Offer: func(n int64) { sendOrDisconnect(c, wire.OfferFrame{Jobs: n}.Frame()) }}
	joined := false // It joins with its first frame, which says how many free slots it has.
	defer group.Do(func(s *jobs.Scheduler, now int64) {
		if group.Context().Err() == nil {
			s.Leave(w, now)
		}
	})
	reservation := jobReservation{lease: c.Outgoing().Lease()}
	defer reservation.close()
	for {
		f, err := wire.ReadFrame(c, d.frameLimit())
		if err != nil {
			return err
		}
		if f.Kind == wire.Take && !reservation.await(ctx, group.LargeBytes()) {
			f = wire.TakeFrame{Free: f.Take().Free}.Frame() // It gets no job now, and a new offer.
		}
		group.Do(func(s *jobs.Scheduler, now int64) {
			if !joined {
				joined = true
				s.Join(w)
			}
			err = handleWorkerFrame(c, s, w, f, now)
		})
		reservation.release()
		if err := errors.Join(err, c.CatchUp(ctx)); err != nil {
			return err
		}
	}
}

func handleWorkerFrame(c *zmtp.Conn, s *jobs.Scheduler, w *jobs.Worker, f wire.Frame, now int64) error {
	const maxFree = 1 << 30
	switch f.Kind {
	case wire.Capacity:
		w.Free = min(max(f.Capacity().Free, 0), maxFree)
	case wire.Take:
		take := f.Take()
		w.Free = min(max(take.Free, 0), maxFree)
		return sendJobs(c, s, w, min(take.Reserved, wire.MaxTake), now)
	case wire.Ack:
		for offset := range wire.Offsets(f.Body) {
			s.Ack(offset, nil)
		}
	case wire.Result:
		result := f.Result()
		s.Ack(result.Offset, result.Result)
	case wire.Nack:
		nack := f.Nack()
		reason := strings.ToValidUTF8(string(nack.Reason[:min(len(nack.Reason), wire.MaxError)]), "")
		s.Nack(w, nack.Offset, reason, nack.DelayMicros, now)
	case wire.Extend:
		for offset := range wire.Offsets(f.Body) {
			s.Extend(w, offset, now)
		}
	default:
		return fmt.Errorf("a worker sent a frame of kind %q", f.Kind)
	}
	return nil
}

func serveDead(ctx context.Context, c *zmtp.Conn, group *dispatch.Dispatcher, action wire.Action) (err error) {
	var count int64
	switch action {
	case wire.List:
		err = group.EachDead(func(job jobs.Job, m jobs.Message) error {
			count++
			frame := jobFrame(m, job.Attempts)
			frame.Error = job.Error
			return errors.Join(frame.Frame().Write(c), c.AwaitPending(ctx, zmtp.BehindBytes))
		})
	case wire.Retry:
		group.Do(func(s *jobs.Scheduler, now int64) { count = s.RetryDead(now) })
		err = group.Commit(ctx)
	case wire.Purge:
		group.Do(func(s *jobs.Scheduler, _ int64) { count = s.PurgeDead() })
		err = group.Commit(ctx)
	default:
		err = fmt.Errorf("unknown action %.32q for dead jobs", action)
	}
	if err != nil {
		return err
	}
	defer c.Linger()
	return errors.Join(wire.ServedFrame{Jobs: count}.Frame().Write(c), c.AwaitPending(ctx, 0))
}

// serveCaller sends the outcomes of one client's calls.
func (d *durable) serveCaller(c *zmtp.Conn, hello wire.Hello) error {
	accept := func() error { return wire.Accept(c, wire.Welcome{MaxPayload: d.maxPayload}) }
	leave, err := d.callers.Join(hello.Client, server.Caller(c).Name(), accept, func(o calls.Outcome) {
		sendOrDisconnect(c, wire.OutcomeFrame{Call: o.Number(), Dead: o.Dead, Body: o.Body}.Frame())
	})
	if errors.Is(err, calls.ErrCallerTaken) {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "%v", err)
	}
	if err != nil {
		return err
	}
	defer leave()
	defer startHeartbeat(c)()
	for {
		if err := readProgress(c); err != nil {
			return err
		}
	}
}

const (
	// reservationWait is how long a worker's acks may lie unread while it waits for memory.
	reservationWait = 100 * time.Millisecond
	// reservationExpiry is how long it then keeps its place among the waiting leases, for its next request.
	reservationExpiry = 2 * time.Second
)

// jobReservation is a worker's claim on the memory budget, for the large jobs that it asks for.
type jobReservation struct {
	lease   memory.Lease
	size    int
	granted bool
	expiry  *time.Timer // nil until it has had to wait
}

// await reports whether large jobs of this total size may be sent now.
func (r *jobReservation) await(ctx context.Context, size int) bool {
	r.size = max(r.size, size) // Asking for another size would lose the place among the waiting leases.
	r.granted = size > 0 && r.lease.Try(size)
	if size == 0 || r.granted {
		return true
	}
	if r.expiry == nil {
		r.expiry = time.AfterFunc(reservationExpiry, r.lease.Release)
	}
	r.expiry.Reset(reservationExpiry)
	ctx, cancel := context.WithTimeout(ctx, reservationWait)
	defer cancel()
	r.granted = r.lease.Wait(ctx, r.size) == nil
	return r.granted
}

// release must follow the writing of the jobs, since the outbox then counts them.
func (r *jobReservation) release() {
	if r.granted {
		r.lease.Release()
		r.size, r.granted = 0, false
	}
}

func (r *jobReservation) close() {
	if r.expiry != nil {
		r.expiry.Stop()
	}
	r.lease.Close()
}

func jobFrame(m jobs.Message, attempt int64) wire.JobFrame {
	return wire.JobFrame{Offset: m.Offset, Attempt: attempt, StoredMicros: m.Time, Message: message.Batch{Bytes: m.Bytes, Count: 1}}
}

// sendJobs answers a worker that has reserved slots. Small jobs go out in one write, and large ones are
// not copied.
func sendJobs(c *zmtp.Conn, s *jobs.Scheduler, w *jobs.Worker, slots, now int64) (err error) {
	out := getBuffer(0)
	defer out.release()
	s.Assign(w, slots, now, func(m jobs.Message, attempt int64) {
		f := jobFrame(m, attempt).Frame()
		if len(f.Body) <= memory.Large {
			out.bytes = f.Append(out.bytes)
			return
		}
		err = errors.Join(err, c.Write(out.bytes), c.WriteShared(f.AppendHeader(nil, len(f.Body)), f.Body))
		out.bytes = out.bytes[:0]
	})
	out.bytes = wire.ServedFrame{}.Frame().Append(out.bytes)
	return errors.Join(err, c.Write(out.bytes))
}
