package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

const (
	refreshPeriod = 200 * time.Millisecond
	columnWidth   = 24
)

// view prints a column for each host, a row whenever they change, and the events in between.
type view struct {
	hosts []string
	start time.Time
}

func (v *view) headline(format string, args ...any) {
	fmt.Printf("\n== %s\n%7s %s\n", fmt.Sprintf(format, args...), "", columns(v.hosts))
}

func (v *view) line(text string) { fmt.Printf("%5.1fs  %s\n", time.Since(v.start).Seconds(), text) }

// watchEvents prints the events until stop is called.
func (v *view) watchEvents(d demo) (stop func()) {
	return d.Background(func(ctx context.Context) {
		for event, err := range d.client.WatchEvents(ctx) {
			if err != nil {
				v.line("  no events: " + err.Error())
			} else {
				v.line(fmt.Sprintf("  > %s: %s", event.Kind, event.Text))
			}
		}
	})
}

// watchRows prints each new row until stop is called.
func (v *view) watchRows(d demo, current func(context.Context, *client.Client) string) (stop func()) {
	return d.Background(func(ctx context.Context) {
		for shown := ""; clock.Sleep(ctx, refreshPeriod) == nil; {
			if row := current(ctx, d.client); row != shown && ctx.Err() == nil {
				shown = row
				v.line(row)
			}
		}
	})
}

func (v *view) currentRow(ctx context.Context, c *client.Client) string {
	q, queueErr := c.Queue(ctx, queue)
	stats, statsErr := c.Stats(ctx, queue)
	hosts, hostsErr := c.Hosts(ctx)
	if err := cmp.Or(queueErr, statsErr, hostsErr); err != nil {
		return "no picture: " + err.Error()
	}
	cells := make([]string, len(v.hosts))
	for _, host := range hosts {
		if i := slices.Index(v.hosts, host.Name); i >= 0 {
			cells[i] = drawHost(host, q, stats)
		}
	}
	return columns(cells)
}

func drawHost(host bsonproto.Host, q bsonproto.Queue, stats bsonproto.QueueStats) string {
	publishers := map[int]string{}
	for _, x := range q.Exchanges {
		publishers[x.ID] = "-"
	}
	for _, x := range stats.Exchanges {
		if !x.Unknown {
			publishers[x.ID] = strings.Repeat("o", x.Publishers)
		}
	}
	var parts []string
	if q.Host == host.Name {
		parts = append(parts, "M")
	}
	for _, x := range q.Exchanges {
		if x.Host == host.Name {
			parts = append(parts, fmt.Sprintf("X%d[%s]", x.ID, publishers[x.ID]))
		}
	}
	if host.State != bsonproto.HostUp {
		parts = append(parts, string(host.State))
	}
	return strings.Join(parts, " ")
}

func columns(cells []string) string {
	var row strings.Builder
	for _, cell := range cells {
		fmt.Fprintf(&row, "| %-*s", columnWidth, cell)
	}
	return row.String() + "|"
}
