package gateway

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// kpiTopic and a queue's name make the topic of its KPIs. No queue's name starts with a dollar.
const kpiTopic = "$kpi/"

// watchKPIs brings a queue's KPIs to a socket until stop is called. Each socket has its own watch,
// which begins with the latest reports.
func (g *Gateway) watchKPIs(ctx context.Context, socket *zmtp.Conn, queue string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		g.relay.Retry(ctx, func(c *client.Client) error { return relayKPIs(ctx, c, socket, queue) }, func(err error) {
			g.config.Log.Debug("a watch at the gateway waits for its queue", "queue", queue, "peer", socket.RemoteAddr(), "cause", err)
		})
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// relayKPIs sends the KPIs of one watch to a socket, and returns why the watch has ended.
func relayKPIs(ctx context.Context, c *client.Client, socket *zmtp.Conn, queue string) (last error) {
	port := "0"
	for kpi, err := range c.WatchKPIs(ctx, queue) {
		last = err
		if err != nil {
			continue // The watch reconnects, or else ends.
		}
		if kpi.Queue != nil {
			port = monitorPort(ctx, c, queue, port)
		}
		frames := [][]byte{[]byte(kpiTopic + queue)}
		for _, document := range kpiDocuments(kpi, port) {
			frames = append(frames, bsonproto.Marshal(document))
		}
		if err := send(ctx, socket, frames...); err != nil {
			return err
		}
	}
	return errors.Join(last, ctx.Err())
}

// monitorPort returns the port of a queue's Monitor, which the queue's KPI carries. If the lookup fails, it returns known.
func monitorPort(ctx context.Context, c *client.Client, name, known string) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if queue, err := c.Queue(ctx, name); err == nil {
		if _, port, err := net.SplitHostPort(queue.Monitor); err == nil {
			return port
		}
	}
	return known
}

// kpiDocuments returns a KPI in the form that a Statistics Monitor broadcasts.
func kpiDocuments(kpi client.KPI, monitorPort string) []any {
	integer := func(n int64) string { return strconv.FormatInt(n, 10) }
	decimal := func(f float64, places int) string { return strconv.FormatFloat(f, 'f', places, 64) }
	if q := kpi.Queue; q != nil {
		return []any{bsonproto.QueueKPI{
			Cmd: bsonproto.CmdQueueKPI, Queue: q.Name + ":" + monitorPort,
			Exchanges: strconv.Itoa(q.Exchanges), Producers: strconv.Itoa(q.Publishers), Throughput: integer(q.Bytes),
		}}
	}
	if x := kpi.Exchange; x != nil {
		return []any{
			bsonproto.ExchangeIDKPI{Cmd: bsonproto.CmdExchangeID, Exchange: x.ID, Queue: x.Queue},
			bsonproto.ExchangeCountsKPI{
				Cmd: bsonproto.CmdExchangeCounts, Minute: integer(x.Period), Producers: strconv.Itoa(x.Publishers),
				TotalProcessed: integer(x.TotalMessages), Processed: integer(x.Messages),
				TotalThroughput: integer(x.TotalBytes - x.Bytes), Throughput: integer(x.Bytes),
			},
			bsonproto.ExchangeHostKPI{Cmd: bsonproto.CmdExchangeHost, CPU: decimal(x.LoadAverage, 2), Memory: decimal(x.MemoryMiB, 0)},
		}
	}
	s := kpi.Subscriber
	return []any{bsonproto.SubscriberKPI{
		Cmd: bsonproto.CmdSubscriberKPI, Minute: integer(s.Period), Subscriber: s.ID,
		TotalReceived: integer(s.TotalReceived), Received: integer(s.Received),
		MeanLatency: decimal(float64(s.MeanLatency)/float64(time.Millisecond), -1),
	}}
}
