package exchange

import (
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/stored"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// roomWait is how long a worker's acks may lie unread while it waits for memory.
	roomWait = 100 * time.Millisecond
	// roomKept is how long its place in line is then kept for its next request.
	roomKept = 2 * time.Second
)

// jobRoom is a worker's room in the budget for the large jobs that it asks for.
type jobRoom struct {
	lease   memory.Lease
	size    int
	granted bool
	expiry  *time.Timer // nil until it has had to wait
}

func newJobRoom(c *zmtp.Conn) *jobRoom { return &jobRoom{lease: c.Outgoing().Lease()} }

// await reports whether the jobs that are ready may be sent.
func (r *jobRoom) await(ctx context.Context, d *stored.Dispatcher) bool {
	size := d.LargeBytes()
	r.size = max(r.size, size) // Another size would lose the place in line.
	r.granted = size > 0 && r.lease.Try(size)
	if size == 0 || r.granted {
		return true
	}
	if r.expiry == nil {
		r.expiry = time.AfterFunc(roomKept, r.lease.Release)
	}
	r.expiry.Reset(roomKept)
	ctx, cancel := context.WithTimeout(ctx, roomWait)
	defer cancel()
	r.granted = r.lease.Wait(ctx, r.size) == nil
	return r.granted
}

// release follows the writing of jobs, which the outbox then counts.
func (r *jobRoom) release() {
	if r.granted {
		r.lease.Release()
		r.size, r.granted = 0, false
	}
}

func (r *jobRoom) close() {
	if r.expiry != nil {
		r.expiry.Stop()
	}
	r.lease.Close()
}

// sendJobs answers a worker that has so many slots. Large jobs are not copied.
func sendJobs(c *zmtp.Conn, board *jobs.Board, w *jobs.Worker, slots, now int64) (err error) {
	out := borrowScratch()
	defer out.release()
	board.Take(w, slots, now, func(m jobs.Message, attempt int64) {
		job := wire.Header{Kind: wire.Job, Offset: m.Offset, Seq: attempt, Sent: m.Time}
		if len(m.Bytes) <= memory.Large {
			out.bytes = append(job.Append(out.bytes, len(m.Bytes)), m.Bytes...)
			return
		}
		err = errors.Join(err, c.Write(out.bytes), c.WriteShared(job.Append(nil, len(m.Bytes)), m.Bytes))
		out.bytes = out.bytes[:0]
	})
	out.bytes = (&wire.Header{Kind: wire.Served}).Append(out.bytes, 0)
	return errors.Join(err, c.Write(out.bytes))
}
