package bsonproto

import "time"

// EventKind says what an [Event] is about.
type EventKind string

// The kinds of event.
const (
	EventScaleOut EventKind = "scale-out"
	EventScaleIn  EventKind = "scale-in"
	EventMove     EventKind = "move"     // publishers went to another Exchange
	EventFailover EventKind = "failover" // a part of a lost host was restarted elsewhere
	EventDrain    EventKind = "drain"    // a part left a host that is being drained
	EventReplica  EventKind = "replica"  // a copy of a durable Exchange was added, moved or found damaged
	EventHealth   EventKind = "health"   // a queue's health changed, or the GCM lost or regained its majority
	EventHost     EventKind = "host"     // a host was lost, came back, or was drained, resumed or removed
	EventGroup    EventKind = "group"    // a group was created, changed, paused, resumed or removed

	EventScaleBlocked EventKind = "scale-blocked" // a queue's rules call for another Exchange, and it cannot have one
	EventSubscriber   EventKind = "subscriber"    // a named subscriber was created or removed

	EventSplit  EventKind = "split"   // an Exchange of a keyed queue hands some of its keys to another
	EventMerge  EventKind = "merge"   // an Exchange of a keyed queue hands all its keys to another
	EventHotKey EventKind = "hot-key" // one key keeps its Exchange over a limit of the queue's rules
)

// Event is something that the cluster did, with its reason.
type Event struct {
	Time time.Time `bson:"Time" json:"time"`
	Kind EventKind `bson:"Kind" json:"kind"`
	// Queue is empty for an event that concerns a whole host.
	Queue string `bson:"Queue,omitempty" json:"queue,omitempty"`
	Text  string `bson:"Text" json:"text"`
	// Publishers is how many a move concerns.
	Publishers int `bson:"Publishers,omitempty" json:"publishers,omitempty"`
	// Key is the [HotKey.Key] that Text names. A caller who may not subscribe to the queue gets it in neither.
	Key string `bson:"Key,omitempty" json:"key,omitempty"`
}

// EventsRequest asks for the recent events, or for those since an earlier reply.
type EventsRequest struct {
	Cmd Command `bson:"CMD"`
	// After is the Cursor of an earlier reply.
	After string `bson:"After,omitempty"`
}

// EventsReply lists events, oldest first.
type EventsReply struct {
	Reply  `bson:",inline"`
	Events []Event `bson:"Events"`
	Cursor string  `bson:"Cursor"`
	// Continued is false if these are all the recent events, because After was empty or came from
	// another run of a GCM.
	Continued bool `bson:"Continued"`
}
