package exchange

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/exchange/internal/dispatch"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// detachedAnswerTimeout is how long a client may take to send the answer that it has announced.
const detachedAnswerTimeout = time.Minute

// serveDetached extends, reads or ends one detached job.
func (d *durable) serveDetached(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	group, err := d.dispatchers.Find(ctx, hello.Group)
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	if err := wire.Accept(c, wire.Welcome{MaxPayload: d.maxPayload, Largest: d.store.LargestBatch()}); err != nil {
		return err
	}
	stopHeartbeat := startHeartbeat(c)
	inFlight, err := d.answerDetached(ctx, c, group, hello)
	if err == nil { // The flush shows that no other leader had taken over, even if there is nothing to record.
		err = errors.Join(group.Commit(), d.store.Flush(ctx))
	}
	stopHeartbeat()
	if err != nil {
		return err
	}
	var served wire.ServedFrame
	if inFlight {
		served.Jobs = 1
	}
	return sendServed(ctx, c, served)
}

func (d *durable) answerDetached(ctx context.Context, c *zmtp.Conn, group *dispatch.Dispatcher, hello wire.Hello) (inFlight bool, _ error) {
	answer := func(s *jobs.Scheduler, now int64) bool { return s.ExtendDetached(hello.Offset, hello.Attempt, now) }
	switch hello.Action {
	case wire.ExtendDetached, wire.ReadDetached:
	case wire.EndDetached:
		c.SetReadDeadline(time.Now().Add(detachedAnswerTimeout))
		f, err := wire.ReadFrame(c, d.frameLimit())
		if err != nil {
			return false, err
		}
		if answer, err = endOfDetached(f); err != nil {
			return false, err
		}
	default:
		return false, fmt.Errorf("unknown action %.32q for a worker", hello.Action)
	}
	if group.Settings().ID == hello.GroupID {
		group.Do(func(s *jobs.Scheduler, now int64) {
			inFlight = s.IsFetchedBy(hello.Offset, workerID(hello)) && answer(s, now)
		})
	}
	if !inFlight || hello.Action != wire.ReadDetached {
		return inFlight, nil
	}
	inFlight = false
	out := jobWriter{conn: c, buffer: getBuffer(0)}
	err := group.ReadDetached(ctx, c.Outgoing(), hello.Offset, hello.Attempt, func(m jobs.Message) {
		inFlight = true
		out.add(jobOf(m, hello.Attempt, true).Frame())
	})
	return inFlight, errors.Join(err, out.finish())
}

// endOfDetached returns the change that an ack or a nack asks for.
func endOfDetached(f wire.Frame) (func(*jobs.Scheduler, int64) bool, error) {
	switch {
	case f.Kind == wire.Result:
		r := f.Result()
		return func(s *jobs.Scheduler, _ int64) bool { return s.AckDetached(r.Offset, r.Attempt, r.Result) }, nil
	case f.Kind == wire.Nack && f.Nack().Kind >= wire.Failed && f.Nack().Kind <= wire.NotStarted:
		return func(s *jobs.Scheduler, now int64) bool { return s.NackDetached(nackOf(f), now) }, nil
	}
	return nil, f.Kind.Unexpected()
}

// nackOf decodes a nack, whose reason it makes short, valid text in memory of its own.
func nackOf(f wire.Frame) wire.NackFrame {
	nack := f.Nack()
	nack.Reason = bytes.ToValidUTF8(nack.Reason[:min(len(nack.Reason), wire.MaxError)], nil)
	return nack
}
