package exchange

import (
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// Counters are an Exchange's totals since its start, and its present load.
type Counters struct {
	bsonproto.Traffic
	// Malformed counts the messages from plain sockets that were discarded.
	Malformed int64
	// Paced is the time that publishers were held back, summed over them.
	Paced time.Duration

	PendingBytes, StoredBytes int64
	// Groups is set on a durable Exchange's leader.
	Groups                  []bsonproto.GroupStats
	Publishers, Subscribers int
}

// Counters returns the figures as they are now.
func (x *Exchange) Counters() Counters {
	var stored int64
	var groups []bsonproto.GroupStats
	if x.store != nil {
		_, stored = x.store.Retained()
		groups = x.store.GroupStats()
	}
	r := x.router
	r.mu.Lock()
	defer r.mu.Unlock()
	c := Counters{
		Traffic: r.total, Malformed: x.malformed.Load(), Paced: time.Duration(x.paced.Load()),
		Publishers: len(r.publishers), Subscribers: len(r.subscribers), StoredBytes: stored, Groups: groups,
	}
	for s := range r.subscribers {
		c.PendingBytes += s.conn.Pending()
	}
	return c
}
