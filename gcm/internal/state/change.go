// Package state is the GCM's state machine. It has no clock, no randomness and no I/O, so the same
// changes always lead to the same State.
package state

import (
	"maps"
	"reflect"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/units"
)

// maxEvents bounds the events that the State keeps.
const maxEvents = 200

// Change is one step of the state machine. Beside Guard and Event, exactly one field is set. A new kind of change
// is a field here, whose type implements [kind]. A kind or a field that came with a later level has a tag for
// [level.Needed]. The GCM's log stores changes under their Go names in lower case.
type Change struct {
	// Guard cancels the change if a queue has changed since the change was decided.
	Guard *Guard `bson:",omitempty"`
	// Event is recorded if the change has an effect.
	Event *bsonproto.Event `bson:",omitempty"`

	// Batch is many changes in one write. A change in it that is refused is skipped.
	Batch        []Change      `bson:",omitempty"`
	RegisterHost *RegisterHost `bson:",omitempty"`
	CreateQueue  *CreateQueue  `bson:",omitempty"`
	AddExchange  *AddExchange  `bson:",omitempty"`
	StopQueue    *StopQueue    `bson:",omitempty"`
	StartQueue   *StartQueue   `bson:",omitempty"`
	RemoveQueue  *RemoveQueue  `bson:",omitempty"`
	SetRules     *SetRules     `bson:",omitempty"`
	Started      *Started      `bson:",omitempty"`
	RollBack     *RollBack     `bson:",omitempty"`
	Forget       *Forget       `bson:",omitempty"`
	ClearRules   *ClearRules   `bson:",omitempty"`
	MarkHost     *MarkHost     `bson:",omitempty"`
	RemoveHost   *RemoveHost   `bson:",omitempty"`
	Relocate     *Relocate     `bson:",omitempty"`
	Retire       *Retire       `bson:",omitempty"`
	SetGCMs      *SetGCMs      `bson:",omitempty"`
	SetStorage   *SetStorage   `bson:",omitempty"`
	SetReplicas  *SetReplicas  `bson:",omitempty"`
	Unseal       *Unseal       `bson:",omitempty"`
	Adopt        *Adopt        `bson:",omitempty"`
	EditGroup    *EditGroup    `bson:",omitempty"`
	EditValue    *EditValue    `bson:",omitempty"`
	AddUser      *AddUser      `bson:",omitempty"`
	RemoveUser   *RemoveUser   `bson:",omitempty"`
	Drop         *Drop         `bson:",omitempty"`
	Verify       *Verify       `bson:",omitempty" level:"2"`
	Refound      *Refound      `bson:",omitempty" level:"2"`
	SetGroup     *SetGroup     `bson:",omitempty" level:"2"`
	ImportQueue  *ImportQueue  `bson:",omitempty" level:"2"`
	RaiseLevel   *RaiseLevel   `bson:",omitempty"`

	CreateSubscriber *CreateSubscriber `bson:",omitempty" level:"2"`
	RemoveSubscriber *RemoveSubscriber `bson:",omitempty" level:"2"`
	SetUser          *SetUser          `bson:",omitempty" level:"2"`
	RotateUser       *RotateUser       `bson:",omitempty" level:"2"`
	EndGrace         *EndGrace         `bson:",omitempty" level:"2"`
	BeginMove        *BeginMove        `bson:",omitempty" level:"2"`
	FinishMove       *FinishMove       `bson:",omitempty" level:"2"`
	ReplaceKeys      *ReplaceKeys      `bson:",omitempty" level:"2"`
}

// IsUnknown reports whether c, or a part of it, was decoded from a kind that this version lacks.
func (c Change) IsUnknown() bool {
	c.Guard, c.Event = nil, nil
	return reflect.ValueOf(c).IsZero() || slices.ContainsFunc(c.Batch, Change.IsUnknown)
}

// Guard names the revision that a queue must still have.
type Guard struct {
	Queue    string
	Revision int64
}

// Holds reports whether the queue in s still has the revision.
func (g Guard) Holds(s *cluster.State) bool {
	q := s.Queues.Get(g.Queue)
	return q != nil && q.Revision == g.Revision
}

// Apply returns the State that c leads to, which is s itself if c has no effect. It never changes
// s. An error is a [*bsonproto.Failure].
func Apply(s *cluster.State, c Change) (*cluster.State, error) {
	parts := c.Batch
	if parts == nil {
		parts = []Change{c}
	}
	var events []cluster.Event // A failover has thousands, so the State's list is copied only once.
	for _, part := range parts {
		next, err := ApplyQuietly(s, part)
		switch {
		case err != nil && c.Batch == nil:
			return nil, err
		case err != nil, next == s:
			continue
		case part.Event != nil:
			events = append(events, cluster.Event{Revision: next.Revision, Event: *part.Event})
		}
		s = next
	}
	if len(events) > 0 { // So s is a new State.
		events = slices.Concat(s.Events, events)
		s.Events = events[max(0, len(events)-maxEvents):]
	}
	return s, nil
}

// ApplyQuietly is [Apply] without the Event, for a change that is no Batch.
func ApplyQuietly(s *cluster.State, c Change) (*cluster.State, error) {
	if c.Guard != nil && !c.Guard.Holds(s) {
		return s, nil
	}
	d := newDraft(s)
	if err := c.apply(d); err != nil {
		return nil, err
	}
	if !d.changed {
		return s, nil
	}
	return new(d.State), nil // A pointer into the draft would keep every earlier State alive.
}

// CheckSize refuses a change that would grow the State past its limit. The GCM's own changes, such as
// a failover, are never held to it.
func CheckSize(s *cluster.State, c Change) error {
	if c.CreateQueue == nil && c.AddExchange == nil && c.EditGroup == nil && c.EditValue == nil && c.CreateSubscriber == nil &&
		c.AddUser == nil && c.SetUser == nil && c.ImportQueue == nil {
		return nil
	}
	next, err := Apply(s, c)
	if err != nil {
		return nil //nolint:nilerr // The change is judged when it is applied, to a State that may be newer.
	}
	if size := next.Size(); size > cluster.MaxSize && size > s.Size() {
		return conflict("the cluster's definitions have reached their limit of %s: remove shared values, groups, named subscribers or queues first", units.FormatSize(cluster.MaxSize))
	}
	return nil
}

// kind is implemented by the type of each field of [Change] that is a kind of change.
type kind interface {
	// apply edits the draft, or says why the change is refused.
	apply(d *draft) error
}

// These kinds are never refused, and return an error only to implement kind.
var _ = []kind{Relocate{}, MarkHost{}, RaiseLevel{}, Forget{}, Adopt{}, Started{}, EndGrace{}, FinishMove{}}

// apply applies the one kind that is set in c.
func (c Change) apply(d *draft) error {
	for _, field := range reflect.ValueOf(c).Fields() {
		if k, isKind := field.Interface().(kind); isKind && !field.IsNil() {
			return k.apply(d)
		}
	}
	return invalid("a change of a kind that this version does not know")
}

func invalid(format string, args ...any) *bsonproto.Failure {
	return bsonproto.Failf(bsonproto.ReasonInvalid, format, args...)
}

func conflict(format string, args ...any) *bsonproto.Failure {
	return bsonproto.Failf(bsonproto.ReasonConflict, format, args...)
}

// draft is the next State while a change is applied. It shares queues and hosts with the previous State, so they
// are changed only through editQueue and editHost, which copy them first. Those copies change in place, so only the
// previous State may be asked for a [cluster.Summary].
type draft struct {
	cluster.State
	last    *cluster.State
	changed bool
	members int64 // the number of replica IDs that this change has given out
}

func newDraft(last *cluster.State) *draft {
	d := &draft{State: *last, last: last}
	d.Revision++
	d.Hosts = make(map[string]*cluster.Host, len(last.Hosts))
	maps.Copy(d.Hosts, last.Hosts)
	return d
}

func (d *draft) editQueue(name string) *cluster.Queue {
	if q := d.Queues.Get(name); q == d.last.Queues.Get(name) {
		own := *q
		if q.Revision < d.Restored {
			own.BeforeRestore = q.Revision
		}
		own.Revision, own.Exchanges, own.Blocks = d.Revision, slices.Clone(q.Exchanges), slices.Clone(q.Blocks)
		d.putQueue(&own)
	}
	return d.Queues.Get(name)
}

func (d *draft) putQueue(q *cluster.Queue) { d.Queues, d.changed = d.Queues.With(q), true }

func (d *draft) editHost(id string) *cluster.Host {
	if h := d.Hosts[id]; h == d.last.Hosts[id] {
		own := *h
		own.FreedBlocks = slices.Clone(h.FreedBlocks)
		d.Hosts[id], d.changed = &own, true
	}
	return d.Hosts[id]
}

// placementPointers returns pointers to the placements of q, which must come from editQueue.
func placementPointers(q *cluster.Queue) []*cluster.Placement {
	all := []*cluster.Placement{&q.Monitor}
	for i := range q.Exchanges {
		all = append(all, &q.Exchanges[i])
	}
	return all
}

// appendBounded returns a new list that ends with item, and drops the oldest items beyond limit.
func appendBounded[T any](list []T, item T, limit int) []T {
	return append(slices.Clip(list[max(0, len(list)-limit+1):]), item)
}
