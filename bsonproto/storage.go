package bsonproto

import (
	"cmp"
	"errors"
	"fmt"
)

// Storage is how a durable queue keeps its messages. In a request, a zero field means the default,
// or no change.
type Storage struct {
	// Replicas is the number of copies. The default is 1 until the cluster has three hosts, and then 3.
	Replicas int `bson:"Replicas" json:"replicas"`
	// MaxAgeMillis and MaxBytes bound what each Exchange keeps. The defaults are 7 days, and 10 GiB
	// or half of a smaller disk.
	MaxAgeMillis int64 `bson:"MaxAgeMillis" json:"max_age_ms"`
	MaxBytes     int64 `bson:"MaxBytes" json:"max_bytes"`
	// WhenFull says what happens at MaxBytes.
	WhenFull WhenFull `bson:"WhenFull" json:"when_full"`
}

// FullReplicas is how many replicas a queue has by default, once the cluster has as many hosts.
const FullReplicas = 3

// WhenFull is a policy for an Exchange at its size limit.
type WhenFull string

// The policies.
const (
	DropOldest WhenFull = "drop-oldest" // the default
	RefuseNew  WhenFull = "refuse"
)

// StorageReply gives a durable queue's settings, with the defaults filled in.
type StorageReply struct {
	Reply   `bson:",inline"`
	Storage Storage `bson:"Storage"`
}

// PreviewReply says how many stored messages a change of settings would delete at once.
type PreviewReply struct {
	Reply   `bson:",inline"`
	Deletes int64 `bson:"Deletes"`
}

// Replica is one copy of a durable Exchange.
type Replica struct {
	Host  string       `bson:"Host" json:"host"`
	State ReplicaState `bson:"State" json:"state"`
	// Fault says why the replica does not run, or what is damaged.
	Fault string `bson:"Fault,omitempty" json:"fault,omitempty"`
}

// ReplicaState is a replica's part in its Exchange's Raft group.
type ReplicaState string

// The states of a replica.
const (
	ReplicaJoining   ReplicaState = "joining" // it is copying the log, and has no vote yet
	ReplicaVoting    ReplicaState = "voting"
	ReplicaLeaving   ReplicaState = "leaving"
	ReplicaDamaged   ReplicaState = "damaged"
	ReplicaRepairing ReplicaState = "repairing" // it votes, and a part of its log awaits repair
	ReplicaBehind    ReplicaState = "behind"    // its leader has not heard from it, or it is catching up
	ReplicaLost      ReplicaState = "lost"      // its host is lost or stopped
	ReplicaUnknown   ReplicaState = "unknown"   // its host has not reported
)

// GCM describes one member of a cluster's GCM.
type GCM struct {
	// Host is the name of the member's roqd, and Lookup the "ip:port" that clients ask.
	Host   string `bson:"Host" json:"host"`
	Lookup string `bson:"Lookup" json:"lookup"`
	// Role is "leader", "voter" or "learner".
	Role string `bson:"Role" json:"role"`
	// Unreachable says that this member does not answer the GCM that was asked.
	Unreachable bool `bson:"Unreachable,omitempty" json:"unreachable,omitempty"`
}

// GCMsReply lists the members of the GCM by host.
type GCMsReply struct {
	Reply `bson:",inline"`
	GCMs  []GCM `bson:"GCMs"`
}

// BackupReply holds the cluster's definitions, as the file that roqd --restore takes.
type BackupReply struct {
	Reply  `bson:",inline"`
	Backup []byte `bson:"Backup"`
}

const (
	maxReplicas         = 7
	longestMaxAgeMillis = 100 * 365 * 24 * 3600 * 1000
	smallestMaxBytes    = 64 << 10
)

// Check says what is wrong with those of the settings that are not zero, or returns nil.
func (s Storage) Check() error {
	s.Replicas, s.MaxBytes, s.WhenFull = cmp.Or(s.Replicas, 1), cmp.Or(s.MaxBytes, smallestMaxBytes), cmp.Or(s.WhenFull, DropOldest)
	return s.CheckComplete()
}

// CheckComplete is [Storage.Check] for settings whose defaults have been filled in.
func (s Storage) CheckComplete() error {
	switch {
	case s.Replicas < 1 || s.Replicas > maxReplicas:
		return fmt.Errorf("a queue has 1 to %d replicas", maxReplicas)
	case s.MaxAgeMillis < 0 || s.MaxAgeMillis > longestMaxAgeMillis:
		return errors.New("the greatest age must be positive, and at most 100 years")
	case s.MaxBytes < smallestMaxBytes:
		return errors.New("the size limit must be at least 64 KiB")
	case s.WhenFull != DropOldest && s.WhenFull != RefuseNew:
		return fmt.Errorf("when full, a queue can %q or %q", DropOldest, RefuseNew)
	}
	return nil
}
