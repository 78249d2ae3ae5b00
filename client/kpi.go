package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client/internal/gcmconn"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// KPI is one report on one period, whose length roqd's --stat-period sets. Exactly one field is set.
type KPI struct {
	Queue      *QueueKPI
	Exchange   *ExchangeKPI
	Subscriber *SubscriberKPI
}

// QueueKPI is a whole queue in one period.
type QueueKPI struct {
	Name       string
	Exchanges  int
	Publishers int
	Bytes      int64 // of payload
}

// ExchangeKPI is one Exchange in one period.
type ExchangeKPI struct {
	ID         string
	Queue      string
	Period     int64 // counted from 0
	Publishers int
	// Messages and Bytes, of payload, count this period. The totals include it.
	Messages, TotalMessages int64
	Bytes, TotalBytes       int64
	LoadAverage             float64 // of the host
	MemoryMiB               float64 // of the process
}

// SubscriberKPI is what one subscriber reported of one period.
type SubscriberKPI struct {
	ID                      string
	Period                  int64
	Received, TotalReceived int64
	MeanLatency             time.Duration
}

// WatchKPIs yields a queue's latest reports at once, and new ones every period. It reconnects for
// ever: each outage, such as a stopped queue, is yielded as one error, and the loop goes on. The
// loop ends with ctx or Close, or after yielding [ErrNoQueue], [ErrRefused] or an invalid name.
func (c *Client) WatchKPIs(ctx context.Context, queue string) iter.Seq2[KPI, error] {
	if err := bsonproto.CheckQueueName(queue); err != nil {
		return func(yield func(KPI, error) bool) { yield(KPI{}, err) }
	}
	return watch(ctx, c, func(ctx context.Context, yield func(KPI, error) bool, alive func()) error {
		return c.readKPIs(ctx, queue, yield, alive)
	})
}

// monitorCheckPeriod is how often a watch looks whether the Monitor has moved. KPIs may come a minute
// apart, so silence does not show that a host is frozen.
const monitorCheckPeriod = 2 * time.Second

// hostFeed reads the KPIs of a queue without plain ports, through its host's main port.
type hostFeed struct{ *zmtp.Conn }

func (f hostFeed) Next(ctx context.Context) (frames [][]byte, err error) {
	err = f.RunOrClose(ctx, func() (err error) {
		frames, err = f.Receive(wire.MaxDocument)
		return err
	})
	return frames, err
}

// readKPIs is the [watchReader] of a queue's KPIs. It fails when the Monitor has moved to another host.
func (c *Client) readKPIs(ctx context.Context, name string, yield func(KPI, error) bool, alive func()) error {
	queue, err := c.lookupOrCached(ctx, name)
	if err != nil {
		return err
	}
	monitor, err := c.openMonitorFeed(ctx, queue)
	if err != nil {
		return queueError(name, err)
	}
	var checker sync.WaitGroup
	defer checker.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	checker.Go(func() {
		for clock.Sleep(ctx, monitorCheckPeriod) == nil {
			if now, err := c.lookup(ctx, c.gcms.Lookup, name, queue.Revision); err == nil && now.Host != queue.Host {
				stop(queueError(name, errors.New("its Monitor has moved")))
			}
		}
	})
	return readFeed(ctx, monitor, decodeKPI, yield, alive)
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

func decodeKPI(frames [][]byte) (kpi KPI, err error) {
	var header bsonproto.Header
	d := kpiDecoder{err: decodeFrames(frames, &header)}
	switch {
	case d.err != nil:
	case header.Cmd == bsonproto.CmdQueueKPI:
		kpi.Queue = d.queue(frames)
	case header.Cmd == bsonproto.CmdExchangeID:
		kpi.Exchange = d.exchange(frames)
	case header.Cmd == bsonproto.CmdSubscriberKPI:
		kpi.Subscriber = d.subscriber(frames)
	default:
		return KPI{}, errUnknownBroadcast
	}
	if d.err != nil {
		return KPI{}, fmt.Errorf("unreadable KPI: %w", d.err)
	}
	return kpi, nil
}

// kpiDecoder parses the strings of a KPI, and keeps the first error.
type kpiDecoder struct{ err error }

func (d *kpiDecoder) queue(frames [][]byte) *QueueKPI {
	var doc bsonproto.QueueKPI
	d.err = decodeFrames(frames, &doc)
	name, _, _ := strings.Cut(doc.Queue, ":") // The Monitor's port follows the name.
	return &QueueKPI{
		Name:       name,
		Exchanges:  int(d.integer(doc.Exchanges)),
		Publishers: int(d.integer(doc.Producers)),
		Bytes:      d.integer(doc.Throughput),
	}
}

func (d *kpiDecoder) exchange(frames [][]byte) *ExchangeKPI {
	var (
		id     bsonproto.ExchangeIDKPI
		counts bsonproto.ExchangeCountsKPI
		host   bsonproto.ExchangeHostKPI
	)
	d.err = decodeFrames(frames, &id, &counts, &host)
	bytes := d.integer(counts.Throughput)
	return &ExchangeKPI{
		ID:            id.Exchange,
		Queue:         id.Queue,
		Period:        d.integer(counts.Minute),
		Publishers:    int(d.integer(counts.Producers)),
		Messages:      d.integer(counts.Processed),
		TotalMessages: d.integer(counts.TotalProcessed),
		Bytes:         bytes,
		TotalBytes:    d.integer(counts.TotalThroughput) + bytes, // The total on the wire leaves this period out.
		LoadAverage:   d.decimal(host.CPU),
		MemoryMiB:     d.decimal(host.Memory),
	}
}

func (d *kpiDecoder) subscriber(frames [][]byte) *SubscriberKPI {
	var doc bsonproto.SubscriberKPI
	d.err = decodeFrames(frames, &doc)
	return &SubscriberKPI{
		ID:            doc.Subscriber,
		Period:        d.integer(doc.Minute),
		Received:      d.integer(doc.Received),
		TotalReceived: d.integer(doc.TotalReceived),
		MeanLatency:   time.Duration(math.Round(d.decimal(doc.MeanLatency) * float64(time.Millisecond))),
	}
}

func (d *kpiDecoder) integer(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	d.err = cmp.Or(d.err, err)
	return n
}

func (d *kpiDecoder) decimal(text string) float64 {
	f, err := strconv.ParseFloat(text, 64)
	d.err = cmp.Or(d.err, err)
	return f
}
