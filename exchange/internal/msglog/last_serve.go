package msglog

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/lastvalues"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file answers clients about last values. Each context must end with the leadership. Each call returns the
// Exchange's home, and has done nothing if that lacks the key.

// ErrNoLastValues refuses a request to a queue that keeps none.
var ErrNoLastValues = errors.New("the queue keeps no last values")

// KeepsLast reports whether the queue keeps last values.
func (s *Store) KeepsLast() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settings.keepsLast()
}

// valueKeeper returns the present leadership's values, and the number of parts in an ordering key.
func (s *Store) valueKeeper() (_ valueKeeper, parts int, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.settings.keepsLast():
		return valueKeeper{}, 0, ErrNoLastValues
	case s.leadership == nil:
		return valueKeeper{}, 0, ErrNotLeader
	}
	return valueKeeper{s, s.leadership}, s.settings.Queue.Keyed.Parts, nil
}

// LastValue calls send with a key's value, if it has one. That reflects all that was confirmed before the call.
func (s *Store) LastValue(ctx context.Context, key []byte, send func(wire.LastValuesFrame) error) (keyspace.Home, error) {
	k, parts, err := s.valueKeeper()
	if err != nil {
		return keyspace.Home{}, err
	}
	id := keyspace.IDOf(key, parts)
	return k.serve(ctx, id, func(x *lastvalues.Index, _ keyspace.Home) []lastvalues.Value {
		if v, found := x.Get(id); found {
			return []lastvalues.Value{v}
		}
		return nil
	}, func(other []byte) bool { return string(other) == string(key) }, send)
}

// LastValues calls send with the next values from an ID on whose keys match, in order. It goes through values of about
// so many bytes, and returns the ID to go on from, or nil at the end of the home. Send must not block.
func (s *Store) LastValues(ctx context.Context, from keyspace.KeyID, bytes int64, matches func(key []byte) bool, send func(wire.LastValuesFrame) error) (
	next *keyspace.KeyID, _ keyspace.Home, _ error,
) {
	const maxValues = 64 << 10
	k, _, err := s.valueKeeper()
	if err != nil {
		return nil, keyspace.Home{}, err
	}
	var page []lastvalues.Value
	var more bool
	home, err := k.serve(ctx, from, func(x *lastvalues.Index, home keyspace.Home) []lastvalues.Value {
		page, more = x.Page(from, home.Keys.To, maxValues, bytes)
		return page
	}, matches, send)
	if more && home.Keys.Contains(int64(from.Point)) {
		next = new(page[len(page)-1].ID().Next())
	}
	return next, home, err
}

// serve sends the values that choose picks, from an index that has all that any leader of any Exchange has confirmed
// for the keys of the home. It leaves out those that have expired or do not match.
func (k valueKeeper) serve(ctx context.Context, first keyspace.KeyID, choose func(*lastvalues.Index, keyspace.Home) []lastvalues.Value,
	matches func(key []byte) bool, send func(wire.LastValuesFrame) error,
) (keyspace.Home, error) {
	lease := k.config.Memory.Pool(memory.Outgoing).Lease()
	defer lease.Release()
	for {
		err := k.replica.ConfirmLeadership(ctx, k.l.id)
		home := k.Home()
		if err != nil || !home.Keys.Contains(int64(first.Point)) {
			return home, err
		}
		if err := k.catchUp(ctx); err != nil {
			return home, err
		}
		var values []lastvalues.Value
		k.l.values.use(func(x *lastvalues.Index) { values = choose(x, home) })
		if k.Home() != home { // The index may have dropped the keys that have left.
			continue
		}
		if err := lease.Wait(ctx, sizeOf(values)); err != nil {
			return home, err
		}
		messages, err := k.read(ctx, values)
		if err != nil {
			return home, err
		}
		if !slices.ContainsFunc(messages, isMissing) {
			return home, k.sendLive(messages, matches, send)
		}
	}
}

func (k valueKeeper) sendLive(messages []lastvalues.Message, matches func(key []byte) bool, send func(wire.LastValuesFrame) error) error {
	var r message.Reader
	k.mu.Lock()
	clocks, epoch := k.readClocks(), k.settings.Epoch
	clocks.arrivals = slices.Clone(clocks.arrivals)
	k.mu.Unlock()
	messages = slices.DeleteFunc(messages, func(m lastvalues.Message) bool {
		r.Reset(message.Batch{Bytes: m.Encoded})
		if !r.Next() || !matches(r.Key()) {
			return true
		}
		a, age := r.Attributes(), clocks.now.Sub(time.UnixMicro(m.Origin.StoredMicros))
		if a.TTL != 0 && m.Origin.Epoch == epoch {
			age = clocks.age(jobs.Stamp{Offset: m.Origin.Offset, Time: m.Origin.StoredMicros})
		}
		return a.HasExpired(age)
	})
	if len(messages) == 0 {
		return nil
	}
	for _, run := range runsOf(messages) {
		var frame wire.LastValuesFrame
		for _, m := range run {
			frame.Origins, frame.Batch.Bytes = append(frame.Origins, m.Origin), append(frame.Batch.Bytes, m.Encoded...)
		}
		if err := send(frame); err != nil {
			return err
		}
	}
	return nil
}

// Forget removes a key's value, and returns once that is replicated. Like a batch, it is held to the last home that
// was proposed.
func (s *Store) Forget(ctx context.Context, key []byte) (home keyspace.Home, _ error) {
	k, parts, err := s.valueKeeper()
	if err != nil {
		return home, err
	}
	id := keyspace.IDOf(key, parts)
	forget := valuesRecord(lastvalues.Update{Forgotten: []keyspace.KeyID{id}})
	proposed, err := k.proposeBatch(ctx, k.l, valuesProposal(forget), func() (bool, error) {
		home = k.l.home
		return home.Keys.Contains(int64(id.Point)), nil
	})
	if !proposed {
		return home, err
	}
	return home, k.flush(ctx)
}

// PurgeableValues counts the values of the Exchange's own keys that were first stored before a Unix time.
func (s *Store) PurgeableValues(ctx context.Context, beforeMicros int64) (count int64, _ error) {
	k, _, err := s.valueKeeper()
	if err == nil {
		err = k.catchUp(ctx)
	}
	if err != nil {
		return 0, err
	}
	home := s.Home()
	k.l.values.use(func(x *lastvalues.Index) { count = x.CountBefore(home.Keys, beforeMicros) })
	return count, nil
}

// PurgeValues deletes the values that were first stored before a Unix time. Once that is replicated, it returns the
// offset at which it has taken effect.
func (s *Store) PurgeValues(ctx context.Context, beforeMicros int64) (offset int64, _ error) {
	k, _, err := s.valueKeeper()
	if err == nil {
		err = k.commit(ctx, valuesRecord(lastvalues.Update{PurgeBefore: beforeMicros}))
	}
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return k.l.values.purgedAt, nil
}
