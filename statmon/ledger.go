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

// maxKeptSubscribers bounds the subscribers' reports that a newcomer to the broadcast gets.
const maxKeptSubscribers = 4096

// staleAfter is when an Exchange's figures stop counting. It has missed two reports by then.
const staleAfter = 2*cluster.ReportInterval + 3*time.Second

// message is the frames of one broadcast.
type message = [][]byte

// ledger turns the Exchanges' running totals into periods. It does no I/O and reads no clock.
type ledger struct {
	queue    bsonproto.Queue
	port     int
	started  time.Time
	period   int64
	accounts map[int64]*account // by epoch
	// closed is the last period's messages.
	closed []message
	// Subscribers' reports are kept for the period that they came in, and the next.
	subscribers, earlierSubscribers map[string][]byte
}

// account is one run of an Exchange.
type account struct {
	report cluster.Report
	heard  time.Time
	// carried is its total at the end of the last period.
	carried bsonproto.Traffic
}

func newLedger(queue bsonproto.Queue, port int, now time.Time) *ledger {
	return &ledger{queue: queue, port: port, started: now, accounts: map[int64]*account{}, subscribers: map[string][]byte{}}
}

func (l *ledger) update(queue bsonproto.Queue) {
	l.queue = queue
}

func (l *ledger) runs(epoch int64) bool {
	return slices.ContainsFunc(l.queue.Exchanges, func(x bsonproto.Exchange) bool { return x.Epoch == epoch })
}

func (l *ledger) record(report cluster.Report, now time.Time) {
	if !l.runs(report.Epoch) {
		return
	}
	a := l.accounts[report.Epoch]
	if a == nil {
		a = new(account)
		l.accounts[report.Epoch] = a
		if report.Age > now.Sub(l.started)+cluster.SampleInterval {
			a.carried = report.Stats.Total // an earlier Statistics Monitor has broadcast this much
		}
	}
	if before := &a.report; before.Epoch != 0 && (before.Member != report.Member || report.Stats.Total.MessagesIn < before.Stats.Total.MessagesIn) {
		a.carried = report.Stats.Total // a durable Exchange has a new leader, which counts for itself
	}
	a.report, a.heard = report, now
}

func (l *ledger) live(now time.Time) bsonproto.QueueStats {
	var shares []bsonproto.ExchangeStats
	for _, x := range l.queue.Exchanges {
		share := bsonproto.ExchangeStats{Unknown: true}
		if a := l.accounts[x.Epoch]; a != nil && now.Sub(a.heard) < staleAfter {
			share = a.report.Stats
		}
		share.ID, share.Host = x.ID, x.Host
		share.BusiestPublishers = share.BusiestPublishers[:min(len(share.BusiestPublishers), cluster.MaxListed)]
		shares = append(shares, share)
	}
	return cluster.SumStats(l.queue.Name, shares)
}

// closePeriod returns the period's KPIs. An Exchange that ended during it is in them a last time.
func (l *ledger) closePeriod(now time.Time) []message {
	l.closed = nil
	var throughput int64
	for _, epoch := range slices.Sorted(maps.Keys(l.accounts)) {
		a := l.accounts[epoch]
		l.closed = append(l.closed, l.exchangeKPI(a))
		throughput += a.report.Stats.Total.BytesIn - a.carried.BytesIn
		a.carried = a.report.Stats.Total
		if !l.runs(epoch) {
			delete(l.accounts, epoch)
		}
	}
	l.closed = append(l.closed, l.queueKPI(throughput, now))
	l.period++
	l.earlierSubscribers, l.subscribers = l.subscribers, map[string][]byte{}
	return l.closed
}

func (l *ledger) exchangeKPI(a *account) message {
	stats, load := &a.report.Stats, a.report.Load
	return message{
		bsonproto.Marshal(bsonproto.ExchangeIDKPI{
			Cmd: bsonproto.CmdExchangeID, Exchange: fmt.Sprintf("XChange %d", stats.ID), Queue: l.queue.Name,
		}),
		bsonproto.Marshal(bsonproto.ExchangeCountsKPI{
			Cmd:             bsonproto.CmdExchangeCounts,
			Minute:          fmt.Sprint(l.period),
			TotalProcessed:  fmt.Sprint(stats.Total.MessagesIn),
			Processed:       fmt.Sprint(stats.Total.MessagesIn - a.carried.MessagesIn),
			TotalThroughput: fmt.Sprint(a.carried.BytesIn),
			Throughput:      fmt.Sprint(stats.Total.BytesIn - a.carried.BytesIn),
			Producers:       fmt.Sprint(stats.Publishers),
		}),
		bsonproto.Marshal(bsonproto.ExchangeHostKPI{
			Cmd:    bsonproto.CmdExchangeHost,
			CPU:    strconv.FormatFloat(load.LoadAverage, 'f', 2, 64),
			Memory: strconv.FormatFloat(load.ProcessMiB, 'f', 0, 64),
		}),
	}
}

func (l *ledger) queueKPI(throughput int64, now time.Time) message {
	return message{bsonproto.Marshal(bsonproto.QueueKPI{
		Cmd:        bsonproto.CmdQueueKPI,
		Queue:      fmt.Sprintf("%s:%d", l.queue.Name, l.port),
		Exchanges:  fmt.Sprint(len(l.queue.Exchanges)),
		Producers:  fmt.Sprint(l.live(now).Publishers),
		Throughput: fmt.Sprint(throughput),
	})}
}

func (l *ledger) keepSubscriber(id string, frame []byte) {
	if len(l.subscribers) < maxKeptSubscribers || l.subscribers[id] != nil {
		l.subscribers[id] = frame
		delete(l.earlierSubscribers, id)
	}
}

// latest returns what a newcomer to the broadcast gets. Before the first period has ended, that is
// the queue as it stands.
func (l *ledger) latest(now time.Time) []message {
	messages := slices.Clone(l.closed)
	if l.period == 0 {
		messages = []message{l.queueKPI(0, now)}
	}
	for _, reports := range []map[string][]byte{l.earlierSubscribers, l.subscribers} {
		for _, frame := range reports {
			messages = append(messages, message{frame})
		}
	}
	return messages
}
