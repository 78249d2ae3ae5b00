package msglog

import (
	"context"
	"errors"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/lastvalues"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// This file is how last values follow their keys to another Exchange. Each piece is a [record.Values], which the
// target stores as it is.

// valueCopier copies all values of a range once, and from then on those that have changed.
type valueCopier struct {
	valueKeeper
	keys bsonproto.KeyRange
	// changed has the keys whose values were set or removed since they were last sent. It is nil until the first copy,
	// and the index's lock guards it.
	changed map[keyspace.KeyID]struct{}
}

func (k valueKeeper) newCopier(keys bsonproto.KeyRange) tableCopier {
	return &valueCopier{valueKeeper: k, keys: keys}
}

// noteChange tells the copiers of a key whose value has changed. The caller holds the index's lock.
func (v *lastValues) noteChange(id keyspace.KeyID) {
	for _, c := range v.copiers {
		if c.keys.Contains(int64(id.Point)) {
			c.changed[id] = struct{}{}
		}
	}
}

func (v *lastValues) isCopied() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.copiers) > 0
}

func (c *valueCopier) close() {
	v := &c.l.values
	v.use(func(*lastvalues.Index) {
		v.copiers = slices.DeleteFunc(v.copiers, func(other *valueCopier) bool { return other == c })
	})
}

func (c *valueCopier) copy(ctx context.Context, send func([]byte) error) error {
	if err := c.catchUp(ctx); err != nil {
		return err
	}
	// A value that has left the log before it was read is among the changed ones by then.
	missedSome := false
	sendAll := func(messages []lastvalues.Message) (err error) {
		missedSome = missedSome || slices.ContainsFunc(messages, isMissing)
		for _, run := range runsOf(messages) {
			if err == nil {
				err = send(record.Encode(valuesRecord(lastvalues.Update{}, run...)))
			}
		}
		return err
	}
	if before, isFirst := c.begin(); isFirst {
		if err := c.inLogOrder(ctx, c.keys, before, func(messages []lastvalues.Message, _ int64) error { return sendAll(messages) }); err != nil {
			return err
		}
	}
	for again := true; again; again = missedSome {
		missedSome = false
		values, removed := c.takeChanged()
		for ids := range slices.Chunk(removed, valueRecordBytes/keyspace.KeyIDSize) {
			if err := send(record.Encode(valuesRecord(lastvalues.Update{Forgotten: ids}))); err != nil {
				return err
			}
		}
		if err := c.inParts(ctx, values, sendAll); err != nil {
			return err
		}
	}
	return nil
}

// begin has changes noted from now on, unless they are already. All values so far lie before the entry that it returns.
func (c *valueCopier) begin() (before int64, isFirst bool) {
	v := &c.l.values
	v.use(func(x *lastvalues.Index) {
		before, isFirst = x.Applied()+1, c.changed == nil
		if isFirst {
			c.changed, v.copiers = map[keyspace.KeyID]struct{}{}, append(v.copiers, c)
		}
	})
	return before, isFirst
}

// takeChanged returns the values of the keys that have changed, as they lie in the log, and the keys that have none.
func (c *valueCopier) takeChanged() (values []lastvalues.Value, removed []keyspace.KeyID) {
	c.l.values.use(func(x *lastvalues.Index) {
		for id := range c.changed {
			if v, found := x.Get(id); found {
				values = append(values, v)
			} else {
				removed = append(removed, id)
			}
		}
		c.changed = map[keyspace.KeyID]struct{}{}
	})
	slices.SortFunc(values, lastvalues.CompareLocations)
	return values, removed
}

func (k valueKeeper) receive(ctx context.Context, piece []byte) error {
	decoded, err := record.Decode(piece)
	r, _ := decoded.(record.Values) // Any other record has no update, which fails below.
	_, parseErr := lastvalues.ParseUpdate(r.Update)
	if err := errors.Join(err, parseErr); err != nil {
		return err
	}
	return k.write(ctx, r)
}

func (k valueKeeper) keepOnly(ctx context.Context, keys bsonproto.KeyRange) error {
	if err := k.catchUp(ctx); err != nil {
		return err
	}
	var others int64
	k.l.values.use(func(x *lastvalues.Index) {
		all, _ := x.Total()
		others = all - x.CountIn(keys)
	})
	if others == 0 {
		return nil
	}
	return k.write(ctx, valuesRecord(lastvalues.Update{KeepOnly: &keys}))
}
