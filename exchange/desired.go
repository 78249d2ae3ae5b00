package exchange

import (
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/replica"
)

// Desired is what the cluster's state asks of an Exchange. A transient one heeds only Retiring.
type Desired struct {
	// Level is the cluster's. The Exchange stores and sends nothing above it.
	Level int
	// Retiring makes a transient Exchange end once its publishers have left, and seals a durable one.
	Retiring bool
	// Running is false for a stopped queue, whose replicas keep their log and serve no client.
	Running  bool
	Revision int64
	Members  []replica.Member
	// Leader is the member that should lead.
	Leader  uint64
	Storage bsonproto.Storage
	Groups  []bsonproto.Group
	Values  wire.SharedValues
	// NoRoom says why the other replicas can take no more, or is nil.
	NoRoom error
}

// Status is how an Exchange is doing.
type Status struct {
	Counters
	// Replica is a durable Exchange's view of its group, and End its last offset, once it has ended for good.
	Replica replica.Status
	End     *int64
	// Full says why a leader refuses messages, or is empty.
	Full string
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
