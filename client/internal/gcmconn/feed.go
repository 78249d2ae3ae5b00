package gcmconn

import (
	"context"
	"fmt"

	"github.com/go-zeromq/zmq4"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// Feed is a subscription to everything that one port broadcasts.
type Feed struct {
	addr string
	conn *conn
}

// OpenFeed subscribes at addr.
func OpenFeed(ctx context.Context, addr string, dialer wire.Dialer) (*Feed, error) {
	c, err := dial(ctx, addr, zmq4.Sub, dialer)
	if err != nil {
		return nil, err
	}
	subscribeToAll := zmq4.NewMsg([]byte{1})
	if err := c.within(ctx, func() error { return c.zmq.SendMsg(subscribeToAll) }); err != nil {
		return nil, fmt.Errorf("subscribe at %s: %w", addr, err)
	}
	return &Feed{addr: addr, conn: c}, nil
}

// Next waits for a message, which has at least one frame. The feed is of no use after an error.
func (f *Feed) Next(ctx context.Context) (frames [][]byte, err error) {
	err = f.conn.within(ctx, func() (err error) {
		frames, err = f.conn.receive()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("lost the connection to %s: %w", f.addr, err)
	}
	return frames, nil
}

// Close ends the subscription.
func (f *Feed) Close() { f.conn.close() }
