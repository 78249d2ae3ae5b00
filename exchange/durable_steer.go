package exchange

import (
	"context"
	"errors"

	"github.com/roq-go/roq/exchange/internal/dispatch"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// serveSteering lists, retries or purges a group's jobs, or rewinds the group.
func (d *durable) serveSteering(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	group, err := d.dispatchers.Find(ctx, hello.Group)
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	var count int64
	if hello.Action == wire.Rewind {
		cursor, welcome, seekErr := d.store.Subscribe(ctx, hello)
		if errors.Is(seekErr, msglog.ErrOtherHistory) {
			return refuseInvalid(c, seekErr)
		}
		if seekErr != nil {
			return d.refuseUnavailable(c, seekErr)
		}
		cursor.ReleaseAll()
		stopHeartbeat := func() {}
		err = group.Rewind(welcome.Offset, func(offset int64) error {
			welcome.Offset, welcome.Trimmed = offset, welcome.Trimmed || offset > welcome.Offset
			defer func() { stopHeartbeat = startHeartbeat(c) }()
			return wire.Accept(c, welcome)
		})
		stopHeartbeat()
	} else {
		count, err = d.steer(ctx, c, group, hello)
	}
	if err != nil {
		return err
	}
	defer c.Linger()
	return errors.Join(wire.ServedFrame{Jobs: count}.Frame().Write(c), c.AwaitPending(ctx, 0))
}

// steer carries out any action but a rewind, and returns the number of jobs concerned.
func (d *durable) steer(ctx context.Context, c *zmtp.Conn, group *dispatch.Dispatcher, hello wire.Hello) (count int64, err error) {
	if err := wire.Accept(c, wire.Welcome{MaxPayload: d.maxPayload, Largest: d.store.LargestBatch()}); err != nil {
		return 0, err
	}
	defer startHeartbeat(c)()
	if hello.Action != wire.List {
		return group.Steer(hello.Action, hello.Offsets)
	}
	readErr := group.EachDead(hello.Offset, func(m jobs.Message, attempts int64) bool {
		count++
		m.Dead = false // That flag is for workers.
		err = errors.Join(jobFrame(m, attempts).Write(c), c.AwaitPending(ctx, zmtp.BehindBytes))
		return err == nil && count != int64(hello.Limit)
	})
	return count, errors.Join(err, readErr)
}
