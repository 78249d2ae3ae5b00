package wire

import (
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Name is the service of a durable Exchange's leader for named subscribers. The client sends one
// [NameRequest] at a time, and gets a [NameReply] to each. With the action [List], it gets one [NameList].
const Name Service = "name"

// Document is a frame whose body is BSON. The service [Name] uses no other.
const Document Kind = 'Y'

const (
	// NameLease is how long a name stays with its holder after that was last heard.
	NameLease = 2 * time.Second
	// NameInterval is how often a holder renews its lease, and a standby asks for it.
	NameInterval = 200 * time.Millisecond
	// MaxNameRequest bounds the frame of a [NameRequest].
	MaxNameRequest = 64 << 10
)

// NameStep is what a [NameRequest] asks for.
type NameStep string

// The steps.
const (
	Ping    NameStep = "ping"    // nothing but a reply
	Acquire NameStep = "acquire" // the lease, if it is free
	Renew   NameStep = "renew"   // a longer lease, if the caller still has it
	Release NameStep = "release" // an end to the lease, or to the wait for it
)

// NameRequest is about the lease on a name at one Exchange.
type NameRequest struct {
	Step NameStep `bson:"step"`
	// ID is the named subscriber's. Holder is a positive random number, new for each attempt to hold the name.
	ID     int64 `bson:"id"`
	Holder int64 `bson:"holder"`
	// Preempt keeps the present holder from renewing its lease, and puts the caller before all standbys.
	Preempt bool `bson:"preempt,omitempty"`
	// Position is stored, if the caller is the holder and the stored one is older.
	Position *bsonproto.NamedSubscriber `bson:"position,omitempty"`
}

// NameReply is sent once all that the request has changed is stored.
type NameReply struct {
	// Held says that the caller has the lease, for [NameLease] from when it asked.
	Held bool `bson:"held,omitempty"`
	// Position is the newest that the Exchange has stored.
	Position bsonproto.NamedSubscriber `bson:"position"`
}

// NameList is what an Exchange knows of all names.
type NameList struct {
	// The Exchange has the messages after the offset Trimmed, up to End.
	Trimmed int64        `bson:"trimmed"`
	End     int64        `bson:"end"`
	Names   []NameStatus `bson:"names"`
	// Values counts its last values.
	Values int64 `bson:"values,omitempty"`
}

// NameStatus is one name in a [NameList].
type NameStatus struct {
	Position bsonproto.NamedSubscriber `bson:"position"`
	Attached bool                      `bson:"attached,omitempty"`
	Standbys int                       `bson:"standbys,omitempty"`
}

// Unread counts the messages after a position that are stored, and those that are deleted, given the epoch of
// the list's Exchange. All last values count until the last of them is read.
func (l NameList) Unread(position bsonproto.NamedSubscriber, epoch int64) (lag, missed int64) {
	offset := position.Offset(epoch)
	if offset == bsonproto.OffsetFinished {
		return 0, 0
	}
	if len(position.NextValue) > 0 {
		lag = l.Values
	}
	return lag + max(l.End-max(offset, l.Trimmed), 0), max(l.Trimmed-offset, 0)
}

// WriteDocument queues doc as a frame of the kind [Document].
func WriteDocument(c *zmtp.Conn, doc any) error {
	return Frame{Kind: Document, Body: bsonproto.Marshal(doc)}.Write(c)
}

// Document decodes a frame of the kind [Document], and fails on any other.
func (f Frame) Document(doc any) error {
	if f.Kind != Document {
		return f.Kind.Unexpected()
	}
	return level.Decode(f.Body, doc)
}

// Check says why r is malformed, or returns nil.
func (r NameRequest) Check() error {
	switch p := r.Position; {
	case r.Step != Ping && r.Step != Acquire && r.Step != Renew && r.Step != Release:
		return fmt.Errorf("the step %.32q is unknown to this version of RoQ", r.Step)
	case r.Holder <= 0:
		return fmt.Errorf("a holder must be positive, and is %d", r.Holder)
	case p != nil && len(p.Histories) != len(p.Starts):
		return fmt.Errorf("a position has %d offsets, and %d histories", len(p.Starts), len(p.Histories))
	case p != nil && len(p.NextValue) != 0 && len(p.NextValue) != keyspace.KeyIDSize:
		return fmt.Errorf("a position's next value has %d bytes", len(p.NextValue))
	}
	return nil
}
