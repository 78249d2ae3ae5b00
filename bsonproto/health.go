package bsonproto

// Health is whether a queue or an Exchange does its job.
type Health string

// The kinds of health.
const (
	HealthOK          Health = "ok"          // it takes messages, with all its replicas
	HealthDegraded    Health = "degraded"    // it takes messages, but a replica is lost, damaged or catching up
	HealthFull        Health = "full"        // it refuses messages for want of room
	HealthUnavailable Health = "unavailable" // an Exchange has no leader or no host
	HealthStopped     Health = "stopped"     // an operator stopped it
	HealthUnknown     Health = "unknown"     // the GCM that was asked has no majority, or no recent report
)

// QueueHealth is one queue's health, with the reason in words.
type QueueHealth struct {
	Name   string `bson:"Name" json:"name"`
	Health Health `bson:"Health" json:"health"`
	Reason string `bson:"Reason" json:"reason"`
}

// ClusterStatus is a whole cluster, as one GCM sees it.
type ClusterStatus struct {
	ID string `bson:"ID" json:"id"`
	// Level is what every host understands, and HeldBackBy names the hosts that keep it from rising.
	Level      int      `bson:"Level" json:"level"`
	HeldBackBy []string `bson:"HeldBackBy" json:"held_back_by"`
	// Majority is false while the GCM that was asked cannot reach a majority, so that nothing can change.
	Majority bool          `bson:"Majority" json:"majority"`
	GCMs     []GCM         `bson:"GCMs" json:"gcms"`
	Hosts    []Host        `bson:"Hosts" json:"hosts"`
	Queues   []QueueHealth `bson:"Queues" json:"queues"`
}

// ClusterStatusReply answers [CmdClusterStatus].
type ClusterStatusReply struct {
	Reply  `bson:",inline"`
	Status ClusterStatus `bson:"Status"`
}
