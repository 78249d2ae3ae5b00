package exchange

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// servePublisher appends a Go publisher's batches to the log. The store confirms each once it is applied.
func (d *durable) servePublisher(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	id, err := publisherID(c, hello)
	if err != nil {
		return refuseInvalid(c, err)
	}
	var welcoming sync.Mutex // keeps a confirm from overtaking the welcome
	welcoming.Lock()
	session, err := d.store.Join(id, hello, func(confirm wire.ConfirmFrame) {
		// A confirm may be skipped, since the next one covers all before it.
		if welcoming.TryLock() {
			defer welcoming.Unlock()
			if c.Pending() < maxUnreadConfirms {
				_ = confirm.Frame().Write(c) // If this fails, so does the next read.
			}
		}
	})
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	defer session.Leave()
	err = wire.Accept(c, wire.Welcome{Known: session.Known, MaxPayload: d.maxPayload})
	welcoming.Unlock()
	if err != nil {
		return err
	}
	p := &publisher{conn: c, name: hello.Client}
	d.clients.addPublisher(p)
	defer d.clients.removePublisher(p)

	validator := collector{maxPayload: d.maxPayload} // Without subscribers, it only checks and counts.
	appendBatch := func(frame wire.BatchFrame) error {
		valid := validator.collect(frame.Batch.Bytes)
		if err := cmp.Or(valid.checkIsAll(frame.Batch), ctx.Err()); err != nil {
			return err
		}
		proposed, err := session.Append(ctx, frame, valid.bytes)
		if proposed {
			d.clients.countIn(p, valid.tally)
		}
		return err
	}
	err = d.readBatches(c, func(frame wire.BatchFrame) error { return d.decompress(frame, appendBatch) })
	if refusal, _ := errors.AsType[wire.RefusalFrame](err); refusal.Full || errors.Is(err, msglog.ErrNotLeader) {
		return nil // These are orderly ends, and no fault of the connection.
	}
	return err
}

func (d *durable) publishPlain(ctx context.Context, p *publisher, chunk []byte) (int, error) {
	validator := collector{maxPayload: d.maxPayload}
	valid := validator.collect(chunk)
	if err := d.store.AppendPlain(ctx, message.Batch{Bytes: chunk[:valid.end], Count: valid.messages}, valid.bytes); err != nil {
		d.config.Log.Warn("a plain publisher's messages could not be stored", "peer", p.conn.RemoteAddr(), "messages", valid.messages)
		return 0, err
	}
	d.clients.countIn(p, valid.tally)
	return valid.end, nil
}

func (d *durable) flushPlain() {
	ctx, cancel := context.WithTimeout(context.Background(), publisherGrace)
	defer cancel()
	if err := d.store.Flush(ctx); err != nil {
		d.config.Log.Warn("the last messages of plain publishers may not be stored", "cause", err)
	}
}
