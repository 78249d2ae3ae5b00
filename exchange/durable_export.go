package exchange

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// serveExport sends the log as it is now. Once it has begun, it needs neither the lead nor a running queue.
func (d *durable) serveExport(c *zmtp.Conn) error {
	if _, leads := d.store.LeadershipContext(); !leads {
		return d.redirect(c)
	}
	if err := wire.Accept(c, wire.Welcome{MaxPayload: d.maxPayload, Largest: d.store.LargestBatch()}); err != nil {
		return err
	}
	if err := d.sendExport(c); err != nil {
		if err := wire.WriteReply(c, err); err != nil {
			return err
		}
	}
	// The exporter says nothing, and hangs up once it has read everything. It may take any time for that.
	_, err := c.Receive(wire.HeaderSize)
	return err
}

func (d *durable) sendExport(c *zmtp.Conn) error {
	var x *msglog.Export
	if err := d.exportStep(func(ctx context.Context) (err error) {
		x, err = d.store.Export(ctx)
		return err
	}); err != nil {
		return err
	}
	defer x.Close()
	send := func(b export.Block) error { return wire.WriteBlock(c, b) }
	err := send(export.Block{Kind: wire.BlockCut, Body: bsonproto.Marshal(x.Cut)})
	for err == nil && !x.Done() {
		err = d.exportStep(func(ctx context.Context) error { return x.SendNext(ctx, send) })
		if err == nil {
			err = c.CatchUp(d.stopped)
		}
	}
	return err
}

// exportStep bounds a wait for a majority, for memory or for a repair, so that the exporter learns the cause.
func (d *durable) exportStep(step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(d.stopped, wire.BlockTimeout/2)
	defer cancel()
	return step(ctx)
}

// Import stages an exported log, for replica.AdoptStaged.
type Import = msglog.Import

// NewImport creates a staged log in dir, which refuses a payload over maxPayload. The caller must close it.
func NewImport(dir string, options commitlog.Options, upload export.Upload, maxPayload int) (*Import, error) {
	return msglog.NewImport(dir, options, upload, maxPayload)
}
