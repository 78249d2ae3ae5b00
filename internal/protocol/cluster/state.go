// Package cluster holds what the parts of a cluster tell one another: the desired state that flows
// down from the GCM, and the reports that flow up. It does no I/O.
package cluster

import (
	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
)

// State is what should exist. A State and all it points to are never changed once shared: a change
// makes a new State, which shares the queues that it did not touch.
type State struct {
	// Cluster is a random ID, given once.
	Cluster string
	// Revision grows with every change.
	Revision int64
	// Level is what every host understands. It is 0 at the first level.
	Level  int               `bson:",omitempty"`
	Hosts  map[string]*Host  // by ID
	Queues map[string]*Queue // by name
	// GCMs are the members that the GCM should have.
	GCMs  []GCM       `bson:",omitempty"`
	Users []auth.User `bson:",omitempty"` // by name
	// Restored is the revision that a restore from a backup began with, or 0.
	Restored int64 `bson:",omitempty"`
	// Tombstones name the removed queues that some host may not have heard of yet.
	Tombstones []Tombstone
	// Events are the last few that changed the State. Hosts do not get them.
	Events []Event `bson:",omitempty"`
}

// Event is an event, and the revision that it led to.
type Event struct {
	Revision int64
	Event    bsonproto.Event
}

// GCM is one member of the GCM.
type GCM struct {
	Member int64
	// Host is the name of its roqd, and Lookup its "host:port" for lookups.
	Host, Lookup string
}

// Tombstone records that a queue or a replica was removed. Nothing else deletes stored messages.
type Tombstone struct {
	Queue string // its ID
	// Member names one replica. 0 means them all.
	Member   int64 `bson:",omitempty"`
	Revision int64
}

// Host is a machine that has registered.
type Host struct {
	// ID is random and kept in the host's data directory, so the Name may change.
	ID   string
	Name string
	// Boot is random and new with each process. A host starts nothing until it sees its own here.
	// Registering a new one renews the host's epochs, so no epoch ever runs twice.
	Boot string
	// LookupPort is where it would run a GCM.
	LookupPort int `bson:",omitempty"`
	// FreedBlocks are the port blocks of removed queues, oldest first. They are reused last.
	FreedBlocks []int
	// Lost is set while it is silent, Leaving from its SIGTERM until its next Boot, and Draining from
	// an operator's drain until resume.
	Lost, Leaving, Draining bool
	// Full is set while its disk is down to the reserve.
	Full bool `bson:",omitempty"`
}

// TakesWork reports whether parts may be placed on h.
func (h *Host) TakesWork() bool { return !h.Lost && !h.Leaving && !h.Draining }

// Queue is a queue's definition and placement.
type Queue struct {
	ID   string
	Name string
	// Revision is the State's at the last change to this queue, or to the name of one of its hosts.
	Revision     int64
	Running      bool
	NoPlainPorts bool
	Monitor      Placement
	Exchanges    []Placement // by ID
	// LastExchange and LastEpoch are the highest ID and epoch ever given to one of its Exchanges.
	LastExchange int
	LastEpoch    int64
	// Blocks are all the port blocks it has ever used. Sockets reconnect for ever, so another queue
	// gets none of them until this one is removed.
	Blocks []Block
	Rules  *bsonproto.Rules
	// BeforeRestore is the Revision that it had when the State was restored.
	BeforeRestore int64 `bson:",omitempty"`
	// Storage is set for a durable queue.
	Storage *bsonproto.Storage `bson:",omitempty"`
	Groups  []bsonproto.Group  `bson:",omitempty"` // by name
	Values  []bsonproto.Value  `bson:",omitempty"` // by name
	// DefaultReplicas is set while it has fewer replicas than usual only for want of hosts.
	DefaultReplicas bool `bson:",omitempty" level:"2"`
	// ValuesRevision is the Revision at the last change to Values.
	ValuesRevision int64           `bson:",omitempty"`
	Ends           []bsonproto.End `bson:",omitempty"`
	// GoneFronts are the plain addresses of the last few Exchanges to leave their place.
	GoneFronts []string `bson:",omitempty"`
}

// MonitorID is the [Placement.ID] of a Monitor. Exchanges count from 1.
const MonitorID = 0

// Placement puts one run of a Monitor or an Exchange on a host.
type Placement struct {
	ID   int
	Host string // its ID
	// Epoch names the run. A queue's Exchanges draw theirs from [Queue.LastEpoch], starting at 1;
	// its Monitor counts by itself.
	Epoch int64
	// Started is set when the host has reported this epoch running.
	Started bool
	// Ports is the first port of its block, or 0. It is kept when the epoch is renewed on one host.
	Ports int
	// Retiring is set on an Exchange that is to end once its clients are done with it.
	Retiring bool
	// Replaces is the ID of an Exchange that retires when this one has started, or 0.
	Replaces int
	// Relocations counts its moves since it last started.
	Relocations int
	// Group names a durable Exchange's Raft group, and Replicas are its members. Host is one of
	// theirs, which should lead. Retiring then means sealed.
	Group string `bson:",omitempty"`
	// Founders counts the members that it began with.
	Founders int       `bson:",omitempty"`
	Replicas []Replica `bson:",omitempty"`
	// Salvaging is set while its replicas are halted and read, for a salvage to choose among them.
	Salvaging bool      `bson:",omitempty" level:"2"`
	Salvaged  *Salvaged `bson:",omitempty" level:"2"`
}

// Durable reports whether p is a durable Exchange.
func (p Placement) Durable() bool { return p.Group != "" }

// Replica is one member of a durable Exchange's group.
type Replica struct {
	// Member is never used again, here or in another group.
	Member int64
	Host   string // its ID
	// Founder is set on the group's first members.
	Founder bool
	// Created is set when its host has made its log. From then on a missing log is damage.
	Created bool
	Voter   bool
	// Leaving is set when it is to be removed, which happens once all the others vote.
	Leaving bool
	// Fault says why it can never run again.
	Fault string
	// Verify is the revision at which it was last asked to read its log, and Findings is the answer.
	Verify   int64     `bson:",omitempty" level:"2"`
	Findings *Findings `bson:",omitempty" level:"2"`
	// Salvages is the member of an earlier group, on the same host, whose log it founds its own with.
	Salvages int64 `bson:",omitempty" level:"2"`
}

// BlockSize is the number of plain ports that a Monitor or an Exchange takes.
const BlockSize = 4

// The ports of an Exchange's block.
const (
	FrontPort = 0
	BackPort  = 1
	LeavePort = 3
)

// The ports of a Monitor's block.
const (
	KPIPort              = 0
	AssignPort           = 1
	PublisherNoticePort  = 2
	SubscriberNoticePort = 3
)

// Block is four plain ports on one host.
type Block struct {
	Host    string // its ID
	First   int
	Monitor bool // else it is for Exchanges
}

// Placements returns the Monitor's placement, then the Exchanges'.
func (q *Queue) Placements() []Placement {
	return append([]Placement{q.Monitor}, q.Exchanges...)
}

// HostName returns the name of the host with this ID, or "" if there is none.
func (s *State) HostName(id string) string {
	if h := s.Hosts[id]; h != nil {
		return h.Name
	}
	return ""
}
