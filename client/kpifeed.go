package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/roq-go/roq/client/internal/gcmconn"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// monitorCheckPeriod is how often a watch looks whether the Monitor has moved. KPIs may come a minute
// apart, so silence does not show that a host is frozen.
const monitorCheckPeriod = 2 * time.Second

var errMonitorMoved = errors.New("its Monitor has moved")

// feed is a subscription to a broadcast of the topology or of KPIs.
type feed interface {
	Next(context.Context) ([][]byte, error)
	Close()
}

// hostFeed reads the KPIs of a queue without plain ports, through its host's main port.
type hostFeed struct{ *zmtp.Conn }

func (f hostFeed) Next(ctx context.Context) (frames [][]byte, err error) {
	err = f.Within(ctx, func() (err error) {
		frames, err = f.Receive(wire.MaxDocument)
		return err
	})
	return frames, err
}

// kpiFeed is a feed of KPIs that fails when the Monitor has moved to another host.
type kpiFeed struct {
	feed
	ctx     context.Context
	stop    context.CancelCauseFunc
	checker sync.WaitGroup
}

func (c *Client) openKPIs(ctx context.Context, name string) (feed, error) {
	queue, err := c.lookupOrCached(ctx, name)
	if err != nil {
		return nil, err
	}
	monitor, err := c.openMonitorFeed(ctx, queue)
	if err != nil {
		return nil, queueError(name, err)
	}
	f := &kpiFeed{feed: monitor}
	f.ctx, f.stop = context.WithCancelCause(ctx)
	f.checker.Go(func() {
		for clock.Sleep(f.ctx, monitorCheckPeriod) == nil {
			if now, err := c.lookup(f.ctx, c.gcms.Lookup, name, queue.Revision); err == nil && now.Host != queue.Host {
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
		conn, _, err := c.dial(ctx, queue.Host, zmtp.HandshakeTimeout, wire.Hello{Service: wire.KPIs, Queue: queue.ID})
		if err == nil {
			_ = conn.Send([]byte{1}) // This subscribes to everything. If it fails, so does the first read.
		}
		return hostFeed{conn}, err
	case queue.Monitor == "":
		return nil, errors.New("its Monitor has not started yet")
	}
	return gcmconn.OpenFeed(ctx, queue.Monitor, c.dialer)
}

func (f *kpiFeed) Next(context.Context) ([][]byte, error) { return f.feed.Next(f.ctx) }

func (f *kpiFeed) Close() {
	f.stop(nil)
	f.checker.Wait()
	f.feed.Close()
}
