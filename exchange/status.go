package exchange

import (
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/storage/replica"
)

// Status is how an Exchange is doing.
type Status struct {
	Counters
	// Replica is a durable Exchange's view of its Raft group.
	Replica replica.Status
	// End is a durable Exchange's last offset, once it has ended for good.
	End *int64
	// Full says why a leader refuses messages, or is empty.
	Full string

	// These are for the reports of a durable Exchange.
	member         uint64
	follows        bool
	storedMessages int64
}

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

// Status returns the figures as they are now.
func (x *Exchange) Status() Status {
	status := x.backend.status()
	status.Malformed, status.Paced = x.malformed.Load(), time.Duration(x.paced.Load())
	c := x.clients
	c.mu.Lock()
	defer c.mu.Unlock()
	status.Traffic, status.Publishers, status.Subscribers = c.total, len(c.publishers), len(c.subscribers)
	for s := range c.subscribers {
		status.PendingBytes += s.conn.Pending()
	}
	return status
}
