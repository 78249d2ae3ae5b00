package bsonproto

// The limits of a queue's shared values.
const (
	MaxValues    = 16
	MaxValueSize = 64 << 10
)

// Group is a set of workers that share a durable queue's messages as jobs.
type Group struct {
	Name string `bson:"Name" json:"name"`
	// ID tells this group from an earlier group of the same name. The GCM sets it.
	ID int64 `bson:"ID" json:"id"`
	// Prefixes select the group's jobs by the start of their key. None means all.
	Prefixes []string `bson:"Prefixes" json:"prefixes"`
	// MaxAttempts is how often a job is tried before it is dead. The default is 5.
	MaxAttempts int `bson:"MaxAttempts" json:"max_attempts"`
	// AckTimeoutMillis is how long a worker has for a job, unless it extends that. The default is 30 s.
	AckTimeoutMillis int64 `bson:"AckTimeoutMillis" json:"ack_timeout_ms"`
	// FromMicros is the Unix time at which a group that starts from now was created. 0 means that it starts
	// with the oldest retained message.
	FromMicros int64 `bson:"FromMicros,omitempty" json:"from_us,omitempty"`
	// Starts are the Exchanges' offsets at that time. The GCM sets them.
	Starts []End `bson:"Starts,omitempty" json:"-" level:"2"`
	// Results names a durable queue that the group's workers store their results in.
	Results string `bson:"Results,omitempty" json:"results,omitempty"`
}

// GroupRequest creates or removes a group.
type GroupRequest struct {
	Cmd   Command `bson:"CMD"`
	Queue string  `bson:"QName"`
	Group Group   `bson:"Group"`
	// FromNow leaves out the messages that are confirmed already.
	FromNow bool `bson:"FromNow,omitempty"`
}

// GroupStats is a group's jobs, at one Exchange or at all.
type GroupStats struct {
	Name string `bson:"Name" json:"name"`
	// Waiting counts the jobs that are not with a worker. With prefixes it is an upper bound, since it
	// includes the messages that have not been looked at yet.
	Waiting  int64 `bson:"Waiting" json:"waiting"`
	InFlight int64 `bson:"InFlight" json:"in_flight"`
	Dead     int64 `bson:"Dead" json:"dead"`
	Workers  int   `bson:"Workers" json:"workers"`
	// OldestMillis is the age of the oldest job that is neither done nor dead.
	OldestMillis int64 `bson:"OldestMillis" json:"oldest_ms"`
}

// Value is a small named value that a queue keeps for its workers.
type Value struct {
	Name  string `bson:"Name"`
	Value []byte `bson:"Value,omitempty"`
}

// ValueRequest sets or removes a shared value.
type ValueRequest struct {
	Cmd   Command `bson:"CMD"`
	Queue string  `bson:"QName"`
	Value `bson:",inline"`
}

// ValuesReply lists a queue's shared values by name.
type ValuesReply struct {
	Reply  `bson:",inline"`
	Values []Value `bson:"Values"`
}
