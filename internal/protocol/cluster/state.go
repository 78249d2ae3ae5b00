// Package cluster holds what the parts of a cluster tell one another: the desired state that flows
// down from the GCM, and the reports that flow up. It does no I/O.
package cluster

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/security/auth"
)

// State is what should exist. A State and all it points to are never changed once shared: a change
// makes a new State, which shares the queues that it did not touch.
type State struct {
	// Cluster is a random ID, given once.
	Cluster string
	// Revision grows with every change.
	Revision int64
	// Level is the level that every host understands. It is 0 at the first level.
	Level  int              `bson:",omitempty"`
	Hosts  map[string]*Host // by ID
	Queues Queues
	// GCMs are the members that the GCMs' Raft group should have.
	GCMs  []GCM       `bson:",omitempty"`
	Users []auth.User `bson:",omitempty"` // sorted by name
	// Restored is the revision that a restore from a backup began with, or 0.
	Restored int64 `bson:",omitempty"`
	// Tombstones name the removed queues and replicas whose removal some host may not have applied yet.
	Tombstones []Tombstone
	// Events describe the last few changes of the State. They are not sent to hosts.
	Events []Event `bson:",omitempty"`
}

// Event is an event, and the revision that it led to.
type Event struct {
	Revision int64
	Event    bsonproto.Event
}

// GCM is one member of the GCMs' Raft group.
type GCM struct {
	Member int64
	// Host is the name of its roqd, and Lookup its "host:port" for lookups.
	Host, Lookup string
}

// Tombstone records that a queue or a replica was removed. Nothing else deletes stored messages.
type Tombstone struct {
	Queue string // the queue's ID
	// Member is the ID of the removed replica, or 0 if the whole queue was removed.
	Member   int64 `bson:",omitempty"`
	Revision int64
}

// Host is a machine that has registered.
type Host struct {
	// ID is random and kept in the host's data directory, so the Name may change.
	ID   string
	Name string
	// Boot is a random ID of the host's current process. A host starts nothing until it sees its own Boot here.
	// Registering a new Boot gives the host's parts new epochs, so no epoch ever runs twice.
	Boot string
	// LookupPort is the port on which the host would run a GCM.
	LookupPort int `bson:",omitempty"`
	// FreedBlocks are the port blocks of removed queues, oldest first. They are reused last.
	FreedBlocks []int
	// Lost is set while the host is silent, Leaving from its SIGTERM until its next Boot, and Draining from an
	// operator's drain until resume.
	Lost, Leaving, Draining bool
	// Full is set while the host's disk is down to the reserve.
	Full bool `bson:",omitempty"`
}

// TakesWork reports whether Monitors, Exchanges and replicas may be placed on h.
func (h *Host) TakesWork() bool { return !h.Lost && !h.Leaving && !h.Draining }

// Queue is a queue's definition and placement.
type Queue struct {
	ID   string
	Name string
	// Revision is the State's revision at the last change to this queue, or to the name of one of its hosts.
	Revision     int64
	Running      bool
	NoPlainPorts bool
	Monitor      Placement
	Exchanges    []Placement // sorted by ID
	// LastExchange and LastEpoch are the highest ID and epoch ever given to one of its Exchanges.
	LastExchange int
	LastEpoch    int64
	// Blocks are all the port blocks that the queue has ever used. Sockets reconnect for ever, so another queue gets
	// none of them until this one is removed.
	Blocks []Block
	Rules  *bsonproto.Rules
	// BeforeRestore is the Revision that the queue had when the State was restored.
	BeforeRestore int64 `bson:",omitempty"`
	// Storage is set for a durable queue.
	Storage *bsonproto.Storage `bson:",omitempty"`
	Groups  []bsonproto.Group  `bson:",omitempty"` // sorted by name
	Values  []bsonproto.Value  `bson:",omitempty"` // sorted by name
	// Keyed and Keys are set for a keyed queue.
	Keyed *bsonproto.Keyed  `bson:",omitempty" level:"2"`
	Keys  *bsonproto.KeyMap `bson:",omitempty" level:"2"`
	// Subscribers are the named subscribers, sorted by name.
	Subscribers []bsonproto.NamedSubscriber `bson:",omitempty" level:"2"`
	// RemovedGroups are the names of the last groups that were removed, oldest first. No worker may create them.
	RemovedGroups []string `bson:",omitempty" level:"2"`
	// DefaultReplicas is set while the queue has fewer replicas than the default, only because hosts were lacking.
	DefaultReplicas bool `bson:",omitempty" level:"2"`
	// ValuesRevision is the Revision at the last change to Values.
	ValuesRevision int64           `bson:",omitempty"`
	Ends           []bsonproto.End `bson:",omitempty"`
	// GoneFronts are the plain publishers' addresses of the last few Exchanges that were moved or removed.
	GoneFronts []string `bson:",omitempty"`
	// ImportedFrom is the ID of the export that the queue was made from, and IDBase is the highest ID that a group or a
	// named subscriber can have had in that.
	ImportedFrom string `bson:",omitempty" level:"2"`
	IDBase       int64  `bson:",omitempty" level:"2"`
}

// LastID returns the ID of a group or a named subscriber that the queue's latest change has created. No earlier one has
// as high an ID, not even one that was imported from another cluster.
func (q *Queue) LastID() int64 { return q.IDBase + q.Revision }

// IsSealed reports whether p is a durable Exchange of q that takes no more messages. In a keyed queue, one that was
// removed takes them until its keys have moved.
func (q *Queue) IsSealed(p Placement) bool {
	return p.Retiring && p.Durable() && (q.Keyed == nil || !keyspace.Involves(*q.Keys, p.ID))
}

// MonitorID is the [Placement.ID] of a Monitor. Exchanges count from 1.
const MonitorID = 0

// Placement puts one run of a Monitor or an Exchange on a host. Monitors and Exchanges are a queue's parts.
type Placement struct {
	ID   int
	Host string // the host's ID
	// Epoch identifies the run. A queue's Exchanges take theirs from [Queue.LastEpoch], starting at 1. Its Monitor has
	// a count of its own.
	Epoch int64
	// Started is set when the host has reported this epoch running.
	Started bool
	// Ports is the first port of the part's block, or 0. A part that restarts on the same host keeps it.
	Ports int
	// Retiring is set on an Exchange that is to end once its clients are done with it.
	Retiring bool
	// Replaces is the ID of an Exchange that retires when this one has started, or 0.
	Replaces int
	// Relocations counts the part's moves to another host since it last started.
	Relocations int
	// Readers is how many subscribers and workers a transient Exchange had when its last run was lost, if that is known.
	// This run opens as soon as they are back.
	Readers *int `bson:",omitempty" level:"2"`
	// Group names a durable Exchange's Raft group, and Replicas are its members. Host then has the replica that should
	// lead, and Retiring means sealed.
	Group string `bson:",omitempty"`
	// Founders counts the members that the Raft group began with.
	Founders int       `bson:",omitempty"`
	Replicas []Replica `bson:",omitempty"`
	// Salvaging is set while the replicas are halted and verified, so that a salvage can choose among them.
	Salvaging bool      `bson:",omitempty" level:"2"`
	Salvaged  *Salvaged `bson:",omitempty" level:"2"`
	// Purpose is set from when an Exchange of a keyed queue is added or removed, until the move of its keys begins.
	Purpose *Purpose `bson:",omitempty" level:"2"`
}

// Purpose says why an Exchange is added or removed.
type Purpose struct {
	Reason string
	// Partner is the ID of the Exchange that it should take keys from, or give them to. With 0, the GCM chooses.
	Partner int `bson:",omitempty"`
}

// Durable reports whether p is a durable Exchange.
func (p Placement) Durable() bool { return p.Group != "" }

// Replica is one member of a durable Exchange's Raft group.
type Replica struct {
	// Member is the replica's ID. It is never used again, in this Raft group or in another.
	Member int64
	Host   string // the host's ID
	// Founder is set on the Raft group's first members.
	Founder bool
	// Created is set once the host has created the replica's log. From then on a missing log is damage.
	Created bool
	Voter   bool
	// Leaving is set when the replica is to be removed, which happens once all the others vote.
	Leaving bool
	// Fault says why the replica can never run again.
	Fault string
	// Verify is the revision at which the replica was last asked to verify its log, and Findings is the result.
	Verify   int64     `bson:",omitempty" level:"2"`
	Findings *Findings `bson:",omitempty" level:"2"`
	// Salvages is the member of an earlier Raft group, on the same host, whose log this replica starts from.
	Salvages int64 `bson:",omitempty" level:"2"`
	// Imported is set on a replica that starts from the log which an import has staged on its host.
	Imported bool `bson:",omitempty" level:"2"`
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
	Host    string // the host's ID
	First   int
	Monitor bool // false for a block of Exchanges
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

// Hosts returns the IDs of the hosts that have a part or a replica of q, some more than once.
func (q *Queue) Hosts() []string {
	var hosts []string
	for _, p := range q.Placements() {
		hosts = append(hosts, p.Host)
		for _, r := range p.Replicas {
			hosts = append(hosts, r.Host)
		}
	}
	return hosts
}

// QueueWithID returns the queue with this ID, or nil if there is none. It looks at all queues.
func (s *State) QueueWithID(id string) *Queue {
	for q := range s.Queues.All() {
		if q.ID == id {
			return q
		}
	}
	return nil
}

// Lookups returns the GCMs' lookup addresses, at which a host opens its sessions.
func (s *State) Lookups() []string {
	var all []string
	for _, m := range s.GCMs {
		all = append(all, m.Lookup)
	}
	return all
}

// Lacks reports whether s was restored from a backup that is older than saved, a queue's definition on a host's disk.
func (s *State) Lacks(saved *Queue) bool {
	if saved.Revision >= s.Restored || slices.ContainsFunc(s.Tombstones, func(t Tombstone) bool { return t.Queue == saved.ID && t.Member == 0 }) {
		return false
	}
	q := s.Queues.Get(saved.Name)
	if q == nil || q.ID != saved.ID {
		q = s.QueueWithID(saved.ID)
	}
	if q == nil {
		return true
	}
	if q.Revision < s.Restored {
		return q.Revision < saved.Revision
	}
	return q.BeforeRestore < saved.Revision
}

// GCM returns the entry of a member of the GCMs' Raft group, or nil if it has none.
func (s *State) GCM(member int64) *GCM {
	if i := slices.IndexFunc(s.GCMs, func(m GCM) bool { return m.Member == member }); i >= 0 {
		return &s.GCMs[i]
	}
	return nil
}

// Findings are the result of verifying one replica's whole log.
type Findings struct {
	// Revision is the [Replica.Verify] that asked for this verification.
	Revision int64
	// Term and Index are those of the log's last entry. Index is 0 if no log could be read.
	Term, Index int64
	bsonproto.VerifiedLog
	// OpenEnded is set if entries after the last readable one may be lost.
	OpenEnded bool
	Damage    string
	Repaired  bool
	// Stalled is set if the replica takes no part in its Raft group.
	Stalled bool
}

// MaxDamageText bounds [Findings.Damage], which the State keeps.
const MaxDamageText = 512

// Verified returns the findings of r's latest verification, or nil if its host has not reported them yet.
func (r Replica) Verified() *Findings {
	if r.Findings == nil || r.Findings.Revision != r.Verify {
		return nil
	}
	return r.Findings
}

// Salvaged records the latest salvage of an Exchange.
type Salvaged struct {
	Revision int64
	Salvage  bsonproto.Salvage
}

// MaxSize bounds a State's [State.Size], so that it fits a reply, a backup and a snapshot whole.
const MaxSize = 48 << 20

// These are generous estimates of encoded sizes.
const perQueue, perExchange, perItem = 1 << 10, 1 << 10, 64

// Size estimates the bytes that s takes when it is encoded, with room for its parts to gain ports and replicas. It
// must be fast, because it is called before each change that adds to s.
func (s *State) Size() int {
	size := len(s.Tombstones) * perItem
	for _, u := range s.Users {
		size += len(u.Replaced) * 4 * perItem
		for _, patterns := range [][]string{u.Rights.Publish, u.Rights.Subscribe, u.Rights.Observe, u.Rights.Admin} {
			size += perItem + textSize(patterns)
		}
	}
	return size + s.Queues.Summary().Size
}

func (q *Queue) size() int {
	size := perQueue + len(q.Exchanges)*perExchange + (len(q.Blocks)+len(q.Ends))*perItem + textSize(q.RemovedGroups)
	for _, g := range q.Groups {
		size += 8*perItem + len(g.Results) + len(g.DeadTo) + textSize(g.Prefixes) + textSize(g.Patterns) + len(g.Starts)*perItem
	}
	for _, named := range q.Subscribers {
		size += len(named.Name) + (3+max(len(named.Starts), len(named.Histories)))*perItem
	}
	for _, v := range q.Values {
		size += perItem + len(v.Name) + len(v.Value)
	}
	return size
}

func textSize(texts []string) (size int) {
	const perText = 10
	for _, text := range texts {
		size += perText + len(text)
	}
	return size
}
