package cluster

import (
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// SampleInterval is how often an Exchange measures its rates.
const SampleInterval = time.Second

// ReportInterval is how often an Exchange reports although nothing has changed.
const ReportInterval = 5 * time.Second

// WarmUp is the longest that a new run of an Exchange holds publishers back, so that the queue's subscribers can
// attach first.
const WarmUp = 2 * time.Second

// LeastWarmUp is how long an Exchange holds publishers back after a failover, even if all its [Placement.Readers] have
// attached. That is time enough for a subscriber which came too late to be counted.
const LeastWarmUp = 250 * time.Millisecond

// Report is what an Exchange tells its Monitor and Statistics Monitor. The Exchange sends one after each change
// and at least every [ReportInterval], and each replaces the previous one.
type Report struct {
	Queue string // the queue's ID
	Epoch int64
	// Member is the ID of the replica that counted these figures, if the Exchange is durable.
	Member int64
	// Age is the time since this run of the Exchange started.
	Age time.Duration
	// Open is false during the warm-up.
	Open bool
	// Awaited is the Exchange's [Placement.Readers].
	Awaited *int `bson:",omitempty"`
	// Stats lists all publishers, not only the busiest.
	Stats bsonproto.ExchangeStats
	// PlainSubscribers is the part of Stats.Subscribers that uses the plain port.
	PlainSubscribers int
	Load             Load
}

// OpenOrder is how a Monitor tells an Exchange that the subscribers have attached, which ends the warm-up early.
type OpenOrder struct {
	Queue string // the queue's ID
	Epoch int64
}

// MaxListed bounds the lists of clients in a [bsonproto.ExchangeStats].
const MaxListed = 32

// Readers counts an Exchange's subscribers and workers.
func Readers(x bsonproto.ExchangeStats) int {
	n := x.Subscribers
	for _, group := range x.Groups {
		n += group.Workers
	}
	return n
}

// AddGroups adds one Exchange's figures for groups of workers to sum, matching the groups by name.
func AddGroups(sum, more []bsonproto.GroupStats) []bsonproto.GroupStats {
	for _, s := range more {
		i := slices.IndexFunc(sum, func(t bsonproto.GroupStats) bool { return t.Name == s.Name })
		if i < 0 {
			sum = append(sum, s)
			continue
		}
		sum[i].Waiting += s.Waiting
		sum[i].Estimated = sum[i].Estimated || s.Estimated
		sum[i].InFlight += s.InFlight
		sum[i].Dead += s.Dead
		sum[i].Failed += s.Failed
		sum[i].Dropped += s.Dropped
		sum[i].HeldKeys += s.HeldKeys
		sum[i].Workers = max(sum[i].Workers, s.Workers) // Each worker is attached to every Exchange.
		sum[i].OldestMillis = max(sum[i].OldestMillis, s.OldestMillis)
	}
	return sum
}

// AddNamed adds one Exchange's figures for named subscribers to sum, matching them by name.
func AddNamed(sum, more []bsonproto.NamedSubscriberStats) []bsonproto.NamedSubscriberStats {
	for _, s := range more {
		i := slices.IndexFunc(sum, func(t bsonproto.NamedSubscriberStats) bool { return t.Name == s.Name })
		if i < 0 {
			sum = append(sum, s)
			continue
		}
		sum[i] = plusNamed(sum[i], s)
	}
	return sum
}

func plusNamed(sum, s bsonproto.NamedSubscriberStats) bsonproto.NamedSubscriberStats {
	sum.Lag, sum.Missed = sum.Lag+s.Lag, sum.Missed+s.Missed
	sum.Attached = sum.Attached || s.Attached
	sum.Standbys = max(sum.Standbys, s.Standbys) // A standby may wait at every Exchange.
	return sum
}

// SumNamed returns the figures of a queue's named subscribers. Those that an Exchange has not reported are marked unknown.
func SumNamed(defined []bsonproto.NamedSubscriber, exchanges []bsonproto.ExchangeStats) (all []bsonproto.NamedSubscriberStats) {
	for _, named := range defined {
		sum := bsonproto.NamedSubscriberStats{Name: named.Name}
		for _, x := range exchanges {
			i := slices.IndexFunc(x.Named, func(s bsonproto.NamedSubscriberStats) bool { return s.Name == named.Name })
			if i < 0 || x.Unknown {
				sum.Unknown = true
				continue
			}
			sum = plusNamed(sum, x.Named[i])
		}
		all = append(all, sum)
	}
	return all
}

// SumStats returns a queue's figures, given those of its Exchanges. It leaves the named subscribers to [SumNamed].
func SumStats(queue string, exchanges []bsonproto.ExchangeStats) bsonproto.QueueStats {
	stats := bsonproto.QueueStats{Name: queue, Exchanges: exchanges}
	for _, x := range exchanges {
		stats.Unknown = stats.Unknown || x.Unknown
		stats.Groups = AddGroups(stats.Groups, x.Groups)
		stats.DelayedMessages += x.DelayedMessages
		stats.ExpiredMessages += x.ExpiredMessages
		stats.RememberedIDs += x.RememberedIDs
		stats.Duplicates += x.Duplicates
		stats.LastValues += x.LastValues
		if x.Keys == nil {
			stats.Publishers += x.Publishers
		} else { // Each publisher of a keyed queue is attached to every home.
			stats.Publishers = max(stats.Publishers, x.Publishers)
		}
		stats.Subscribers = max(stats.Subscribers, x.Subscribers) // Each subscriber is attached to every Exchange.
		stats.PerSecond = stats.PerSecond.Plus(x.PerSecond)
	}
	return stats
}
