package client

import (
	"context"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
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
	return watchFeed(ctx, c, func(ctx context.Context) (feed, error) { return c.openKPIs(ctx, queue) }, decodeKPI)
}

func decodeKPI(frames [][]byte) (KPI, error) {
	var (
		header bsonproto.Header
		kpi    KPI
		d      kpiDecoder
	)
	d.frames(frames, &header)
	if d.err == nil {
		switch header.Cmd {
		case bsonproto.CmdQueueKPI:
			kpi.Queue = d.queue(frames)
		case bsonproto.CmdExchangeID:
			kpi.Exchange = d.exchange(frames)
		case bsonproto.CmdSubscriberKPI:
			kpi.Subscriber = d.subscriber(frames)
		default:
			return KPI{}, errUnknownBroadcast
		}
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
	d.frames(frames, &doc)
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
	d.frames(frames, &id, &counts, &host)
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
	d.frames(frames, &doc)
	return &SubscriberKPI{
		ID:            doc.Subscriber,
		Period:        d.integer(doc.Minute),
		Received:      d.integer(doc.Received),
		TotalReceived: d.integer(doc.TotalReceived),
		MeanLatency:   time.Duration(math.Round(d.decimal(doc.MeanLatency) * float64(time.Millisecond))),
	}
}

func (d *kpiDecoder) frames(frames [][]byte, docs ...any) { d.note(decodeFrames(frames, docs...)) }

func (d *kpiDecoder) integer(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	d.note(err)
	return n
}

func (d *kpiDecoder) decimal(text string) float64 {
	f, err := strconv.ParseFloat(text, 64)
	d.note(err)
	return f
}

func (d *kpiDecoder) note(err error) {
	if d.err == nil {
		d.err = err
	}
}
