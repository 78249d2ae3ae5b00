package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/roq-go/roq/client/internal/gcmconn"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// monitorCheck is how often a watch looks whether the Monitor has moved. KPIs may come a minute apart,
// so a frozen host's silence says nothing.
const monitorCheck = 2 * time.Second

var errMonitorMoved = errors.New("its Monitor has moved")

// feed is a broadcast, by whichever port.
type feed interface {
	Next(context.Context) ([][]byte, error)
	Close()
}

// hostFeed is the KPIs of a queue without plain ports, from its host's own port.
type hostFeed struct{ *zmtp.Conn }

func (f hostFeed) Next(ctx context.Context) (frames [][]byte, err error) {
	err = f.Within(ctx, func() (err error) {
		frames, err = f.Receive(wire.MaxDocument)
		return err
	})
	return frames, err
}

// kpiFeed ends when the Monitor has moved.
type kpiFeed struct {
	feed
	moved   context.Context
	stop    context.CancelCauseFunc
	checker sync.WaitGroup
}

func (c *Client) openKPIs(ctx context.Context, name string) (feed, error) {
	queue, err := c.locate(ctx, name)
	if err != nil {
		return nil, err
	}
	f := new(kpiFeed)
	if f.feed, err = c.openMonitorFeed(ctx, queue); err != nil {
		return nil, queueError(name, err)
	}
	f.moved, f.stop = context.WithCancelCause(ctx)
	f.checker.Go(func() {
		for {
			select {
			case <-time.After(monitorCheck):
			case <-f.moved.Done():
				return
			}
			if now, err := c.lookup(f.moved, name, queue.Revision); err == nil && now.Host != queue.Host {
				f.stop(queueError(name, errMonitorMoved))
			}
		}
	})
	return f, nil
}

func (c *Client) openMonitorFeed(ctx context.Context, queue Queue) (feed, error) {
	switch {
	case !queue.Running:
		return nil, ErrQueueStopped
	case !queue.PlainPorts:
		conn, _, err := c.open(ctx, queue.Host, zmtp.HandshakeTimeout, wire.Hello{Service: wire.KPIs, Queue: queue.ID})
		if err == nil {
			_ = conn.Send([]byte{1}) // subscribes to all; if it fails, so does the first read
		}
		return hostFeed{conn}, err
	case queue.Monitor == "":
		return nil, errors.New("its Monitor has not started yet")
	}
	return gcmconn.OpenFeed(ctx, queue.Monitor, c.dialer)
}

func (f *kpiFeed) Next(context.Context) ([][]byte, error) { return f.feed.Next(f.moved) }

func (f *kpiFeed) Close() {
	f.stop(nil)
	f.checker.Wait()
	f.feed.Close()
}
