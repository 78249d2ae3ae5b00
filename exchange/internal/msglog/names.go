package msglog

import (
	"context"
	"errors"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/names"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// ErrNameUnavailable means that a request was not carried out, and that the client should look at the queue again.
var ErrNameUnavailable = errors.New("the Exchange has ended, or does not know the named subscriber")

// namedSubscribers has a leadership's lease for each name in the settings, by ID.
type namedSubscribers map[int64]*names.Lease

// reconcileNames makes the leader follow new settings, or begin. The caller holds the lock.
func (s *Store) reconcileNames(l *leadership) {
	leases := namedSubscribers{}
	for _, name := range s.settings.Subscribers {
		leases[name.ID] = l.names[name.ID]
		if leases[name.ID] == nil {
			leases[name.ID] = names.NewLease(s.state.names.Entry(name.ID), s.uptime())
		}
	}
	l.names = leases
}

// dueNames returns a record that forgets the removed names, if there are any. The caller holds the lock.
func (s *Store) dueNames(l *leadership) []record.Record {
	var update []byte
	for _, id := range s.state.names.IDs() {
		// A name's ID is the revision that created it, so older settings cannot know the name.
		if id <= s.settings.Revision && l.names[id] == nil {
			update = names.Entry{Position: bsonproto.NamedSubscriber{ID: id}}.Append(update)
		}
	}
	if update == nil {
		return nil
	}
	return []record.Record{record.Name{Update: update}}
}

// HandleName carries out a request, and returns once the name's entry is stored. changed says that the
// name has gained or lost its holder.
func (s *Store) HandleName(ctx context.Context, r wire.NameRequest) (_ wire.NameReply, changed bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.leadership
	if l == nil {
		return wire.NameReply{}, false, ErrNotLeader
	}
	lease := l.names[r.ID]
	if lease == nil || l.closeProposed || s.state.Closed || !s.mayStore(record.Name{}) {
		return wire.NameReply{}, false, ErrNameUnavailable
	}
	before := lease.Entry
	held := lease.Handle(r, s.uptime())
	entry := lease.Entry
	if entry.Serial != before.Serial {
		if err := s.propose(l, record.Name{Update: entry.Append(nil)}); err != nil {
			lease.Entry = before
			return wire.NameReply{}, false, err
		}
	}
	stored := func() bool { return s.state.names.Entry(r.ID).Serial >= entry.Serial }
	err := s.changed.Until(ctx, &s.mu, func() bool { return s.leadership != l || l.names[r.ID] == nil || stored() })
	if err != nil || s.leadership != l || !stored() {
		return wire.NameReply{}, false, ErrNotLeader
	}
	return wire.NameReply{Held: held, Position: entry.Position}, entry.Holder != before.Holder, nil
}

// ListNames returns what the leader knows of all names.
func (s *Store) ListNames() (wire.NameList, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leadership == nil {
		return wire.NameList{}, ErrNotLeader
	}
	return s.listNames(s.leadership), nil
}

func (s *Store) listNames(l *leadership) wire.NameList {
	list := wire.NameList{Trimmed: s.state.start(), End: s.state.Offset, Values: s.valuesAtHome(l)}
	for _, name := range s.settings.Subscribers {
		status := wire.NameStatus{Position: name.Newest(s.state.names.Entry(name.ID).Position)}
		status.Attached, status.Standbys = l.names[name.ID].Status(s.uptime())
		list.Names = append(list.Names, status)
	}
	return list
}

// namedStats returns the leader's figures. The caller holds the lock.
func (s *Store) namedStats(l *leadership) (all []bsonproto.NamedSubscriberStats) {
	list := s.listNames(l)
	for _, name := range list.Names {
		lag, missed := list.Unread(name.Position, s.settings.Epoch)
		all = append(all, bsonproto.NamedSubscriberStats{
			Name: name.Position.Name, Lag: lag, Missed: missed, Attached: name.Attached, Standbys: name.Standbys,
		})
	}
	return all
}

// storedPositions returns the positions that would be lost with the log. The caller holds the lock.
func (s *Store) storedPositions() (all []bsonproto.NamedSubscriber) {
	for _, id := range s.state.names.IDs() {
		all = append(all, s.state.names.Entry(id).Position)
	}
	return all
}
