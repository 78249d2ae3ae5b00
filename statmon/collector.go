package statmon

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// maxKeptSubscribers bounds the subscribers' reports that are kept for new readers of the broadcast.
const maxKeptSubscribers = 4096

// staleAfter is the age at which an Exchange's figures become unknown. It has missed two reports by then.
const staleAfter = 2*cluster.ReportInterval + 3*time.Second

// message is the frames of one broadcast.
type message = [][]byte

// collector turns the Exchanges' running totals into figures for each period. It does no I/O and reads no clock.
type collector struct {
	queue   bsonproto.Queue
	port    int
	started time.Time
	period  int64
	runs    map[int64]*exchangeRun // by epoch
	// lastPeriod holds the messages of the last period that ended.
	lastPeriod []message
	// Subscribers' reports are kept for the period that they came in, and the next.
	subscribers, earlierSubscribers map[string][]byte
}

// exchangeRun holds the latest report of one run of an Exchange.
type exchangeRun struct {
	report     cluster.Report
	reportedAt time.Time
	// periodStart is the Exchange's total at the start of the present period.
	periodStart bsonproto.Traffic
}

func newCollector(queue bsonproto.Queue, port int, now time.Time) *collector {
	return &collector{queue: queue, port: port, started: now, runs: map[int64]*exchangeRun{}, subscribers: map[string][]byte{}}
}

func (c *collector) hasExchange(epoch int64) bool {
	return slices.ContainsFunc(c.queue.Exchanges, func(x bsonproto.Exchange) bool { return x.Epoch == epoch })
}

func (c *collector) record(report cluster.Report, now time.Time) {
	if !c.hasExchange(report.Epoch) {
		return
	}
	run := c.runs[report.Epoch]
	if run == nil {
		run = new(exchangeRun)
		c.runs[report.Epoch] = run
		if report.Age > now.Sub(c.started)+cluster.SampleInterval {
			run.periodStart = report.Stats.Total // An earlier Statistics Monitor has broadcast this much.
		}
	}
	if before := &run.report; before.Epoch != 0 && (before.Member != report.Member || report.Stats.Total.MessagesIn < before.Stats.Total.MessagesIn) {
		run.periodStart = report.Stats.Total // A durable Exchange has a new leader, whose totals are its own.
	}
	run.report, run.reportedAt = report, now
}

// live returns the queue's present figures.
func (c *collector) live(now time.Time) bsonproto.QueueStats {
	var shares []bsonproto.ExchangeStats
	for _, x := range c.queue.Exchanges {
		share := bsonproto.ExchangeStats{Unknown: true}
		if run := c.runs[x.Epoch]; run != nil && now.Sub(run.reportedAt) < staleAfter {
			share = run.report.Stats
		}
		share.ID, share.Host = x.ID, x.Host
		share.BusiestPublishers = share.BusiestPublishers[:min(len(share.BusiestPublishers), cluster.MaxListed)]
		shares = append(shares, share)
	}
	return cluster.SumStats(c.queue.Name, shares)
}

// closePeriod ends a period, and returns its KPIs. An Exchange that ended during the period appears for the last time.
func (c *collector) closePeriod(now time.Time) []message {
	c.lastPeriod = nil
	var throughput int64
	for _, epoch := range slices.Sorted(maps.Keys(c.runs)) {
		run := c.runs[epoch]
		c.lastPeriod = append(c.lastPeriod, c.exchangeKPI(run))
		throughput += run.report.Stats.Total.BytesIn - run.periodStart.BytesIn
		run.periodStart = run.report.Stats.Total
		if !c.hasExchange(epoch) {
			delete(c.runs, epoch)
		}
	}
	c.lastPeriod = append(c.lastPeriod, c.queueKPI(throughput, now))
	c.period++
	c.earlierSubscribers, c.subscribers = c.subscribers, map[string][]byte{}
	return c.lastPeriod
}

func (c *collector) exchangeKPI(run *exchangeRun) message {
	stats, load := &run.report.Stats, run.report.Load
	return message{
		bsonproto.Marshal(bsonproto.ExchangeIDKPI{
			Cmd: bsonproto.CmdExchangeID, Exchange: fmt.Sprintf("XChange %d", stats.ID), Queue: c.queue.Name,
		}),
		bsonproto.Marshal(bsonproto.ExchangeCountsKPI{
			Cmd:             bsonproto.CmdExchangeCounts,
			Minute:          fmt.Sprint(c.period),
			TotalProcessed:  fmt.Sprint(stats.Total.MessagesIn),
			Processed:       fmt.Sprint(stats.Total.MessagesIn - run.periodStart.MessagesIn),
			TotalThroughput: fmt.Sprint(run.periodStart.BytesIn),
			Throughput:      fmt.Sprint(stats.Total.BytesIn - run.periodStart.BytesIn),
			Producers:       fmt.Sprint(stats.Publishers),
		}),
		bsonproto.Marshal(bsonproto.ExchangeHostKPI{
			Cmd:    bsonproto.CmdExchangeHost,
			CPU:    strconv.FormatFloat(load.LoadAverage, 'f', 2, 64),
			Memory: strconv.FormatFloat(load.ProcessMiB, 'f', 0, 64),
		}),
	}
}

func (c *collector) queueKPI(throughput int64, now time.Time) message {
	return message{bsonproto.Marshal(bsonproto.QueueKPI{
		Cmd:        bsonproto.CmdQueueKPI,
		Queue:      fmt.Sprintf("%s:%d", c.queue.Name, c.port),
		Exchanges:  fmt.Sprint(len(c.queue.Exchanges)),
		Producers:  fmt.Sprint(c.live(now).Publishers),
		Throughput: fmt.Sprint(throughput),
	})}
}

func (c *collector) keepSubscriber(id string, frame []byte) {
	if len(c.subscribers) < maxKeptSubscribers || c.subscribers[id] != nil {
		c.subscribers[id] = frame
		delete(c.earlierSubscribers, id)
	}
}

// latest returns what a new reader of the broadcast gets. Before the first period has ended, that is the queue as it stands.
func (c *collector) latest(now time.Time) []message {
	messages := slices.Clone(c.lastPeriod)
	if c.period == 0 {
		messages = []message{c.queueKPI(0, now)}
	}
	for _, reports := range []map[string][]byte{c.earlierSubscribers, c.subscribers} {
		for _, frame := range reports {
			messages = append(messages, message{frame})
		}
	}
	return messages
}
