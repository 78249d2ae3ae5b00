package cluster

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
)

// MaxListed bounds the lists of clients in a [bsonproto.ExchangeStats].
const MaxListed = 32

// AddGroups adds one Exchange's figures for groups of workers to sum, matching the groups by name.
func AddGroups(sum, more []bsonproto.GroupStats) []bsonproto.GroupStats {
	for _, s := range more {
		i := slices.IndexFunc(sum, func(t bsonproto.GroupStats) bool { return t.Name == s.Name })
		if i < 0 {
			sum = append(sum, s)
			continue
		}
		sum[i].Waiting += s.Waiting
		sum[i].InFlight += s.InFlight
		sum[i].Dead += s.Dead
		sum[i].Workers = max(sum[i].Workers, s.Workers) // Each worker is attached to every Exchange.
		sum[i].OldestMillis = max(sum[i].OldestMillis, s.OldestMillis)
	}
	return sum
}

// SumStats returns a queue's figures, given those of its Exchanges.
func SumStats(queue string, exchanges []bsonproto.ExchangeStats) bsonproto.QueueStats {
	stats := bsonproto.QueueStats{Name: queue, Exchanges: exchanges}
	for _, x := range exchanges {
		stats.Unknown = stats.Unknown || x.Unknown
		stats.Groups = AddGroups(stats.Groups, x.Groups)
		stats.Publishers += x.Publishers
		stats.Subscribers = max(stats.Subscribers, x.Subscribers) // Each subscriber is attached to every Exchange.
		stats.PerSecond = stats.PerSecond.Plus(x.PerSecond)
	}
	return stats
}
