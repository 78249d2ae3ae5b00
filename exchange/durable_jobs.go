package exchange

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// reservationWait is how long a worker's acks may lie unread while it waits for memory.
	reservationWait = 100 * time.Millisecond
	// reservationExpiry is how long its place in line is then kept for its next request.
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
	r.size = max(r.size, size) // Asking for another size would lose the place in line.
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
	return wire.JobFrame{Offset: m.Offset, Attempt: attempt, StoredMicros: m.Time, Message: message.Batch{Frames: m.Bytes, Count: 1}}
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
