package msglog

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/ids"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/lastvalues"
	"github.com/roq-go/roq/exchange/internal/names"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

const (
	maxFences     = 1 << 16
	maxPublishers = 100_000
)

// state is what the replicas agree on, beside the messages. It does no I/O and reads no clock. Its
// exported fields are stored in the checkpoint, whose format fixes all BSON names in this file.
type state struct {
	// Index and Offset are those of the last applied record.
	Index  int64
	Offset int64
	// TrimmedUpTo counts the messages that retention has deleted.
	TrimmedUpTo int64 `bson:"start"`
	// PurgedUpTo counts those that a purge has hidden from readers. Groups may still need some of them.
	PurgedUpTo int64 `bson:",omitempty"`
	// Closed is set when a sealed Exchange has become empty. Readers then get an End frame.
	Closed       bool
	LargestBatch int `bson:"largest"`
	// Fences are kept so that a reader which starts after a fence's record still obeys it.
	Fences []fence
	// KeyFences are those of ordered groups, oldest first.
	KeyFences []KeyFence `bson:",omitempty"`
	// Histories are those that have retained messages, oldest first.
	Histories []history `bson:",omitempty"`
	// LastCall is the offset of the last call, as far as usage counts.
	LastCall int64 `bson:",omitempty"`
	// Expired is nil until a message has been skipped for its TTL.
	Expired *record.Expired `bson:",omitempty"`
	// Home is nil until an Exchange of a keyed queue has had keys.
	Home *keyspace.Home `bson:",omitempty"`
	// Lag is the last that a leader has recorded.
	Lag lag `bson:",omitempty"`

	// usage counts from the first record of level 2, since a checkpoint of level 1 cannot hold it.
	usage      usage
	publishers map[uint64]storedPublisher
	groups     map[int64]*jobs.State // by ID
	delayed    delays.Summary
	values     lastvalues.Summary
	names      names.State
	ids        ids.Summary
}

func newState() state {
	return state{publishers: map[uint64]storedPublisher{}, groups: map[int64]*jobs.State{}}
}

// storedPublisher says how far a Go publisher's messages are stored.
type storedPublisher struct {
	ID int64 // the bits of a uint64, which BSON lacks
	// Next is the number after that of its last message. Offset and Micros say where and when that was stored.
	Next   int64
	Offset int64
	Micros int64 `bson:"heard"`
	// Index is that of its last entry, if that holds only delayed messages or duplicates, which move no offset.
	Index int64 `bson:",omitempty"`
}

func (p storedPublisher) isForgottenBy(r record.ForgetPublishers) bool {
	return p.Offset <= r.Offset && p.Index <= r.Index
}

// fence makes a reader at the offset At wait until it has passed a position in another Exchange.
type fence struct {
	At    int64
	Other record.EpochOffset
}

func (s *state) apply(e commitlog.Entry, r record.Record) error {
	s.Index, s.Offset = int64(e.Index), e.Offset
	if len(s.usage) > 0 || record.Level(r) > level.First {
		s.count(e, r)
	}
	if p, isBatch := publishedIn(r); isBatch {
		s.addBatch(e, p)
	}
	switch r := r.(type) {
	case record.Messages:
		if r.Released != nil {
			return s.applyDelays(r.Released)
		}
	case record.Delay:
		return s.applyDelays(r.Update)
	case record.IDs:
		return s.applyIDs(r.Update)
	case record.Values:
		return s.applyValues(r)
	case record.Purge:
		s.PurgedUpTo = max(s.PurgedUpTo, r.Offset)
		if r.Delayed {
			s.delayed.Clear()
		}
	case record.Fence:
		for _, p := range r.Positions {
			s.addFence(fence{e.Offset, p})
		}
	case record.Home:
		s.Home = new(keyspace.Home(r))
	case record.FormerHomes:
		s.applyFormerHomes(r)
	case record.Trim:
		s.TrimmedUpTo = max(s.TrimmedUpTo, r.Offset)
		s.compactFences()
	case record.History:
		s.beginHistory(r.ID)
	case record.ForgetPublishers:
		maps.DeleteFunc(s.publishers, func(_ uint64, p storedPublisher) bool { return p.isForgottenBy(r) })
	case record.Expired:
		s.Expired = &r
	case record.Lag:
		s.Lag = lag(r)
	case record.Name:
		return s.names.Apply(r.Update)
	case record.ForgetPublishersByTime:
		maps.DeleteFunc(s.publishers, func(_ uint64, p storedPublisher) bool { return p.Micros < r.Micros })
	case record.Close:
		s.Closed = true
	case record.Progress:
		return s.applyProgress(r)
	case record.Keep:
		return s.applyKeep(r)
	case record.Roster:
		s.group(r.Group).Roster = r.Workers
	case record.RemoveGroup:
		delete(s.groups, r.Group)
	}
	return nil
}

func (s *state) count(e commitlog.Entry, r record.Record) {
	if len(s.usage) >= maxUsagePoints {
		s.usage = s.usage.thinned(s.TrimmedUpTo, cmp.Or(s.firstNeeded(), s.Index))
	}
	s.usage = s.usage.with(e, record.IsBookkeeping(r))
	if messages, ok := r.(record.Messages); ok { // A client sends its calls in batches of their own.
		var first message.Reader
		first.Reset(messages.Batch)
		if first.Next() && wire.IsCall(first.Publisher()) {
			s.LastCall = e.Offset
		}
	}
}

func (s *state) expired() record.Expired { return *cmp.Or(s.Expired, new(record.Expired)) }

// start returns the offset after which readers get messages.
func (s *state) start() int64 { return max(s.TrimmedUpTo, s.PurgedUpTo) }

// group returns a group's state, which is empty if it had none.
func (s *state) group(id int64) *jobs.State {
	if s.groups[id] == nil {
		s.groups[id] = new(jobs.State)
	}
	return s.groups[id]
}

func (s *state) applyProgress(r record.Progress) error {
	delta, err := jobs.ParseDelta(r.Delta)
	if err == nil {
		s.group(r.Group).Apply(delta)
	}
	return err
}

func (s *state) applyKeep(r record.Keep) error {
	delta, summary, err := jobs.ParseSummary(r.Update)
	if err == nil {
		s.group(r.Group).Apply(delta)
		s.group(r.Group).ApplySummary(summary, s.Index)
	}
	return err
}

// kept returns the size of all groups' errors and copies, and the number of their kept jobs.
func (s *state) kept() (bytes, count int64) {
	for _, group := range s.groups {
		bytes, count = bytes+group.Kept.Bytes, count+group.Kept.Jobs
	}
	return bytes, count
}

// copiedUpTo returns the offset up to which no kept job needs its original message.
func (s *state) copiedUpTo() int64 {
	offset := s.Offset
	for _, group := range s.groups {
		offset = min(offset, group.CopiedUpTo())
	}
	return offset
}

// firstNeeded returns the index of the oldest entry that is needed for other than its stored messages, or 0.
func (s *state) firstNeeded() int64 {
	index := oldestOf(s.delayed.From, oldestOf(s.ids.From, s.ids.Tail))
	index = oldestOf(index, s.values.From)
	for _, group := range s.groups {
		index = oldestOf(index, group.FirstNeeded())
	}
	return index
}

// publisher returns how far a publisher's messages are stored. It looks under both IDs, since the
// cluster's level may have risen while the publisher was open.
func (s *state) publisher(id wire.PublisherID) (_ storedPublisher, known bool) {
	chosen, bound := s.publishers[id.Chosen], s.publishers[id.UserBound]
	if chosen.Next > bound.Next {
		return chosen, true
	}
	return bound, bound.ID != 0
}

// addFence skips a fence that an earlier one implies, and any beyond maxFences. A reader still meets
// those in the log, unless it starts after them.
func (s *state) addFence(f fence) {
	implies := func(old fence) bool { return old.Other.Epoch == f.Other.Epoch && old.Other.Offset >= f.Other.Offset }
	if len(s.Fences) < maxFences && !slices.ContainsFunc(s.Fences, implies) {
		s.Fences = append(s.Fences, f)
	}
}

// compactFences merges each epoch's fences before the log's start. The last one's position implies the others, and
// the first one's place tells a reader of that epoch from where on it has missed messages here.
func (s *state) compactFences() {
	var kept []fence
	merged := map[int64]int{} // an index in kept, by epoch
	for _, f := range s.Fences {
		if i, ok := merged[f.Other.Epoch]; ok && f.At <= s.TrimmedUpTo {
			kept[i].Other = f.Other
			continue
		}
		merged[f.Other.Epoch] = len(kept)
		kept = append(kept, f)
	}
	s.Fences = kept
}

// fencesUpTo returns the positions that a reader at offset must have passed in other Exchanges.
func (s *state) fencesUpTo(offset int64) (positions []record.EpochOffset) {
	furthest := map[int64]int64{}
	for _, f := range s.Fences {
		if f.At <= offset {
			furthest[f.Other.Epoch] = max(furthest[f.Other.Epoch], f.Other.Offset)
		}
	}
	for _, epoch := range slices.Sorted(maps.Keys(furthest)) {
		positions = append(positions, record.EpochOffset{Epoch: epoch, Offset: furthest[epoch]})
	}
	return positions
}

// checkpoint is the state as it is saved.
type checkpoint struct {
	State      state             `bson:"ledger"`
	Publishers []storedPublisher `bson:"senders"`
	Groups     []savedGroup
	Usage      []byte              `bson:",omitempty"`
	Delayed    *delays.Summary     `bson:",omitempty"`
	Names      []byte              `bson:",omitempty"`
	IDs        *ids.Summary        `bson:",omitempty"`
	Values     *lastvalues.Summary `bson:",omitempty"`
}

type savedGroup struct {
	ID     int64
	State  []byte        // an encoded jobs.Delta
	Kept   *jobs.Summary `bson:",omitempty"`
	Roster []int64       `bson:",omitempty"`
}

func (s *state) encode() []byte {
	saved := checkpoint{State: *s, Publishers: slices.Collect(maps.Values(s.publishers)), Usage: s.usage.encode(), Names: s.names.Encode()}
	if s.delayed != (delays.Summary{}) {
		saved.Delayed = &s.delayed
	}
	if !s.ids.IsEmpty() {
		saved.IDs = &s.ids
	}
	if s.values != (lastvalues.Summary{}) {
		saved.Values = &s.values
	}
	for id, group := range s.groups {
		g := savedGroup{ID: id, State: group.Snapshot().Append(nil), Roster: group.Roster}
		if group.Kept.Jobs > 0 {
			g.Kept = &group.Kept
		}
		saved.Groups = append(saved.Groups, g)
	}
	return bsonproto.Marshal(saved)
}

// decodeState reads a checkpoint. Empty data is the state of an empty log.
func decodeState(data []byte) (state, error) {
	saved := checkpoint{State: newState()}
	if len(data) > 0 {
		if err := level.Decode(data, &saved); err != nil {
			return state{}, err
		}
	}
	for _, g := range saved.Groups {
		if err := saved.State.applyProgress(record.Progress{Group: g.ID, Delta: g.State}); err != nil {
			return state{}, err
		}
		saved.State.groups[g.ID].Roster = g.Roster
		if g.Kept != nil {
			saved.State.groups[g.ID].Kept = *g.Kept
		}
	}
	for _, p := range saved.Publishers {
		saved.State.publishers[uint64(p.ID)] = p
	}
	if saved.Delayed != nil {
		saved.State.delayed = *saved.Delayed
	}
	if saved.IDs != nil {
		saved.State.ids = *saved.IDs
	}
	if saved.Values != nil {
		saved.State.values = *saved.Values
	}
	var err error
	saved.State.usage, err = decodeUsage(saved.Usage)
	err = errors.Join(err, saved.State.names.Decode(saved.Names))
	return saved.State, err
}
