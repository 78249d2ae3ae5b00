package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
)

const (
	// statsRow has fixed widths, since the rows to come are not known when the first is printed.
	statsRow = "%-8s  %-8s  %5s  %5s  %8s  %10s  %9s  %11s  %9s  %9s  %8s%s\n"
	// samplesPerHeader keeps a header in sight as the rows scroll by.
	samplesPerHeader = 20
)

func (a *app) statsCommand() *cobra.Command {
	var count uint
	cmd := &cobra.Command{
		Use:   "stats QUEUE",
		Short: "Show a queue's live figures, every second",
		Long: `Show a queue's figures over the last second, until interrupted.

Bytes are payload. OUT counts once per subscriber, DROPPED is what slow subscribers missed, and
PENDING waits for them in the Exchanges. TOTAL IN counts messages since the Exchanges started.
STORED is what a durable queue retains, without counting its replicas. A dash is a figure that is not known.`,
		Example: "  roqctl stats orders\n  roqctl stats orders --count 1 --json | jq .per_second.messages_in",
		RunE: a.streaming(withQueue(func(ctx context.Context, c *client.Client, queue client.Queue, _ []string) error {
			return a.followStats(ctx, c, queue, count)
		})),
	}
	cmd.Flags().UintVarP(&count, "count", "n", 0, "exit after `N` samples")
	return cmd
}

// statsSample is the JSON of one second of a queue.
type statsSample struct {
	Time time.Time `json:"time"`
	client.QueueStats
}

// followStats prints count samples, or goes on for ever if count is 0. After the first sample, only
// the queue's removal or a refusal makes it fail.
func (a *app) followStats(ctx context.Context, c *client.Client, queue client.Queue, count uint) error {
	shown, warned := uint(0), false
	for range everySecond(ctx) {
		stats, err := c.Stats(ctx, queue.Name)
		switch {
		case err == nil:
			sample := statsSample{Time: time.Now(), QueueStats: stats}
			if err := a.print(sample, statsRows(sample, isDurable(queue), shown%samplesPerHeader == 0)); err != nil {
				return err
			}
			shown++
			if shown == count {
				return nil
			}
		case shown == 0 || errors.Is(err, client.ErrNoQueue) || errors.Is(err, client.ErrRefused) || ctx.Err() != nil:
			return err
		case !warned:
			a.notef("warning: %v; trying again", err)
		}
		warned = err != nil
	}
	return nil
}

// statsRows has a row for the whole queue, and one for each Exchange if there are several.
func statsRows(sample statsSample, durable, withHeader bool) string {
	var text strings.Builder
	storedCell := func(text string) string {
		if !durable {
			return ""
		}
		return "  " + text
	}
	if withHeader {
		fmt.Fprintf(&text, statsRow, "TIME", "EXCHANGE", "PUBS", "SUBS",
			"MSG/S IN", "BYTES/S IN", "MSG/S OUT", "BYTES/S OUT", "DROPPED/S", "PENDING", "TOTAL IN", storedCell("STORED"))
	}
	row := func(when, exchange string, x client.ExchangeStats) {
		if x.Unknown {
			fmt.Fprintf(&text, statsRow, when, exchange, "-", "-", "-", "-", "-", "-", "-", "-", "-", storedCell("-"))
			return
		}
		rate := x.PerSecond
		fmt.Fprintf(&text, statsRow, when, exchange, humanCount(int64(x.Publishers)), humanCount(int64(x.Subscribers)),
			humanCount(rate.MessagesIn), humanBytes(rate.BytesIn), humanCount(rate.MessagesOut), humanBytes(rate.BytesOut),
			humanCount(rate.Dropped), humanBytes(x.PendingBytes), humanCount(x.Total.MessagesIn),
			storedCell((&stored{Messages: x.StoredMessages, Bytes: x.StoredBytes}).String()))
	}
	all := client.ExchangeStats{Unknown: sample.Unknown, Publishers: sample.Publishers, Subscribers: sample.Subscribers, PerSecond: sample.PerSecond}
	for _, x := range sample.Exchanges {
		all.Total = all.Total.Plus(x.Total)
		all.PendingBytes += x.PendingBytes
		all.StoredMessages += x.StoredMessages
		all.StoredBytes += x.StoredBytes
	}
	row(sample.Time.Format(time.TimeOnly), "all", all)
	if len(sample.Exchanges) > 1 {
		for _, x := range sample.Exchanges {
			row("", strconv.Itoa(x.ID), x)
		}
	}
	return text.String()
}
