package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// uploadWindow bounds the blocks that a host has not answered yet.
	uploadWindow = 8
	// pingInterval is how often a host hears that its upload is still wanted.
	pingInterval = 10 * time.Second
)

// upload sends one Exchange of an import to the host that stages it.
type upload struct {
	conn       *connection
	stopPings  func()
	unanswered int
}

// uploads has one element for each Exchange.
type uploads []*upload

// openUploads returns, also with an error, the uploads that must be closed.
func (c *Client) openUploads(ctx context.Context, r export.CommitRequest, m export.Manifest) (all uploads, _ error) {
	if len(r.Hosts) != len(m.Cuts) {
		return nil, fmt.Errorf("the GCM has named %d hosts for %d Exchanges", len(r.Hosts), len(m.Cuts))
	}
	for i, x := range m.Queue.Exchanges {
		hello := wire.Hello{Service: wire.Import, Queue: r.QueueID, Epoch: x.Epoch, Upload: &export.Upload{Queue: r.Queue, Cut: m.Cuts[i], MaxBytes: r.Storage.MaxBytes}}
		conn, _, err := c.connect(ctx, ConnectionEvent{Queue: r.Queue, Host: r.Hosts[i], Exchange: x.ID}, zmtp.HandshakeTimeout, hello)
		if err != nil {
			return all, transferError(x.ID, r.Hosts[i], err)
		}
		ping := func() error { return wire.WriteBlock(conn.Conn, export.Block{Kind: wire.BlockPing}) }
		all = append(all, &upload{conn: conn, stopPings: conn.StartPulse(pingInterval, ping)})
	}
	return all, nil
}

func (all uploads) close() {
	for _, u := range all {
		u.stopPings()
		u.conn.disconnect(nil)
	}
}

// maxPayload returns the largest payload that all the hosts take.
func (all uploads) maxPayload() int {
	least := all[0].conn.welcome.MaxPayload
	for _, u := range all {
		least = min(least, u.conn.welcome.MaxPayload)
	}
	return least
}

// send queues a block, and waits until the connection holds little of it.
func (u *upload) send(ctx context.Context, b export.Block) error {
	if err := wire.WriteBlock(u.conn.Conn, b); err != nil {
		return u.failure(ctx, err)
	}
	u.unanswered++
	if len(b.Body) > export.BlockSize {
		return u.awaitReplies(ctx, 0)
	}
	return u.awaitReplies(ctx, uploadWindow)
}

// awaitReplies waits until at most so many blocks are unanswered. A host that still takes bytes does not count as silent.
func (u *upload) awaitReplies(ctx context.Context, most int) error {
	for u.unanswered > most {
		pending := u.conn.Pending()
		err := u.conn.RunOrClose(ctx, func() error {
			_, err := readBlock(u.conn.Conn, wire.MaxDocument)
			return err
		})
		switch {
		case err == nil:
			u.unanswered--
		case !errors.Is(err, errHostSilent) || u.conn.Pending() >= pending:
			return u.failure(ctx, err)
		}
	}
	return nil
}

func (u *upload) failure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return transferError(u.conn.event.Exchange, u.conn.event.Host, err)
}
