package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
)

// Topology is a cluster's queues and hosts.
type Topology struct {
	Queues []TopologyQueue `json:"queues"`
	Hosts  []string        `json:"hosts"`
}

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

// WatchTopology yields the topology at once, on each change, and every minute. It reconnects for
// ever: each outage is yielded as one error, and the loop goes on. The loop ends with ctx or Close,
// or after yielding [ErrRefused].
func (c *Client) WatchTopology(ctx context.Context) iter.Seq2[Topology, error] {
	return watchFeed(ctx, c, func(ctx context.Context) (feed, error) { return c.gcms.Topology(ctx) }, decodeTopology)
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

// errUnknownBroadcast marks a message from a later version of the server, which a watch skips.
var errUnknownBroadcast = errors.New("unknown broadcast")

// watchFeed yields the decoded messages of a feed, and opens it again whenever it fails.
func watchFeed[T any](ctx context.Context, c *Client,
	open func(context.Context) (feed, error), decode func([][]byte) (T, error),
) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		final := c.whileOpen(ctx, func(ctx context.Context) error {
			pause, outageReported := backoff.Reconnect(), false
			for {
				err := readFeed(ctx, open, func(frames [][]byte) bool {
					pause.Reset()
					outageReported = false
					value, err := decode(frames)
					return errors.Is(err, errUnknownBroadcast) || yield(value, err)
				})
				switch {
				case err == nil || errors.Is(err, ErrClosed) || ctx.Err() != nil:
					return nil
				case errors.Is(err, ErrNoQueue) || errors.Is(err, ErrRefused):
					return err
				case !outageReported && !yield(none, err):
					return nil
				}
				outageReported = true
				if !pause.Wait(ctx) {
					return nil
				}
			}
		})
		if final != nil {
			yield(none, final)
		}
	}
}

// readFeed passes messages to handle until the feed fails, or until handle returns false.
func readFeed(ctx context.Context, open func(context.Context) (feed, error), handle func([][]byte) bool) error {
	feed, err := open(ctx)
	if err != nil {
		return err
	}
	defer feed.Close()
	for {
		frames, err := feed.Next(ctx)
		if err != nil || !handle(frames) {
			return err
		}
	}
}

func decodeTopology(frames [][]byte) (Topology, error) {
	var (
		header bsonproto.Header
		queues bsonproto.TopologyQueues
		hosts  bsonproto.TopologyHosts
	)
	if decodeFrames(frames, &header) == nil && header.Cmd != bsonproto.CmdTopology {
		return Topology{}, errUnknownBroadcast
	}
	if err := decodeFrames(frames, &header, &queues, &hosts); err != nil {
		return Topology{}, fmt.Errorf("unreadable topology: %w", err)
	}
	return Topology{Queues: queues.Queues, Hosts: hosts.Hosts}, nil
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

// decodeFrames decodes the first frames of a message, one into each document.
func decodeFrames(frames [][]byte, docs ...any) error {
	if len(frames) < len(docs) {
		return fmt.Errorf("want %d frames, got %d", len(docs), len(frames))
	}
	for i, doc := range docs {
		if err := bsonproto.Unmarshal(frames[i], doc); err != nil {
			return err
		}
	}
	return nil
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
