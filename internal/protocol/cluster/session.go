package cluster

import (
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// A host keeps a session with every GCM, on the lookup port. It sends a [Register] and gets a
// [bsonproto.Reply]. From then on it sends [Heartbeat]s, and the GCM sends an [Update] at once and
// after each change. Every message is one BSON frame.

// CmdRegister opens a host's session. It is no part of the public protocol.
const CmdRegister bsonproto.Command = 2900

// HeartbeatInterval is the longest that a healthy host stays silent. It also reports at once when
// it has news.
const HeartbeatInterval = 250 * time.Millisecond

// PulseInterval is the longest that a GCM stays silent toward a host.
const PulseInterval = time.Second

// MaxDocument bounds a message between the parts of a cluster. It is far above [MaxSize], which a
// State of the first level may have passed.
const MaxDocument = 1 << 30

// Register introduces a host.
type Register struct {
	Cmd bsonproto.Command `bson:"CMD"`
	// Cluster is the one that the host has joined before, or "". Another cluster's GCM refuses it.
	Cluster string
	ID      string
	Name    string
	Boot    string
	Version string
	// Level is that of its version.
	Level int
	// LookupPort is where it would run a GCM.
	LookupPort int
	// GCMs are the lookup ports of its cluster's GCMs, if it has heard from one of them since its start.
	GCMs []string `bson:",omitempty"`
	// Capacity is the size of its disk, less the reserve, or 0 if that is not known.
	Capacity int64
}

// Heartbeat is a host's status. Except for Stats and Events it repeats all that still holds, so that a lost
// or repeated one does no harm.
type Heartbeat struct {
	// Applied is the revision of the newest State that the host has acted on in full.
	Applied int64
	Load    Load
	// Starts are the outcomes that the State does not show yet.
	Starts []Start
	// Stats are the figures of this host's Monitors that changed since the session's last heartbeat.
	Stats []bsonproto.QueueStats
	// Events are the moves that its Monitors have made since then.
	Events []bsonproto.Event
	// Wishes are the scaling steps that its Monitors ask for.
	Wishes []Wish
	// Retired are its retiring Exchanges that have ended.
	Retired []Run
	// Replicas are the news of its replicas that the State does not show yet.
	Replicas []ReplicaReport
	// Troubles are those of its replicas that are not well.
	Troubles []Trouble `bson:",omitempty"`
	// Orphans are the queues that it stores, and that a restored State lacks or knows less of.
	Orphans []*Queue
	// Leaving says that the host is shutting down, and would like others to take over first.
	Leaving bool
	// Overdue says that it is about to stop, whatever is left on it.
	Overdue bool
}

// Run names one run of an Exchange.
type Run struct {
	Queue   string // its name
	QueueID string
	Epoch   int64
	// End is set for a durable Exchange that has ended, to its last offset.
	End *int64 `bson:",omitempty"`
}

// ReplicaReport says that a replica has its log, or why it is damaged.
type ReplicaReport struct {
	Queue string // its name
	// Revision is the queue's, as the replica has been told it.
	Revision int64
	Member   int64
	Fault    string
	// Voters and Learners are its group's members, if it leads.
	Voters, Learners []int64
	// Findings answer a verification. A report that has them says nothing else.
	Findings *Findings `bson:",omitempty"`
}

// Trouble is what ails one replica, as it sees that itself.
type Trouble struct {
	Member int64
	// Fault says why it does not run, and Damage what part of its log awaits repair.
	Fault, Damage string
	Leaderless    bool
	// A leader says why it refuses messages, and which members are behind.
	Full   string
	Behind []uint64
}

// Wish is a scaling step. It lapses when the queue changes, so it is never taken twice.
type Wish struct {
	Queue    string // its name
	Revision int64
	// Retire is the ID of the Exchange to remove, or 0 to add one.
	Retire int
	Reason string
}

// Start is the outcome of starting a [Placement].
type Start struct {
	Queue string // its name
	// QueueID, ID and Epoch must all match the placement, or the report is stale.
	QueueID string
	ID      int
	Epoch   int64
	Ports   int
	// Error says why it does not run. The host keeps trying.
	Error string
}

// Load is how busy a host is.
type Load struct {
	CPUPercent  float64
	RAMPercent  float64
	LoadAverage float64
	// DiskFull is set when its disk is down to the reserve.
	DiskFull   bool
	ProcessMiB float64
}

// Lookups returns the addresses at which a host opens its sessions.
func (s *State) Lookups() []string {
	var all []string
	for _, m := range s.GCMs {
		all = append(all, m.Lookup)
	}
	return all
}
