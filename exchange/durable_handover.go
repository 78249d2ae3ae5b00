package exchange

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// This file carries a move of keys between the leaders of two Exchanges.

// targetTimeout is how long a source waits for its target, since the range's delayed messages wait too.
const targetTimeout = 15 * time.Second

// serveHandover answers the target of a move, of which this Exchange is the source.
func (d *durable) serveHandover(c *zmtp.Conn, hello wire.Hello) error {
	ctx, leads := d.store.LeadershipContext()
	if !leads {
		return d.redirect(c)
	}
	return c.RunOrClose(ctx, func() error { return d.handOver(ctx, c, hello) })
}

func (d *durable) handOver(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	handover, err := d.store.BeginHandover(hello.KeysVersion)
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	defer handover.Close()
	if err := wire.Accept(c, wire.Welcome{MaxPayload: max(d.maxPayload, d.store.LargestBatch())}); err != nil {
		return err
	}
	defer c.StartPulse(wire.MaxSilence, func() error { return wire.MarkFrame{}.Frame().Write(c) })()
	for cut := false; !cut; {
		c.SetReadDeadline(time.Now().Add(targetTimeout))
		request, err := wire.ReadFrame(c, wire.Overhead)
		if err != nil {
			return err
		}
		if request.Kind != wire.Copy && request.Kind != wire.Cut {
			return request.Kind.Unexpected()
		}
		cut = request.Kind == wire.Cut
		fence, err := handover.Copy(ctx, cut, func(piece wire.PieceFrame) error {
			ctx, cancel := context.WithTimeout(ctx, targetTimeout)
			defer cancel()
			return errors.Join(piece.Frame().Write(c), c.CatchUp(ctx))
		})
		if err == nil {
			err = wire.FenceFrame{Positions: fence}.Frame().Write(c)
		}
		if err != nil {
			return err
		}
	}
	c.Linger()
	return nil
}

// sourceConn is the target's end of a move's connection.
type sourceConn struct {
	*zmtp.Conn
	frameLimit int
}

// openSource connects to the source of the queue's move.
func (d *durable) openSource(ctx context.Context, queue bsonproto.Queue) (msglog.SourceConn, error) {
	c, welcome, err := d.openPeer(ctx, queue, queue.Keys.Move.Source, wire.Hello{Service: wire.Handover, KeysVersion: queue.Keys.Version + 1})
	if err != nil {
		return nil, err
	}
	return sourceConn{c, max(welcome.MaxPayload, wire.MaxBatch) + 2*wire.Overhead}, nil
}

func (c sourceConn) Copy(ctx context.Context, cut bool, receive func(wire.PieceFrame) error) (fence []wire.EpochOffset, _ error) {
	request := wire.Frame{Kind: wire.Copy}
	if cut {
		request.Kind = wire.Cut
	}
	err := c.RunOrClose(ctx, func() error {
		for err := request.Write(c.Conn); ; {
			if err != nil {
				return err
			}
			var f wire.Frame
			c.SetReadDeadline(time.Now().Add(peerTimeout))
			f, err = wire.ReadFrame(c.Conn, c.frameLimit)
			switch {
			case err != nil, f.Kind == wire.Mark:
			case f.Kind == wire.Piece:
				err = receive(f.Piece())
			case f.Kind == wire.Fence:
				fence = f.Fence().Positions
				return nil
			default:
				err = f.Kind.Unexpected()
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("the copy from the source has failed: %w", err)
	}
	return fence, nil
}
