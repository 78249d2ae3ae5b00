package bsonproto

// MaxNamedSubscribers bounds the names of one queue.
const MaxNamedSubscribers = 256

// NamedSubscriber is a name under which a durable queue keeps a subscriber's position. The position
// itself is in the Exchanges' logs.
type NamedSubscriber struct {
	Name string `bson:"Name" json:"name"`
	// ID tells this subscriber from an earlier one of the same name. The GCM sets it.
	ID int64 `bson:"ID" json:"-"`
	// Starts are the offsets at which it began. It reads an Exchange that is not listed from the start.
	Starts []End `bson:"Starts,omitempty" json:"-"`
	// LastEpoch is the queue's at that time, so an Exchange up to it that is not listed had gone by then.
	LastEpoch int64 `bson:"LastEpoch" json:"-"`
}

// SubscriberRequest creates or removes a named subscriber.
type SubscriberRequest struct {
	Cmd        Command         `bson:"CMD"`
	Queue      string          `bson:"QName"`
	Subscriber NamedSubscriber `bson:"Subscriber"`
	// QueueID, if it is given, makes a creation fail with [ReasonConflict] on another queue of the same name.
	QueueID string `bson:"QueueID,omitempty"`
}

// NamedSubscriberStats is a named subscriber, at one Exchange or at all.
type NamedSubscriberStats struct {
	Name string `bson:"Name" json:"name"`
	// Unknown says that an Exchange has not reported on the name, so that the figures lack its share.
	Unknown bool `bson:"Unknown,omitempty" json:"unknown,omitempty"`
	// Lag counts the stored messages after its position, whether or not they match its prefixes and patterns.
	Lag int64 `bson:"Lag" json:"lag"`
	// Attached says that a program reads under the name, and Standbys how many wait to take over.
	Attached bool `bson:"Attached" json:"attached"`
	Standbys int  `bson:"Standbys,omitempty" json:"standbys,omitempty"`
}
