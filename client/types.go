package client

import "github.com/roq-go/roq/bsonproto"

// This file names the documents of the protocol that the client's calls take or return, so that a
// program needs no other package. Their fields are described in [bsonproto].

//nolint:revive // Each type has its comment in bsonproto.
type (
	// These types describe a queue and its settings.
	Queue           = bsonproto.Queue
	Exchange        = bsonproto.Exchange
	ExchangeState   = bsonproto.ExchangeState
	End             = bsonproto.End
	Replica         = bsonproto.Replica
	ReplicaState    = bsonproto.ReplicaState
	Storage         = bsonproto.Storage
	WhenFull        = bsonproto.WhenFull
	Keyed           = bsonproto.Keyed
	KeyMap          = bsonproto.KeyMap
	KeyRange        = bsonproto.KeyRange
	KeyHome         = bsonproto.KeyHome
	KeyMove         = bsonproto.KeyMove
	Group           = bsonproto.Group
	NamedSubscriber = bsonproto.NamedSubscriber
	Rules           = bsonproto.Rules
	HostRule        = bsonproto.HostRule
	ExchangeRule    = bsonproto.ExchangeRule
	QueueRule       = bsonproto.QueueRule

	// These types describe the cluster, its events and its users.
	ClusterStatus = bsonproto.ClusterStatus
	QueueHealth   = bsonproto.QueueHealth
	Health        = bsonproto.Health
	Host          = bsonproto.Host
	HostState     = bsonproto.HostState
	GCM           = bsonproto.GCM
	TopologyQueue = bsonproto.TopologyQueue
	Event         = bsonproto.Event
	EventKind     = bsonproto.EventKind
	User          = bsonproto.User
	Rights        = bsonproto.Rights

	// These types are the figures that [Client.Stats] returns.
	QueueStats              = bsonproto.QueueStats
	ExchangeStats           = bsonproto.ExchangeStats
	GroupStats              = bsonproto.GroupStats
	NamedSubscriberStats    = bsonproto.NamedSubscriberStats
	Traffic                 = bsonproto.Traffic
	KeyLoad                 = bsonproto.KeyLoad
	KeySlice                = bsonproto.KeySlice
	HotKey                  = bsonproto.HotKey
	ExchangePublisherStats  = bsonproto.PublisherStats
	ExchangeSubscriberStats = bsonproto.SubscriberStats

	// These types are what [Client.VerifyQueue] finds.
	Verification     = bsonproto.Verification
	VerifiedExchange = bsonproto.VerifiedExchange
	VerifiedReplica  = bsonproto.VerifiedReplica
	VerifiedLog      = bsonproto.VerifiedLog
	Verdict          = bsonproto.Verdict
	Salvage          = bsonproto.Salvage

	// These types describe a request that the cluster has turned down.
	Failure = bsonproto.Failure
	Reason  = bsonproto.Reason
	Code    = bsonproto.Code
)

//nolint:revive // Each constant has its comment in bsonproto.
const (
	// The values of [ExchangeState].
	ExchangeStarting = bsonproto.ExchangeStarting
	ExchangeRunning  = bsonproto.ExchangeRunning
	ExchangeRetiring = bsonproto.ExchangeRetiring
	ExchangeSealed   = bsonproto.ExchangeSealed
	ExchangeStopped  = bsonproto.ExchangeStopped

	// The values of [ReplicaState].
	ReplicaJoining   = bsonproto.ReplicaJoining
	ReplicaVoting    = bsonproto.ReplicaVoting
	ReplicaLeaving   = bsonproto.ReplicaLeaving
	ReplicaDamaged   = bsonproto.ReplicaDamaged
	ReplicaRepairing = bsonproto.ReplicaRepairing
	ReplicaBehind    = bsonproto.ReplicaBehind
	ReplicaLost      = bsonproto.ReplicaLost
	ReplicaUnknown   = bsonproto.ReplicaUnknown

	// The values of [WhenFull].
	DropOldest = bsonproto.DropOldest
	RefuseNew  = bsonproto.RefuseNew

	// The values of [Health].
	HealthOK          = bsonproto.HealthOK
	HealthDegraded    = bsonproto.HealthDegraded
	HealthFull        = bsonproto.HealthFull
	HealthUnavailable = bsonproto.HealthUnavailable
	HealthStopped     = bsonproto.HealthStopped
	HealthUnknown     = bsonproto.HealthUnknown

	// The values of [HostState].
	HostUp          = bsonproto.HostUp
	HostUnreachable = bsonproto.HostUnreachable
	HostLost        = bsonproto.HostLost
	HostDraining    = bsonproto.HostDraining
	HostDrained     = bsonproto.HostDrained
	HostStopped     = bsonproto.HostStopped

	// The values of [EventKind].
	EventScaleOut     = bsonproto.EventScaleOut
	EventScaleIn      = bsonproto.EventScaleIn
	EventMove         = bsonproto.EventMove
	EventFailover     = bsonproto.EventFailover
	EventDrain        = bsonproto.EventDrain
	EventReplica      = bsonproto.EventReplica
	EventHealth       = bsonproto.EventHealth
	EventHost         = bsonproto.EventHost
	EventGroup        = bsonproto.EventGroup
	EventScaleBlocked = bsonproto.EventScaleBlocked
	EventSubscriber   = bsonproto.EventSubscriber
	EventSplit        = bsonproto.EventSplit
	EventMerge        = bsonproto.EventMerge
	EventHotKey       = bsonproto.EventHotKey

	// The values of [Verdict].
	VerdictIntact      = bsonproto.VerdictIntact
	VerdictRepaired    = bsonproto.VerdictRepaired
	VerdictDamaged     = bsonproto.VerdictDamaged
	VerdictStopped     = bsonproto.VerdictStopped
	VerdictUnreachable = bsonproto.VerdictUnreachable
	VerdictPending     = bsonproto.VerdictPending

	// The values of [Reason].
	ReasonInvalid     = bsonproto.ReasonInvalid
	ReasonExists      = bsonproto.ReasonExists
	ReasonConflict    = bsonproto.ReasonConflict
	ReasonBusy        = bsonproto.ReasonBusy
	ReasonUnavailable = bsonproto.ReasonUnavailable
	ReasonPending     = bsonproto.ReasonPending
	ReasonRefused     = bsonproto.ReasonRefused

	// The values of [Code].
	CodeNoQueue      = bsonproto.CodeNoQueue
	CodeQueueStopped = bsonproto.CodeQueueStopped
	CodeTransient    = bsonproto.CodeTransient
	CodeNotKeyed     = bsonproto.CodeNotKeyed
	CodeNoGroup      = bsonproto.CodeNoGroup
	CodeNoSubscriber = bsonproto.CodeNoSubscriber

	// The cooldowns of [Rules] that give none.
	DefaultScaleOutCooldown = bsonproto.DefaultScaleOutCooldown
	DefaultScaleInCooldown  = bsonproto.DefaultScaleInCooldown

	// The number of points that the ranges of a [KeyMap] cover.
	KeyPoints = bsonproto.KeyPoints

	// The default of [Keyed.DedupeWindowMillis].
	DefaultDedupeWindow = bsonproto.DefaultDedupeWindow

	// The limit of [UserRotation.Grace].
	MaxGrace = bsonproto.MaxGrace

	// The limits of a queue's shared values.
	MaxValues    = bsonproto.MaxValues
	MaxValueSize = bsonproto.MaxValueSize
)
