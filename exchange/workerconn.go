package exchange

import (
	"errors"
	"sync"
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// workerConn is a worker's connection to an Exchange of either kind.
type workerConn struct {
	jobs.Worker
	conn *zmtp.Conn
	// isCurrent is false for a worker of level 1, which knows no attributes and no Recorded frame.
	isCurrent bool

	mu sync.Mutex
	// recorded counts the answers that are safe, and told those of them that the worker knows of.
	recorded, told int64
	// untoldBytes is the size of the answers that have come since it was last told.
	untoldBytes int
}

// maxUntoldBytes of answers make a worker hear at once when they are recorded, since it keeps them until then.
const maxUntoldBytes = 1 << 20

func newWorkerConn(c *zmtp.Conn, workerLevel int) *workerConn {
	w := &workerConn{conn: c, isCurrent: workerLevel > level.First}
	// An offer needs no room, since the next one waits for the answer. If the write fails, so does the next read.
	w.Offer = func(offer wire.OfferFrame) { _ = offer.Frame().Write(c) }
	w.Recorded = w.setRecorded
	return w
}

func (w *workerConn) setRecorded(answers int64) {
	w.mu.Lock()
	w.recorded = answers
	urgent := w.untoldBytes >= maxUntoldBytes
	w.mu.Unlock()
	if urgent {
		w.sendRecorded()
	}
}

// appendRecorded appends a Recorded frame, if there is news. The caller holds the lock until that is written.
func (w *workerConn) appendRecorded(dst []byte) []byte {
	if !w.isCurrent || w.told == w.recorded {
		return dst
	}
	w.told, w.untoldBytes = w.recorded, 0
	return wire.RecordedFrame{Answers: w.told}.Frame().Append(dst)
}

func (w *workerConn) sendRecorded() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if frame := w.appendRecorded(nil); frame != nil {
		_ = w.conn.Write(frame) // If this fails, so does the next read.
	}
}

func (w *workerConn) heartbeat() error {
	w.sendRecorded()
	sendHeartbeat(w.conn)
	return nil
}

// countAnswer counts a frame of acks or nacks.
func (w *workerConn) countAnswer(f wire.Frame) {
	w.Answers++
	w.mu.Lock()
	defer w.mu.Unlock()
	w.untoldBytes += wire.HeaderSize + len(f.Body)
}

// sendJobs answers a worker that has reserved slots, with the jobs that assign sends.
func (w *workerConn) sendJobs(assign func(send func(wire.Frame))) error {
	out := jobWriter{conn: w.conn, buffer: getBuffer(0)}
	assign(out.add)
	w.mu.Lock()
	defer w.mu.Unlock()
	out.buffer.bytes = wire.ServedFrame{}.Frame().Append(w.appendRecorded(out.buffer.bytes))
	return out.finish()
}

// jobWriter sends small jobs in one write, and large ones without a copy.
type jobWriter struct {
	conn   *zmtp.Conn
	buffer *pooledBuffer
	err    error
}

func (w *jobWriter) add(f wire.Frame) {
	if len(f.Body) <= memory.Large {
		w.buffer.bytes = f.Append(w.buffer.bytes)
		return
	}
	w.err = errors.Join(w.err, w.conn.Write(w.buffer.bytes), w.conn.WriteShared(f.AppendHeader(nil, len(f.Body)), f.Body))
	w.buffer.bytes = w.buffer.bytes[:0]
}

// finish writes what is left, and releases the buffer.
func (w *jobWriter) finish() error {
	defer w.buffer.release()
	return errors.Join(w.err, w.conn.Write(w.buffer.bytes))
}

// sendOrDisconnect queues a frame that must not be dropped, or ends a connection that has no room for it.
func sendOrDisconnect(c *zmtp.Conn, f wire.Frame) {
	if c.IsFull() || f.Write(c) != nil {
		c.SetReadDeadline(time.Now())
	}
}

// sendHeartbeat sends nothing while other bytes wait. One large job or result can fill the outbox, and must
// not cost the connection.
func sendHeartbeat(c *zmtp.Conn) {
	if c.Pending() == 0 {
		sendOrDisconnect(c, wire.Frame{Kind: wire.Mark})
	}
}
