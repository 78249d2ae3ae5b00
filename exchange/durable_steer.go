package exchange

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/roq-go/roq/exchange/internal/dispatch"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// serveSteering lists, retries or purges a group's jobs, or rewinds the group.
func (d *durable) serveSteering(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	if hello.Action == wire.PurgeMessages || hello.Action == wire.PreviewPurge {
		return d.servePurge(ctx, c, hello)
	}
	group, err := d.dispatchers.Find(ctx, hello.Group)
	if err == nil {
		err = group.CheckMayRepeat(hello.Action)
	}
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	welcome := wire.Welcome{MaxPayload: d.maxPayload, Largest: d.store.LargestBatch()}
	if hello.Action == wire.Rewind {
		_, start, err := d.store.Subscribe(ctx, hello) // The cursor holds nothing until it is read.
		if errors.Is(err, msglog.ErrOtherHistory) {
			return refuseInvalid(c, err)
		}
		if err != nil {
			return d.refuseUnavailable(c, err)
		}
		offset, release := group.Hold(start.Offset)
		defer release()
		welcome.Offset, welcome.Trimmed = offset, start.Trimmed || offset > start.Offset
	}
	if err := wire.Accept(c, welcome); err != nil {
		return err
	}
	stopHeartbeat := startHeartbeat(c)
	var count int64
	switch hello.Action {
	case wire.List:
		count, err = listDead(ctx, c, group, hello)
	case wire.AwaitIdle:
		err = awaitIdle(c, group)
	case wire.Rewind:
		err = group.Rewind(welcome.Offset)
	default:
		count, err = group.Steer(hello.Action, hello.Offsets)
	}
	stopHeartbeat()
	if err != nil {
		return err
	}
	return sendServed(ctx, c, wire.ServedFrame{Jobs: count})
}

func sendServed(ctx context.Context, c *zmtp.Conn, served wire.ServedFrame) error {
	defer c.Linger()
	return errors.Join(served.Frame().Write(c), c.AwaitPending(ctx, 0))
}

// servePurge deletes the messages before the start that hello gives, or only counts them.
func (d *durable) servePurge(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	if err := wire.Accept(c, wire.Welcome{}); err != nil {
		return err
	}
	stopHeartbeat := startHeartbeat(c)
	served, err := d.purge(ctx, hello)
	stopHeartbeat()
	if err != nil {
		return err
	}
	return sendServed(ctx, c, served)
}

// purge begins with the delayed messages, since one could otherwise become due behind the purge's end.
func (d *durable) purge(ctx context.Context, hello wire.Hello) (served wire.ServedFrame, err error) {
	all := hello.From == wire.FromNow
	if all && hello.Action == wire.PurgeMessages {
		served.Delayed, err = d.store.PurgeDelayed(ctx)
	}
	if err != nil {
		return served, err
	}
	values, valuesEnd, err := d.purgeValues(ctx, hello)
	if err != nil {
		return served, err
	}
	_, end, err := d.store.Subscribe(ctx, hello) // The cursor holds nothing until it is read.
	if err != nil {
		return served, err
	}
	served.Values, end.Offset = values, min(end.Offset, valuesEnd)
	if hello.Action == wire.PreviewPurge {
		served.Jobs, served.Delayed = d.store.Purgeable(end.Offset)
		if !all {
			served.Delayed = 0
		}
		return served, nil
	}
	if err := d.dispatchers.Purge(ctx, end.Offset); err != nil {
		return served, err
	}
	served.Jobs, err = d.store.Purge(ctx, end.Offset)
	return served, err
}

// listDead sends the dead jobs that hello asks for, and returns their number. It holds none while it waits for the client.
func listDead(ctx context.Context, c *zmtp.Conn, group *dispatch.Dispatcher, hello wire.Hello) (count int64, _ error) {
	after, limit := hello.Offset, cmp.Or(max(hello.Limit, 0), math.MaxInt)
	for more := true; more && count < int64(limit); {
		out := jobWriter{conn: c, buffer: getBuffer(0)}
		var err error
		more, err = group.ReadDead(ctx, c.Outgoing(), after, limit-int(count), func(m jobs.Message, attempts int64) {
			m.Dead = false // That flag is for workers.
			out.add(jobOf(m, attempts, hello.Level > level.First).Frame())
			after, count = m.Offset, count+1
		})
		if err := errors.Join(err, out.finish(), c.CatchUp(ctx)); err != nil {
			return 0, err
		}
	}
	return count, nil
}
