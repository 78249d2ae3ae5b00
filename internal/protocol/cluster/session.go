package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// A host keeps a session with every GCM, on the lookup port. It sends a [Register] and gets a
// [bsonproto.Reply]. From then on it sends [Heartbeat]s, and the GCM sends an [Update] at once and
// after each change. Every message is one BSON frame.

// CmdRegister opens a host's session. It is no part of the public protocol.
const CmdRegister bsonproto.Command = 2900

// HeartbeatInterval is the longest that a healthy host stays silent. A host also reports each change at once.
const HeartbeatInterval = 250 * time.Millisecond

// PulseInterval is the longest that a GCM stays silent toward a host.
const PulseInterval = time.Second

// MaxDocument bounds a message between the parts of a cluster. It is far above [MaxSize], because a State of the
// first level may be larger than that.
const MaxDocument = 1 << 30

// Register introduces a host.
type Register struct {
	Cmd bsonproto.Command `bson:"CMD"`
	// Cluster is the ID of the cluster that the host has joined before, or "". Another cluster's GCM refuses the host.
	Cluster string
	ID      string
	Name    string
	Boot    string
	Version string
	// Level is the level of the host's version.
	Level int
	// LookupPort is the port on which the host would run a GCM.
	LookupPort int
	// GCMs are the lookup addresses of the host's GCMs, if it has received a State since its start.
	GCMs []string `bson:",omitempty"`
	// Capacity is the size of the host's disk less the reserve, or 0 if that is not known.
	Capacity int64
}

// Heartbeat is a host's status. Except for Stats and Events it repeats all that still holds, so that a lost
// or repeated one does no harm.
type Heartbeat struct {
	// Applied is the revision of the newest State that the host has acted on in full.
	Applied int64
	Load    Load
	// Starts are the outcomes of starting parts that the State does not show yet.
	Starts []Start
	// Stats are the figures of this host's Monitors that changed since the session's last heartbeat.
	Stats []bsonproto.QueueStats
	// Events are the moves of publishers that this host's Monitors have made since the session's last heartbeat.
	Events []bsonproto.Event
	// ScaleRequests are the scaling steps that this host's Monitors ask for.
	ScaleRequests []ScaleRequest `bson:"wishes"`
	// Retired are this host's retiring Exchanges that have ended.
	Retired []Run
	// Replicas are the reports of this host's replicas that the State does not show yet.
	Replicas []ReplicaReport
	// Homes are those of this host's replicas whose logs are ahead of the State's key map, as at the end of a move.
	Homes []HomeReport `bson:",omitempty"`
	// Troubles has an entry for each of this host's replicas that is unhealthy.
	Troubles []Trouble `bson:",omitempty"`
	// Orphans are the queues on this host's disk that a restored State lacks, or has an older definition of.
	Orphans []*Queue
	// Leaving says that the host is shutting down, and waits for other hosts to take over its parts.
	Leaving bool
	// Overdue says that the host has waited long enough, and is about to stop with whatever parts it still has.
	Overdue bool
}

// Run names one run of an Exchange.
type Run struct {
	Queue   string // the queue's name
	QueueID string
	Epoch   int64
	// End is set for a durable Exchange that has ended, to its last offset.
	End *int64 `bson:",omitempty"`
	// Subscribers are the positions that it had stored then.
	Subscribers []bsonproto.NamedSubscriber `bson:",omitempty" level:"2"`
}

// HomeReport says which keys the log of a keyed queue's Exchange gives it, and by which Version of the map.
type HomeReport struct {
	QueueID  string
	Exchange int
	Version  int64
	Keys     bsonproto.KeyRange
}

// ReplicaReport says that a replica has its log, or why it is damaged.
type ReplicaReport struct {
	Queue string // the queue's name
	// Revision is the newest revision of the queue that the replica has been given.
	Revision int64
	Member   int64
	Fault    string
	// Voters and Learners are the members of the replica's Raft group. Only the leader reports them.
	Voters, Learners []int64
	// Findings are the result of a verification. A report that has them says nothing else.
	Findings *Findings `bson:",omitempty"`
}

// Trouble is what one replica reports to be wrong with it.
type Trouble struct {
	Member int64
	// Fault says why the replica does not run, and Damage what part of its log awaits repair.
	Fault, Damage string
	Leaderless    bool
	// Only a leader reports these: Full says why it refuses messages, and Behind lists the members that lag.
	Full   string
	Behind []uint64
	// StuckMove says why a leader's attempts to take keys over keep failing.
	StuckMove string `bson:",omitempty"`
}

// ScaleRequest asks the GCM for one scaling step. It expires when the queue changes, so it is never granted twice.
type ScaleRequest struct {
	Queue    string // the queue's name
	Revision int64
	// Retire is the ID of the Exchange to remove, or 0 to add one.
	Retire int
	Reason string
	// Partner is the [Purpose.Partner] for a keyed queue.
	Partner int `bson:",omitempty"`
	// Move asks instead to hand some keys to a neighbour, which adds and removes no Exchange.
	Move *bsonproto.KeyMove `bson:",omitempty"`
}

// ScaleBlocked returns the event for a queue that needs another Exchange for some reason, and cannot have one for some cause.
func ScaleBlocked(now time.Time, queue, reason, cause string) bsonproto.Event {
	text := fmt.Sprintf("needs another Exchange (%s), and cannot have one: %s", reason, cause)
	return bsonproto.Event{Time: now, Kind: bsonproto.EventScaleBlocked, Queue: queue, Text: text}
}

// Start is the outcome of starting a [Placement].
type Start struct {
	Queue string // the queue's name
	// QueueID, ID and Epoch must all match the placement, or the report is stale.
	QueueID string
	ID      int
	Epoch   int64
	Ports   int
	// Error says why the part does not run. The host keeps trying.
	Error string
}

// Load is how busy a host is.
type Load struct {
	CPUPercent  float64
	RAMPercent  float64
	LoadAverage float64
	// DiskFull is set when the host's disk is down to the reserve.
	DiskFull   bool
	ProcessMiB float64
}

// Update takes a host from one State to a later one, without repeating the unchanged queues.
type Update struct {
	// Next is the later State, with only the changed queues.
	Next State
	// Removed names the queues that the later State lacks.
	Removed []string
	// Pulse marks an Update that holds nothing, and only shows that the GCM is alive.
	Pulse bool
	// Unsure says that the GCM is out of touch with a majority, and so may have missed changes.
	Unsure bool `bson:",omitempty"`
}

// Diff returns the Update from old to next. An empty old State stands for a host that knows nothing.
func Diff(old, next *State) Update {
	u := Update{Next: *next}
	u.Next.Queues, u.Next.Events = Queues{}, nil
	if old.Queues == (Queues{}) {
		u.Next.Queues = next.Queues
		return u
	}
	for before, after := range next.Queues.ChangesSince(old.Queues) {
		if after == nil {
			u.Removed = append(u.Removed, before.Name)
		} else {
			u.Next.Queues = u.Next.Queues.With(after)
		}
	}
	return u
}

// Apply returns the State that u leads to from old.
func (u Update) Apply(old *State) *State {
	next := u.Next
	if old.Queues != (Queues{}) {
		next.Queues = old.Queues.With(slices.Collect(u.Next.Queues.All())...).Without(u.Removed...)
	}
	return &next
}
