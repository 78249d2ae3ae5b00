package bsonproto

import (
	"cmp"
	"slices"
)

// MaxNamedSubscribers bounds the names of one queue.
const MaxNamedSubscribers = 256

// NamedSubscriber is a name under which a durable queue keeps a subscriber's position, with one version of
// that position. The GCM has the first, or one from an Exchange that has ended. Newer ones are in the Exchanges' logs.
type NamedSubscriber struct {
	Name string `bson:"Name" json:"name"`
	// ID tells this subscriber from an earlier one of the same name. The GCM sets it.
	ID int64 `bson:"ID" json:"-"`
	// Starts are the offsets after which it reads on, and Histories has the history of each.
	Starts    []End   `bson:"Starts,omitempty" json:"-"`
	Histories []int64 `bson:"Histories,omitempty" json:"-"`
	// An Exchange that is not among Starts is finished if its epoch is at most LastEpoch, and else unread.
	LastEpoch int64 `bson:"LastEpoch" json:"-"`
	// NextValue is set while it has last values to read before it goes on from Starts. It is the ID of the next key.
	NextValue []byte `bson:"NextValue,omitempty" json:"-"`
	// Generation rises with each holder of the name, and Sequence with each of that holder's commits.
	Generation int64 `bson:"Generation,omitempty" json:"-"`
	Sequence   int64 `bson:"Sequence,omitempty" json:"-"`
}

// OffsetFinished is the offset in an Exchange that has no more messages for a subscriber.
const OffsetFinished = -1

// Offset returns how many messages s has read in the Exchange of this epoch, or [OffsetFinished].
func (s NamedSubscriber) Offset(epoch int64) int64 {
	if i := slices.IndexFunc(s.Starts, func(e End) bool { return e.Epoch == epoch }); i >= 0 {
		return s.Starts[i].Offset
	}
	if epoch <= s.LastEpoch {
		return OffsetFinished
	}
	return 0
}

// Compare orders two versions of a position, the older first.
func (s NamedSubscriber) Compare(other NamedSubscriber) int {
	return cmp.Or(cmp.Compare(s.Generation, other.Generation), cmp.Compare(s.Sequence, other.Sequence))
}

// Newest returns s, with the position of other if that is of the same subscriber and newer.
func (s NamedSubscriber) Newest(other NamedSubscriber) NamedSubscriber {
	if other.ID != s.ID || other.Compare(s) <= 0 {
		return s
	}
	other.Name = s.Name
	return other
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
	// Missed counts those after its position that retention or a purge has deleted. It gets them as a gap.
	Missed int64 `bson:"Missed,omitempty" json:"missed,omitempty"`
	// Attached says that a program reads under the name, and Standbys how many wait to take over.
	Attached bool `bson:"Attached" json:"attached"`
	Standbys int  `bson:"Standbys,omitempty" json:"standbys,omitempty"`
}
