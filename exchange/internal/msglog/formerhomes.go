package msglog

import (
	"context"
	"errors"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file remembers where an Exchange's keys were before, for ordered groups. The readers' fences cannot serve them:
// those know no keys, and retention merges them while failed jobs still wait behind them.

// maxKeyFences bounds the checkpoint. Each takeover adds at most one for each other Exchange, until that has ended.
const maxKeyFences = 4096

// KeyFence puts the messages of some keys after the offset At behind those that a former home has of the same key.
type KeyFence struct {
	At     int64
	Former record.FormerHome
}

func (s *state) applyFormerHomes(r record.FormerHomes) {
	for _, h := range r {
		implies := func(old KeyFence) bool {
			return old.Former.Epoch == h.Epoch && old.Former.Offset >= h.Offset && old.Former.Keys.Covers(h.Keys)
		}
		if h.Keys.IsEmpty() {
			s.KeyFences = slices.DeleteFunc(s.KeyFences, func(f KeyFence) bool { return f.Former.Epoch == h.Epoch })
		} else if !slices.ContainsFunc(s.KeyFences, implies) {
			s.KeyFences = append(s.KeyFences, KeyFence{s.Offset, h})
		}
		if len(s.KeyFences) > maxKeyFences {
			s.KeyFences = mergeOldest(s.KeyFences)
		}
	}
}

// mergeOldest folds the oldest fence that has a later one on the same Exchange into that. It must not move a fence to an
// earlier offset, where a job might wait for one that waits for it.
func mergeOldest(fences []KeyFence) []KeyFence {
	for i, old := range fences {
		for j := i + 1; j < len(fences); j++ {
			if later := &fences[j].Former; later.Epoch == old.Former.Epoch {
				*later = joinHomes(*later, old.Former)
				return slices.Delete(fences, i, i+1)
			}
		}
	}
	return fences[1:]
}

func joinHomes(a, b record.FormerHome) record.FormerHome {
	return record.FormerHome{Epoch: a.Epoch, Offset: max(a.Offset, b.Offset), Keys: keyspace.Span(a.Keys, b.Keys)}
}

// formerHomesOf returns all homes that a range has had, for its next one. This Exchange, of the given epoch, is the first.
func (s *state) formerHomesOf(keys bsonproto.KeyRange, epoch int64) record.FormerHomes {
	homes := record.FormerHomes{{Epoch: epoch, Offset: s.Offset, Keys: keys}}
	for _, f := range s.KeyFences {
		h := f.Former
		h.Keys = bsonproto.KeyRange{From: max(h.Keys.From, keys.From), To: min(h.Keys.To, keys.To)}
		switch i := slices.IndexFunc(homes, func(other record.FormerHome) bool { return other.Epoch == h.Epoch }); {
		case h.Keys.IsEmpty():
		case i < 0:
			homes = append(homes, h)
		default:
			homes[i] = joinHomes(homes[i], h)
		}
	}
	return homes
}

// hasEnded reports whether the queue has had an Exchange and has it no more. The settings may be older than the log.
func (s *Settings) hasEnded(epoch int64) bool {
	return epoch <= s.Queue.LastEpoch && !slices.ContainsFunc(s.Queue.Exchanges, func(x bsonproto.Exchange) bool { return x.Epoch == epoch })
}

// keyFencesOf returns the fences that a group must obey. The caller holds the lock.
func (s *Store) keyFencesOf(group bsonproto.Group) []KeyFence {
	if !group.Ordered {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.state.KeyFences), func(f KeyFence) bool { return s.settings.hasEnded(f.Former.Epoch) })
}

// formerHomes is the [keyTable] of the key fences. A piece is an encoded record.
type formerHomes struct {
	*Store
	l *leadership
}

func (t formerHomes) newCopier(keys bsonproto.KeyRange) tableCopier {
	return &formerHomesCopier{store: t.Store, keys: keys}
}

func (t formerHomes) receive(_ context.Context, piece []byte) error {
	decoded, err := record.Decode(piece)
	homes, ok := decoded.(record.FormerHomes)
	if !ok {
		return errors.Join(errors.New("the source sent a malformed list of former homes"), err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	homes = slices.DeleteFunc(homes, func(h record.FormerHome) bool {
		return h.Epoch == t.settings.Epoch || h.Offset == 0 || t.settings.hasEnded(h.Epoch)
	})
	for _, f := range t.state.KeyFences {
		if ended := (record.FormerHome{Epoch: f.Former.Epoch}); t.settings.hasEnded(ended.Epoch) && !slices.Contains(homes, ended) {
			homes = append(homes, ended)
		}
	}
	return t.propose(t.l, homes)
}

// keepOnly drops nothing, since the jobs of keys that have moved on stay here, and may run again.
func (formerHomes) keepOnly(context.Context, bsonproto.KeyRange) error { return nil }

// formerHomesCopier sends its one piece after the handover, when the log has all of the range's messages.
type formerHomesCopier struct {
	store *Store
	keys  bsonproto.KeyRange
	sent  bool
}

func (c *formerHomesCopier) copy(_ context.Context, send func([]byte) error) error {
	s := c.store
	s.mu.Lock()
	isDue := !c.sent && !s.state.home().Keys.Covers(c.keys)
	homes := s.state.formerHomesOf(c.keys, s.settings.Epoch)
	s.mu.Unlock()
	if !isDue {
		return nil
	}
	c.sent = true
	return send(record.Encode(homes))
}

func (*formerHomesCopier) close() {}
