package exchange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxUnreadDuplicates is more than the lists of duplicates take for all batches that a Go publisher has in flight.
const maxUnreadDuplicates = 16 << 20

// servePublisher appends a Go publisher's batches to the log. The store confirms each once it is applied.
func (d *durable) servePublisher(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	id, err := publisherID(c, hello)
	if err != nil {
		return refuseInvalid(c, err)
	}
	session, welcome, err := d.store.Join(id, hello)
	if errors.Is(err, msglog.ErrCannotRoute) {
		return refuseInvalid(c, err)
	}
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	defer session.Leave()
	welcome.MaxPayload = d.maxPayload
	if err := wire.Accept(c, welcome); err != nil {
		return err
	}
	unreadLimit := int64(maxUnreadConfirms)
	if session.IsKeyed() {
		unreadLimit += maxUnreadDuplicates
	}
	err = session.Start(ctx, hello, func(f wire.Frame) {
		// To skip a confirm would cost a receipt its place, so a publisher that reads none is disconnected.
		if c.Pending() > unreadLimit || f.Write(c) != nil {
			c.SetReadDeadline(time.Now())
		}
	})
	if err != nil {
		return err
	}
	p := &publisher{conn: c, name: hello.Client}
	d.clients.addPublisher(p)
	defer d.clients.removePublisher(p)

	validator := collector{maxPayload: d.maxPayload} // Without subscribers, it only checks and counts.
	appendBatch := func(frame wire.BatchFrame) error {
		valid := validator.collect(frame.Batch.Bytes, fromGoPublisher)
		if err := cmp.Or(valid.checkIsAll(frame.Batch), validator.found.checkLevel(welcome.ClusterLevel), ctx.Err()); err != nil {
			return err
		}
		switch {
		case validator.found.ids == 0:
		case !session.IsKeyed():
			return wire.RefusalFrame{First: frame.First, Reason: errIDNeedsKeyed.Error()}
		case valid.messages > 1 && len(frame.Batch.Bytes) > wire.MaxBatch: // Its duplicates might not fit in a frame.
			return wire.RefusalFrame{First: frame.First, Reason: fmt.Sprintf("a batch with IDs has at most %d bytes, or one message", wire.MaxBatch)}
		}
		var proposed bool
		var err error
		switch validator.found.delayed {
		case 0:
			proposed, err = session.Append(ctx, frame, valid.bytes)
		case valid.messages:
			proposed, err = session.Delay(ctx, frame)
		default:
			err = errors.New("a batch mixes delayed messages with others")
		}
		if proposed {
			d.clients.countIn(p, valid.tally)
			d.keys.count(session.LastBatch())
		}
		return err
	}
	err = d.readBatches(c, func(frame wire.BatchFrame) error {
		err := d.decompress(frame, appendBatch)
		if !errors.Is(err, msglog.ErrLoadingIDs) {
			return err
		}
		if err := session.AwaitIDs(ctx); err != nil { // It waits out here, since the leader needs the memory of a decompression.
			return err
		}
		return d.decompress(frame, appendBatch)
	})
	if refusal, _ := errors.AsType[wire.RefusalFrame](err); refusal.Full || errors.Is(err, msglog.ErrNotLeader) {
		return nil // These are orderly ends, and no fault of the connection.
	}
	return err
}

func (d *durable) publishPlain(ctx context.Context, p *publisher, chunk []byte) (int, error) {
	validator := collector{maxPayload: d.maxPayload}
	valid := validator.collect(chunk, fromPlainPublisher)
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
