package client

import (
	"context"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
)

var errQueueChanged = bsonproto.Failf(ReasonUnavailable, "its Exchanges, groups or publishers kept changing, so the export could not begin: try again")

// ExportQueue writes a durable queue to w, for [Client.ImportQueue]: its settings, its messages with their places and
// headers, its delayed messages, its groups with their waiting and dead jobs, its named subscribers and its shared values.
// The export has every message that was confirmed before the call, and is still stored. The queue may be in use, or stopped.
//
// If the call fails, what it has written is no export, and an import refuses it. It needs the admin right. Progress may
// be nil, and is called after each write.
func (c *Client) ExportQueue(ctx context.Context, queue string, w io.Writer, progress func(TransferProgress)) (summary ExportSummary, err error) {
	err = c.whileOpen(ctx, func(ctx context.Context) error {
		x := &exporter{client: c, queue: queue, fences: map[int64]int64{}}
		defer x.disconnect()
		if err := x.begin(ctx); err != nil {
			return err
		}
		bytes, err := x.write(ctx, w, progress)
		summary = summarize(x.manifest, bytes)
		return queueError(queue, err)
	})
	return summary, err
}

// exporter is one run of [Client.ExportQueue].
type exporter struct {
	client   *Client
	queue    string
	manifest export.Manifest
	// conns has the connection to each Exchange's leader.
	conns []*connection
	// fences has, by epoch, the furthest place that a fence has named in an earlier attempt.
	fences map[int64]int64
}

func (x *exporter) disconnect() {
	for _, c := range x.conns {
		if c != nil {
			c.disconnect(nil)
		}
	}
	x.conns = nil
}

// begin cuts all Exchanges, again and again until the cuts fit each other and the queue's definition.
func (x *exporter) begin(ctx context.Context) error {
	for retry, began := backoff.Reconnect(), time.Now(); ; {
		err := x.cut(ctx)
		if err == nil || bsonproto.ReasonOf(err) != ReasonUnavailable || time.Since(began) > openTimeout {
			return err
		}
		x.disconnect()
		if !retry.Wait(ctx) {
			return context.Cause(ctx)
		}
	}
}

func (x *exporter) define(ctx context.Context) (export.DefinitionReply, error) {
	return readQueue[export.DefinitionReply](ctx, x.client, x.queue, bsonproto.QueueRequest{Cmd: export.CmdDefinition, Queue: x.queue})
}

func (x *exporter) cut(ctx context.Context) error {
	before, err := x.define(ctx)
	if err != nil {
		return err
	}
	if err := checkKeysAtRest(before.Queue); err != nil {
		return err
	}
	t := x.client.trackerOf(before.Queue, wire.MonitorSubscriber)
	x.manifest = export.Manifest{ID: ident.New(), Time: time.Now(), Queue: before.Definition, Cuts: make([]export.Cut, len(before.Queue.Exchanges))}
	if before.Queue.Running { // Otherwise no position moves.
		x.manifest.Queue.Subscribers, err = pinPositions(ctx, t)
		if err != nil {
			return err
		}
	}
	x.conns = make([]*connection, len(x.manifest.Cuts))
	cutting, cutCtx := errgroup.WithContext(ctx)
	for i, exchange := range before.Queue.Exchanges {
		cutting.Go(func() error { return x.cutExchange(cutCtx, t, i, exchange) })
	}
	cutErr := cutting.Wait()
	switch after, err := x.define(ctx); {
	case err != nil:
		return err
	case after.Queue.ID != before.Queue.ID || after.Queue.Revision != before.Queue.Revision:
		return queueError(x.queue, errQueueChanged)
	case cutErr != nil:
		return cutErr
	case !x.cutsFit():
		return queueError(x.queue, errQueueChanged)
	}
	return nil
}

// checkKeysAtRest fails during a move, when no cut of the logs shows where the keys are.
func checkKeysAtRest(queue Queue) error {
	if queue.Keyed == nil || queue.Keys.Move == nil {
		return nil
	}
	move := queue.Keys.Move
	return queueError(queue.Name, bsonproto.Failf(ReasonUnavailable,
		"keys are moving from Exchange %d to Exchange %d, so the export could not begin: try again", move.Source, move.Target))
}

// pinPositions returns the named subscribers' positions, in versions that win over any in the logs. Those are cut later, and
// one may by then name a message that another's cut lacks.
func pinPositions(ctx context.Context, t *tracker) ([]NamedSubscriber, error) {
	const laterHolders = 1 << 32 // more than can follow before the cuts
	positions, _, err := t.listNames(ctx)
	for i := range positions {
		positions[i].Generation += laterHolders
	}
	return positions, err
}

func (x *exporter) cutExchange(ctx context.Context, t *tracker, i int, exchange Exchange) error {
	frames, err := awaitLeader(ctx, t, exchange, wire.Hello{Service: wire.Export})
	if err != nil {
		return err
	}
	c := frames.conn
	x.conns[i] = c
	err = c.RunOrClose(ctx, func() error {
		b, err := readBlock(c.Conn, wire.MaxDocument)
		if err == nil && b.Kind != wire.BlockCut {
			return wire.Kind(b.Kind).Unexpected()
		}
		if err != nil {
			return err
		}
		return level.Decode(b.Body, &x.manifest.Cuts[i])
	})
	if err != nil {
		return queueError(x.queue, transferError(exchange.ID, c.event.Host, err))
	}
	return nil
}

// cutsFit reports false if a publisher has moved between two cuts, so that one waits for messages that the other lacks.
// A fence that an earlier attempt has seen does not count: what the later cut lacks of that, the queue lacks too.
func (x *exporter) cutsFit() bool {
	fit := true
	for i, exchange := range x.manifest.Queue.Exchanges {
		furthest := x.fences[exchange.Epoch]
		for _, other := range x.manifest.Cuts {
			for _, fence := range other.Fences {
				if fence.Epoch == exchange.Epoch {
					furthest = max(furthest, fence.Offset)
				}
			}
		}
		fit = fit && furthest <= max(x.manifest.Cuts[i].End, x.fences[exchange.Epoch])
		x.fences[exchange.Epoch] = furthest
	}
	return fit
}

// write takes a block from each Exchange in turn, so that none holds up its retention while the others are read.
func (x *exporter) write(ctx context.Context, w io.Writer, progress func(TransferProgress)) (bytes int64, _ error) {
	tallies := make([]export.Tally, len(x.conns))
	for i := range tallies {
		x.manifest.Cuts[i].Fences = nil
		tallies[i].Cut = x.manifest.Cuts[i]
	}
	if err := x.manifest.Check(); err != nil { // Nobody must learn only at an import that the file is useless.
		return 0, fmt.Errorf("an import would refuse the export: %w", err)
	}
	file, err := export.NewWriter(w, x.manifest)
	if err != nil {
		return 0, err
	}
	for unfinished := true; unfinished; {
		unfinished = false
		for i := range tallies {
			if tallies[i].Done() {
				continue
			}
			unfinished = true
			b, err := x.read(ctx, i, &tallies[i])
			if err == nil {
				err = file.Add(b)
			}
			if err != nil {
				return file.Bytes, err
			}
			x.conns[i].ReleaseMessage()
			if progress != nil {
				progress(progressOf(tallies, file.Bytes))
			}
		}
	}
	err = file.Finish()
	return file.Bytes, err
}

// read returns the next block of Exchange i.
func (x *exporter) read(ctx context.Context, i int, tally *export.Tally) (b export.Block, err error) {
	c := x.conns[i]
	err = c.RunOrClose(ctx, func() (err error) {
		b, err = readBlock(c.Conn, export.MaxBlock)
		return err
	})
	switch {
	case ctx.Err() != nil:
		return b, context.Cause(ctx)
	case err != nil:
		return b, transferError(x.manifest.Queue.Exchanges[i].ID, c.event.Host, err)
	}
	b.Exchange = i
	return b, tally.Add(b, nil)
}
