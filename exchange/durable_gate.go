package exchange

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/dispatch"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// This file carries an ordered group's progress from its keys' former home to their later one.

// serveUnfinished tells a later home of some keys which of them have unfinished jobs here, until it hangs up.
func (d *durable) serveUnfinished(c *zmtp.Conn, hello wire.Hello) error {
	ctx, leads := d.store.LeadershipContext()
	if !leads {
		return d.redirect(c)
	}
	group, err := d.dispatchers.Find(ctx, hello.Group)
	switch {
	case err != nil:
		return d.refuseUnavailable(c, err)
	case group.Settings().ID != hello.GroupID:
		return d.refuseUnavailable(c, errors.New("it knows another group of that name"))
	case !group.Settings().Ordered || hello.Progress == nil:
		return refuseInvalid(c, errors.New("the request needs an ordered group, and a query"))
	case group.Settings().HoldOnDead != hello.Progress.HoldOnDead:
		return d.refuseUnavailable(c, errors.New("it knows other settings of the group"))
	}
	if err := wire.Accept(c, wire.Welcome{}); err != nil {
		return err
	}
	ctx, stop := whileConnected(group.Context(), c)
	defer stop()
	return c.RunOrClose(ctx, func() error {
		return group.ReportProgress(ctx, *hello.Progress, func(p dispatch.Progress) error { return sendProgress(ctx, c, p) })
	})
}

// whileConnected sends heartbeats until stop is called, and returns a context that ends once one of them has failed.
func whileConnected(ctx context.Context, c *zmtp.Conn) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var pulse sync.WaitGroup
	pulse.Go(func() {
		defer cancel()
		for clock.Sleep(ctx, wire.MaxSilence) == nil {
			if c.IsFull() || (wire.MarkFrame{}).Frame().Write(c) != nil {
				return
			}
		}
	})
	return ctx, func() {
		cancel()
		pulse.Wait()
	}
}

// awaitIdle may take as long as a job, so it ends when the client gives up.
func awaitIdle(c *zmtp.Conn, group *dispatch.Dispatcher) error {
	ctx, stop := whileConnected(group.Context(), c)
	defer stop()
	return group.AwaitIdle(ctx)
}

// sendProgress sends one answer, and waits until the next is wanted.
func sendProgress(ctx context.Context, c *zmtp.Conn, p dispatch.Progress) error {
	ctx, cancel := context.WithTimeout(ctx, targetTimeout)
	defer cancel()
	for heads := range slices.Chunk(p.Heads, wire.MaxHeads) {
		if err := errors.Join(wire.HeadsFrame(heads).Frame().Write(c), c.CatchUp(ctx)); err != nil {
			return err
		}
	}
	if err := (wire.ScannedFrame{Offset: p.Scanned}).Frame().Write(c); err != nil {
		return err
	}
	c.SetReadDeadline(time.Now().Add(targetTimeout))
	request, err := wire.ReadFrame(c, wire.Overhead)
	if err == nil && request.Kind != wire.Ask {
		return request.Kind.Unexpected()
	}
	return err
}

// followFormerHome is the dispatchers' FollowFormerHome.
func (d *durable) followFormerHome(ctx context.Context, queue bsonproto.Queue, epoch int64, hello wire.Hello, learn func(dispatch.Progress)) error {
	i := slices.IndexFunc(queue.Exchanges, func(x bsonproto.Exchange) bool { return x.Epoch == epoch })
	if i < 0 {
		return fmt.Errorf("this host knows no Exchange with the epoch %d", epoch)
	}
	c, _, err := d.openPeer(ctx, queue, queue.Exchanges[i].ID, hello)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.RunOrClose(ctx, func() error {
		var heads []wire.Head
		for {
			c.SetReadDeadline(time.Now().Add(peerTimeout))
			f, err := wire.ReadFrame(c, wire.MaxHeadsFrame+wire.Overhead)
			switch {
			case err != nil, f.Kind == wire.Mark:
			case f.Kind == wire.Heads:
				heads = slices.AppendSeq(heads, f.Heads())
			case f.Kind == wire.Scanned:
				learn(dispatch.Progress{Scanned: f.Scanned().Offset, Heads: heads})
				heads, err = nil, wire.Frame{Kind: wire.Ask}.Write(c)
			default:
				err = f.Kind.Unexpected()
			}
			if err != nil {
				return err
			}
		}
	})
}
