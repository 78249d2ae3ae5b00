package bsonproto

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/message"
)

// The limits of a queue's shared values.
const (
	MaxValues    = 16
	MaxValueSize = 64 << 10
)

// The limits of groups.
const (
	MaxGroups = 64
	// MaxDelayMillis bounds a group's ack timeout and back-off.
	MaxDelayMillis = 7 * 24 * 3600 * 1000

	maxPatterns                  = 64
	minAckMillis                 = 100
	maxPrefixes, maxPrefixLength = 64, 256
)

// Group is a set of workers that share a durable queue's messages as jobs.
type Group struct {
	Name string `bson:"Name" json:"name"`
	// ID tells this group from an earlier group of the same name. The GCM sets it.
	ID int64 `bson:"ID" json:"id"`
	// Prefixes and Patterns select the group's jobs by their keys. Without either it gets all messages.
	Prefixes []string `bson:"Prefixes" json:"prefixes"`
	Patterns []string `bson:"Patterns,omitempty" json:"patterns,omitempty" level:"2"`
	// MaxAttempts is how often a job is tried before it is dead. The default is 20.
	MaxAttempts int `bson:"MaxAttempts" json:"max_attempts"`
	// CallAttempts, if it is not 0, takes the place of MaxAttempts for a job whose caller is waiting. The GCM
	// sets it to 5 while MaxAttempts has its default.
	CallAttempts int `bson:"CallAttempts,omitempty" json:"call_attempts,omitempty" level:"2"`
	// MinBackoffMillis and MaxBackoffMillis bound the delay before a retry. Read them with [Group.Backoff].
	MinBackoffMillis int64 `bson:"MinBackoffMillis,omitempty" json:"min_backoff_ms,omitempty" level:"2"`
	MaxBackoffMillis int64 `bson:"MaxBackoffMillis,omitempty" json:"max_backoff_ms,omitempty" level:"2"`
	// AckTimeoutMillis is how long a worker has for a job, unless it extends that. The default is 30 s.
	AckTimeoutMillis int64 `bson:"AckTimeoutMillis" json:"ack_timeout_ms"`
	// FromMicros is the Unix time from which messages were the group's jobs when it was created. 0 means
	// that it started with the oldest retained message.
	FromMicros int64 `bson:"FromMicros,omitempty" json:"from_us,omitempty"`
	// Starts are the Exchanges' offsets at that time, for a group that starts from now. The GCM sets them.
	Starts []End `bson:"Starts,omitempty" json:"-" level:"2"`
	// Results names a durable queue that the group's workers store their results in.
	Results string `bson:"Results,omitempty" json:"results,omitempty"`
	// AllResults makes the workers store empty results and dead jobs in Results too.
	AllResults bool `bson:"AllResults,omitempty" json:"all_results,omitempty" level:"2"`
	// DeadTo names a durable queue that the group's workers move its dead jobs to.
	DeadTo string `bson:"DeadTo,omitempty" json:"dead_to,omitempty" level:"2"`
	// Ordered runs the jobs of each ordering key one at a time, in order. It needs a keyed queue. With HoldOnDead, a
	// dead job holds up its key until an operator retries or purges it.
	Ordered    bool `bson:"Ordered,omitempty" json:"ordered,omitempty" level:"2"`
	HoldOnDead bool `bson:"HoldOnDead,omitempty" json:"hold_on_dead,omitempty" level:"2"`
	// Edited says that an operator has changed the settings, which a worker's own then no longer have to match.
	Edited bool `bson:"Edited,omitempty" json:"-" level:"2"`
	// Paused keeps the group's workers from getting further jobs.
	Paused bool `bson:"Paused,omitempty" json:"paused,omitempty" level:"2"`
}

// Backoff returns the delay before a job's first retry, and the most that doubling makes of it. A group
// that was created at level 1 has none stored.
func (g Group) Backoff() (first, longest time.Duration) {
	if g.MinBackoffMillis == 0 {
		return 250 * time.Millisecond, time.Minute
	}
	return time.Duration(g.MinBackoffMillis) * time.Millisecond, time.Duration(g.MaxBackoffMillis) * time.Millisecond
}

// CheckBasics says what is wrong with g's name, prefixes, patterns or ack timeout, which a group on any queue has.
func (g Group) CheckBasics() error {
	switch err := checkName("group", g.Name); {
	case err != nil:
		return err
	case len(g.Patterns) > maxPatterns:
		return fmt.Errorf("a group has at most %d patterns", maxPatterns)
	case len(g.Prefixes) > maxPrefixes || slices.ContainsFunc(g.Prefixes, func(p string) bool { return len(p) > maxPrefixLength }):
		return fmt.Errorf("a group has at most %d prefixes, of at most %d bytes each", maxPrefixes, maxPrefixLength)
	case g.AckTimeoutMillis < minAckMillis || g.AckTimeoutMillis > MaxDelayMillis:
		return errors.New("the ack timeout goes from 100 ms to 7 days")
	}
	return message.CheckPatterns(g.Patterns)
}

// GroupRequest creates, removes, pauses or resumes a group.
type GroupRequest struct {
	Cmd   Command `bson:"CMD"`
	Queue string  `bson:"QName"`
	Group Group   `bson:"Group"`
	// FromNow leaves out the messages that are confirmed already.
	FromNow bool `bson:"FromNow,omitempty"`
	// Explicit creates the group even if one of its name was removed. A worker leaves it out. It needs no
	// level, since a cluster at level 1 remembers no removed names.
	Explicit bool `bson:"Explicit,omitempty"`
}

// SetGroupRequest changes a group's settings.
type SetGroupRequest struct {
	Cmd   Command     `bson:"CMD"`
	Queue string      `bson:"QName"`
	Group GroupChange `bson:"Group"`
	// DefaultAttempts takes the place of Group.MaxAttempts: jobs and calls get the attempts of a new group.
	DefaultAttempts bool `bson:"DefaultAttempts,omitempty"`
}

// GroupChange names a [Group], and has the settings that are to change. Those that are nil stay.
type GroupChange struct {
	Name             string  `bson:"Name"`
	MaxAttempts      *int    `bson:"MaxAttempts,omitempty"`
	MinBackoffMillis *int64  `bson:"MinBackoffMillis,omitempty"`
	MaxBackoffMillis *int64  `bson:"MaxBackoffMillis,omitempty"`
	AckTimeoutMillis *int64  `bson:"AckTimeoutMillis,omitempty"`
	Results          *string `bson:"Results,omitempty"`
	AllResults       *bool   `bson:"AllResults,omitempty"`
	DeadTo           *string `bson:"DeadTo,omitempty"`
	HoldOnDead       *bool   `bson:"HoldOnDead,omitempty"`
}

// GroupStats is a group's jobs, at one Exchange or at all.
type GroupStats struct {
	Name string `bson:"Name" json:"name"`
	// Waiting counts the jobs that are not with a worker. If Estimated is set, it is an upper bound, since
	// it includes messages that have not been looked at yet, and may be no jobs of this group.
	Waiting   int64 `bson:"Waiting" json:"waiting"`
	Estimated bool  `bson:"Estimated,omitempty" json:"waiting_estimated,omitempty"`
	InFlight  int64 `bson:"InFlight" json:"in_flight"`
	Dead      int64 `bson:"Dead" json:"dead"`
	Workers   int   `bson:"Workers" json:"workers"`
	// OldestMillis is the age of the oldest job that is neither done nor dead.
	OldestMillis int64 `bson:"OldestMillis" json:"oldest_ms"`
	// Failed and Dropped count the jobs that a transient queue's group has lost since it began: those that
	// failed or lost their worker, and those that never ran.
	Failed  int64 `bson:"Failed,omitempty" json:"failed,omitempty"`
	Dropped int64 `bson:"Dropped,omitempty" json:"dropped,omitempty"`
	// HeldKeys counts the keys of an ordered group whose jobs wait behind one that has failed.
	HeldKeys int64 `bson:"HeldKeys,omitempty" json:"held_keys,omitempty"`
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
