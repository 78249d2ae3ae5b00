package exchange

import (
	"context"
	"errors"

	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// serveNames lists the named subscribers, or answers one client's requests for a lease.
func (d *durable) serveNames(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	if hello.Action == wire.List {
		return d.listNames(c)
	}
	if err := wire.Accept(c, wire.Welcome{}); err != nil {
		return err
	}
	for {
		request, err := readNameRequest(c)
		if err != nil {
			return err
		}
		reply, changed, err := d.store.HandleName(ctx, request)
		if errors.Is(err, msglog.ErrNameUnavailable) {
			return nil // This is ordinary while a queue changes.
		}
		if err != nil {
			return err
		}
		if changed {
			d.reportNow.Notify()
		}
		if err := errors.Join(wire.WriteDocument(c, reply), c.CatchUp(ctx)); err != nil {
			return err
		}
	}
}

func readNameRequest(c *zmtp.Conn) (request wire.NameRequest, _ error) {
	frame, err := wire.ReadFrame(c, wire.MaxNameRequest)
	if err != nil {
		return request, err
	}
	if err := frame.Document(&request); err != nil {
		return request, err
	}
	return request, request.Check()
}

func (d *durable) listNames(c *zmtp.Conn) error {
	list, err := d.store.ListNames()
	if err != nil {
		return d.redirect(c)
	}
	defer c.Linger()
	return errors.Join(wire.Accept(c, wire.Welcome{}), wire.WriteDocument(c, list))
}
