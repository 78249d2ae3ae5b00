// Package export is a durable queue in the form in which it is exported and imported: a [Manifest], and for each
// Exchange the blocks that hold its state and its log (block.go). The same blocks travel on a connection, and lie in
// a file (file.go). docs/architecture.md describes the bytes.
package export

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

const (
	// MaxManifest bounds an encoded [Manifest], so that it fits a reply of a host.
	MaxManifest = 4<<20 - 4<<10
	// MaxState bounds the state of one Exchange.
	MaxState = 64 << 20
	// maxNumber bounds offsets, indexes and revisions, so that no sum of them overflows.
	maxNumber = 1 << 60
	// maxEpoch bounds epochs and IDs of Exchanges, since a subscriber goes through all that were ever given.
	maxEpoch = 1 << 20
	idLength = 16
)

// Manifest describes one export. The file's format fixes the names of the fields in this file.
type Manifest struct {
	// ID is random, and tells this export from any other.
	ID    string
	Time  time.Time
	Queue Definition
	// Cuts has one element for each of Queue.Exchanges.
	Cuts []Cut
}

// Definition is what the GCM knows of a durable queue, apart from where it runs.
type Definition struct {
	Name string
	// LastID is at least the ID of every group and named subscriber that the queue has ever had.
	LastID          int64
	NoPlainPorts    bool `bson:",omitempty"`
	Storage         bsonproto.Storage
	DefaultReplicas bool              `bson:",omitempty"`
	Rules           *bsonproto.Rules  `bson:",omitempty"`
	Keyed           *bsonproto.Keyed  `bson:",omitempty"`
	Keys            *bsonproto.KeyMap `bson:",omitempty"`
	Exchanges       []Exchange
	LastExchange    int
	LastEpoch       int64
	Ends            []bsonproto.End             `bson:",omitempty"`
	Groups          []bsonproto.Group           `bson:",omitempty"`
	RemovedGroups   []string                    `bson:",omitempty"`
	Subscribers     []bsonproto.NamedSubscriber `bson:",omitempty"`
	Values          []bsonproto.Value           `bson:",omitempty"`
}

// Exchange is one of a queue's Exchanges.
type Exchange struct {
	ID     int
	Epoch  int64
	Sealed bool `bson:",omitempty"`
}

// Cut is the part of an Exchange's log that an export holds.
type Cut struct {
	// The entries are those after the index Base, up to and including Last.
	Base, Last int64
	// The messages are those after the offset Start, up to and including End.
	Start, End int64
	// Purged counts the first of those, which readers no longer get, and which only jobs still need.
	Purged int64 `bson:",omitempty"`
	// Delayed counts the messages that are not due yet, and so have no offset.
	Delayed    int64
	StateBytes int64
	// Bytes is about what the entries take on a disk, and MessageBytes the part of that which counts toward retention.
	Bytes, MessageBytes int64
	// Fences has the furthest place in each other Exchange that a reader of this one waits for.
	Fences []bsonproto.End `bson:",omitempty"`
}

// Define returns the definition of a durable queue.
func Define(q *cluster.Queue) Definition {
	d := Definition{
		Name: q.Name, LastID: q.LastID(), NoPlainPorts: q.NoPlainPorts, Storage: *q.Storage, DefaultReplicas: q.DefaultReplicas, Rules: q.Rules,
		Keyed: q.Keyed, Keys: q.Keys, LastExchange: q.LastExchange, LastEpoch: q.LastEpoch, Ends: q.Ends,
		Groups: q.Groups, RemovedGroups: q.RemovedGroups, Subscribers: q.Subscribers, Values: q.Values,
	}
	for _, p := range q.Exchanges {
		d.Exchanges = append(d.Exchanges, Exchange{ID: p.ID, Epoch: p.Epoch, Sealed: p.Retiring})
	}
	return d
}

// Outline returns m without the parts that can make it too large for a request to a GCM.
func (m Manifest) Outline() Manifest {
	m.Queue.Values, m.Queue.Subscribers = nil, nil
	m.Queue.Groups, m.Cuts = slices.Clone(m.Queue.Groups), slices.Clone(m.Cuts)
	for i := range m.Queue.Groups {
		g := &m.Queue.Groups[i]
		g.Prefixes, g.Patterns, g.Starts = nil, nil, nil
	}
	for i := range m.Cuts {
		m.Cuts[i].Fences = nil
	}
	return m
}

// Check says why no export can have written m, or returns nil. The GCM checks the settings, as it does for any queue.
func (m Manifest) Check() error {
	if !IsID(m.ID) {
		return errors.New("it has no valid ID")
	}
	if len(m.Cuts) != len(m.Queue.Exchanges) {
		return fmt.Errorf("it has %d Exchanges, and the logs of %d", len(m.Queue.Exchanges), len(m.Cuts))
	}
	for _, cut := range m.Cuts {
		if err := cut.Check(); err != nil {
			return err
		}
	}
	return m.Queue.Check()
}

// Check says what is wrong with the name, the Exchanges or the IDs in d, or returns nil.
func (d Definition) Check() error {
	if err := bsonproto.CheckQueueName(d.Name); err != nil {
		return err
	}
	if d.LastExchange > maxEpoch || d.LastEpoch > maxEpoch || d.LastID < 0 || d.LastID > maxNumber {
		return errors.New("its last IDs are out of range")
	}
	var before Exchange
	for _, x := range d.Exchanges {
		if x.ID <= before.ID || x.Epoch <= before.Epoch || x.ID > d.LastExchange || x.Epoch > d.LastEpoch {
			return fmt.Errorf("the ID or the epoch of Exchange %d is out of order", x.ID)
		}
		before = x
	}
	if !slices.ContainsFunc(d.Exchanges, func(x Exchange) bool { return !x.Sealed }) {
		return errors.New("it has no Exchange that takes messages")
	}
	var ids []int64
	for _, g := range d.Groups {
		ids = append(ids, g.ID)
	}
	for _, s := range d.Subscribers {
		ids = append(ids, s.ID)
	}
	slices.Sort(ids)
	for i, id := range ids {
		if id < 1 || id > d.LastID || i > 0 && id == ids[i-1] {
			return fmt.Errorf("the ID %d of a group or a named subscriber is repeated or out of range", id)
		}
	}
	return d.checkKeys()
}

func (d Definition) checkKeys() error {
	switch {
	case d.Keyed == nil && d.Keys == nil:
		return nil
	case d.Keyed == nil || d.Keys == nil || d.Keys.Move != nil || d.Keys.Version < 1 || d.Keys.Version > maxNumber || !d.NoPlainPorts:
		return errors.New("its settings are not those of a keyed queue at rest")
	}
	var next int64
	for _, h := range d.Keys.Homes {
		isListed := slices.ContainsFunc(d.Exchanges, func(x Exchange) bool { return x.ID == h.Exchange })
		if h.From != next || h.IsEmpty() || !isListed || keyspace.RangeOf(*d.Keys, h.Exchange) != h.KeyRange {
			return fmt.Errorf("the keys of Exchange %d do not fit the others'", h.Exchange)
		}
		next = h.To
	}
	if next != bsonproto.KeyPoints {
		return errors.New("some keys have no home")
	}
	return d.Keyed.Check()
}

// Check says why no log can have this cut, or returns nil.
func (c Cut) Check() error {
	ordered := slices.IsSorted([]int64{1, c.Base, c.Last, maxNumber}) && slices.IsSorted([]int64{0, c.Start, c.End, maxNumber})
	if !ordered || c.Purged > c.End-c.Start || min(c.Purged, c.Delayed, c.Bytes, c.MessageBytes) < 0 || max(c.Delayed, c.Bytes, c.MessageBytes) > maxNumber>>12 {
		return errors.New("the bounds of a log are out of range")
	}
	if c.StateBytes < 1 || c.StateBytes > MaxState {
		return fmt.Errorf("the state of an Exchange has %d bytes, and the limit is %d", c.StateBytes, MaxState)
	}
	return nil
}

// IsID reports whether text has the form of the ID of an export or a queue, which is safe as a file's name.
func IsID(text string) bool {
	isForeign := func(c byte) bool { return (c < '0' || c > '9') && (c < 'a' || c > 'f') }
	return len(text) == idLength && !slices.ContainsFunc([]byte(text), isForeign)
}
