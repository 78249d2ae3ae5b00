package gateway

import (
	"context"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
)

// watchKPIs brings a queue's KPIs to a library, as JSON.
func (l *library) watchKPIs(ctx context.Context, tag []byte, args [][]byte) error {
	queue, err := l.checkObserved(args)
	if err != nil {
		return err
	}
	if err := l.g.checkRight(l.conn, auth.Observe, queue); err != nil {
		return err
	}
	return l.startSubscription(ctx, &subscription{tag: tag}, func(ctx context.Context, c *client.Client) (last error) {
		if _, err := c.Queue(ctx, queue); err != nil {
			return err
		}
		l.reply("OK", tag, emptyObject)
		for kpi, err := range c.WatchKPIs(ctx, queue) {
			last = err // After an error the watch reconnects, or else ends.
			if err == nil {
				l.reply("KPI", tag, encode(kpiReport(queue, kpi)))
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return last
	})
}

func kpiReport(queue string, kpi client.KPI) map[string]any {
	if q := kpi.Queue; q != nil {
		return map[string]any{"kind": "queue", "queue": queue, "exchanges": q.Exchanges, "publishers": q.Publishers, "bytes": q.Bytes}
	}
	if x := kpi.Exchange; x != nil {
		return map[string]any{
			"kind": "exchange", "queue": queue, "id": x.ID, "period": x.Period, "publishers": x.Publishers,
			"messages": x.Messages, "total_messages": x.TotalMessages, "bytes": x.Bytes, "total_bytes": x.TotalBytes,
			"load_average": x.LoadAverage, "memory_mib": x.MemoryMiB,
		}
	}
	s := kpi.Subscriber
	return map[string]any{
		"kind": "subscriber", "queue": queue, "id": s.ID, "period": s.Period, "received": s.Received, "total_received": s.TotalReceived,
		"mean_latency_ms": float64(s.MeanLatency) / float64(time.Millisecond),
	}
}
