package exchange

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	config := bsonproto.Group{Name: hello.Group, Patterns: hello.Patterns, AckTimeoutMillis: hello.AckTimeout.Milliseconds()}
	for _, prefix := range hello.Prefixes {
		config.Prefixes = append(config.Prefixes, string(prefix))
	}
	welcome := func() { // If one of these writes fails, so does the next read.
		_ = wire.Accept(c, wire.Welcome{MaxPayload: t.maxPayload})
		_ = wire.Frame{Kind: wire.Values, Body: bsonproto.Marshal(wire.SharedValues{})}.Write(c)
	}
	conn := newWorkerConn(c, hello.Level)
	w, err := t.router.groups.Join(config, &conn.Worker, welcome)
	if err != nil {
		return refuseInvalid(c, err)
	}
	t.reportNow.Notify()
	defer t.reportNow.Notify()

	silence := time.AfterFunc(hello.AckTimeout, c.Interrupt)
	err = t.readWorker(conn, w, func() { silence.Reset(hello.AckTimeout) })
	if !silence.Stop() {
		err = fmt.Errorf("its worker was silent for %v", hello.AckTimeout)
		w.Leave(err.Error())
		return fmt.Errorf("group %s: %w", hello.Group, err)
	}
	w.Leave("its worker disconnected")
	return err
}

// readWorker serves a worker's frames until one cannot be read. It calls heard after each.
func (t *transient) readWorker(conn *workerConn, w *transientjobs.Worker, heard func()) error {
	defer conn.sendRecorded()
	defer conn.conn.StartPulse(wire.MaxSilence, conn.heartbeat)()
	sendJobs := conn.sendJobs
	for {
		f, err := wire.ReadFrame(conn.conn, t.frameLimit())
		if err != nil {
			return err
		}
		heard()
		switch f.Kind {
		case wire.Take:
			err = w.Take(f.Take(), zmtp.BehindBytes, sendJobs)
		case wire.Capacity:
			w.SetFree(f.Capacity().Free)
		case wire.Extend: // A job has no deadline here, since it could not be sent again.
		default:
			err = w.Answer(f)
			conn.countAnswer(f)
			conn.setRecorded(conn.Answers) // Nothing is stored, so an answer is as safe as it gets.
		}
		if err := errors.Join(err, conn.conn.CatchUp(t.stopped)); err != nil {
			return err
		}
	}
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
