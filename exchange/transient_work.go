package exchange

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/transientjobs"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// serveWork serves a worker or a caller, until the Exchange has no more jobs for it.
func (t *transient) serveWork(c *zmtp.Conn, hello wire.Hello) (err error) {
	t.workClients.Add(1)
	defer t.workClients.Add(-1)
	switch clusterLevel := t.router.clusterLevel.Load(); {
	case t.workEnded.reached():
		return t.refuseStopping(c)
	case clusterLevel == 0:
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "Exchange %d is starting", t.config.ID)
	case clusterLevel == level.First: // The Exchange could move to a host that cannot serve them.
		defer c.Linger()
		return wire.Send(c, bsonproto.Failf(bsonproto.ReasonInvalid,
			"work on a transient queue needs level 2: upgrade the hosts that 'roqctl cluster status' names, or use a durable queue").
			WithCode(bsonproto.CodeTransient).Reply())
	}
	defer context.AfterFunc(t.workEnded, func() { c.SetReadDeadline(time.Now()) })()
	if hello.Service == wire.Work {
		err = t.serveWorker(c, hello)
	} else {
		err = t.serveCaller(c, hello, &t.callers)
	}
	if t.workEnded.reached() || errors.Is(err, io.EOF) {
		c.SetReadDeadline(time.Time{})
		c.Linger()
		return nil
	}
	return err
}

func (t *transient) serveWorker(c *zmtp.Conn, hello wire.Hello) error {
	config := bsonproto.Group{Name: hello.Group, AckTimeoutMillis: hello.AckTimeout.Milliseconds()}
	for _, prefix := range hello.Prefixes {
		config.Prefixes = append(config.Prefixes, string(prefix))
	}
	// If one of these writes fails, so does the next read.
	welcome := func() {
		_ = wire.Accept(c, wire.Welcome{MaxPayload: t.maxPayload})
		_ = wire.Frame{Kind: wire.Values, Body: bsonproto.Marshal(wire.SharedValues{})}.Write(c)
	}
	w, err := t.router.groups.Join(config, welcome, func(jobs int64) { _ = wire.OfferFrame{Jobs: jobs}.Frame().Write(c) })
	if err != nil {
		return refuseInvalid(c, err)
	}
	t.reportNow.Notify()
	defer t.reportNow.Notify()

	silence := time.AfterFunc(hello.AckTimeout, c.Interrupt)
	err = t.readWorker(c, w, func() { silence.Reset(hello.AckTimeout) })
	if !silence.Stop() {
		err = fmt.Errorf("its worker was silent for %v", hello.AckTimeout)
		w.Leave(err.Error())
		return fmt.Errorf("group %s: %w", hello.Group, err)
	}
	w.Leave("its worker disconnected")
	return err
}

// readWorker serves a worker's frames until one cannot be read. It calls heard after each.
func (t *transient) readWorker(c *zmtp.Conn, w *transientjobs.Worker, heard func()) error {
	var answers atomic.Int64
	var recorded int64
	record := func() error { // An answer is as safe as it can be once it is read.
		if n := answers.Load(); n > recorded {
			recorded = n
			return wire.RecordedFrame{Answers: n}.Frame().Write(c)
		}
		return nil
	}
	defer record() //nolint:errcheck // The connection has ended already.
	defer c.StartPulse(wire.MaxSilence, record)()
	var taken []wire.JobFrame
	for {
		f, err := wire.ReadFrame(c, t.frameLimit())
		if err != nil {
			return err
		}
		heard()
		taken, err = w.Handle(f, taken[:0], zmtp.BehindBytes)
		switch f.Kind {
		case wire.Ack, wire.Nack, wire.Result:
			answers.Add(1)
		case wire.Take:
			err = writeJobs(c, taken)
			clear(taken)
		default:
		}
		if err := errors.Join(err, c.CatchUp(t.stopped)); err != nil {
			return err
		}
	}
}

// writeJobs answers a take. Small jobs go out in one write, and large ones are not copied.
func writeJobs(c *zmtp.Conn, taken []wire.JobFrame) (err error) {
	out := getBuffer(0)
	defer out.release()
	for _, job := range taken {
		f := job.Frame()
		if len(f.Body) <= zmtp.BehindBytes {
			out.bytes = f.Append(out.bytes)
			continue
		}
		err = errors.Join(err, c.Write(out.bytes), c.WriteShared(f.AppendHeader(nil, len(f.Body)), f.Body))
		out.bytes = out.bytes[:0]
	}
	out.bytes = wire.ServedFrame{}.Frame().Append(out.bytes)
	return errors.Join(err, c.Write(out.bytes))
}

// countJobs drops the calls that have timed out, and adds the groups' jobs to the Exchange's traffic.
func (t *transient) countJobs(now time.Time) {
	totals := t.router.groups.Tick(now)
	if totals.Failed+totals.Dropped > 0 {
		t.config.Log.Warn("jobs of a transient queue were lost", "failed", totals.Failed, "dropped", totals.Dropped)
	}
	t.clients.mu.Lock()
	defer t.clients.mu.Unlock()
	t.clients.total = t.clients.total.Plus(bsonproto.Traffic{MessagesOut: totals.Sent, BytesOut: totals.SentBytes, Dropped: totals.Dropped})
}

// endWork lets the workers and callers read their last frames, and disconnects them.
func (t *transient) endWork() {
	t.workEnded.enter()
	for start := time.Now(); t.workClients.Load() > 0 && time.Since(start) < publisherGrace; {
		time.Sleep(10 * time.Millisecond)
	}
	t.countJobs(time.Now())
}
