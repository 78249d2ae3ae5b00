package msglog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/roq-go/roq/exchange/internal/lastvalues"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// read returns a copy of each value's message, once there is memory. It waits for the repair of damage. The index no
// longer has a value whose message is missing: it was replaced or carried meanwhile, or a salvage has lost it.
func (k valueKeeper) read(ctx context.Context, values []lastvalues.Value) (messages []lastvalues.Message, err error) {
	for err = commitlog.ErrTrimmed; errors.Is(err, commitlog.ErrTrimmed); { // The next pass leaves a trimmed entry out.
		err = k.withRead(ctx, sizeOf(values), func() (err error) {
			messages, err = k.readValues(values, int64(k.log.Base().Index))
			return err
		})
	}
	if err != nil {
		return nil, k.failOnDamage(err)
	}
	k.dropMissing(values, messages)
	return messages, nil
}

func isMissing(m lastvalues.Message) bool { return m.Encoded == nil }

func (k valueKeeper) dropMissing(values []lastvalues.Value, messages []lastvalues.Message) {
	for i, m := range messages {
		if isMissing(m) {
			k.l.values.use(func(x *lastvalues.Index) { x.Drop(values[i]) })
		}
	}
}

// readValues returns a copy of the message of each value that lies after the entry base. It reads each entry once.
func (s *Store) readValues(values []lastvalues.Value, base int64) ([]lastvalues.Message, error) {
	s.mu.Lock()
	own := wire.Origin{Exchange: int64(s.settings.ID), Epoch: s.settings.Epoch}
	s.mu.Unlock()
	var wanted []int // of values
	for i, v := range values {
		if v.Location().Entry > base {
			wanted = append(wanted, i)
		}
	}
	slices.SortFunc(wanted, func(a, b int) int { return lastvalues.CompareLocations(values[a], values[b]) })
	messages, room := make([]lastvalues.Message, len(values)), make([]byte, 0, sizeOf(values))
	err := s.readEntries(len(wanted), func(i int) int64 { return values[wanted[i]].Location().Entry }, func(e commitlog.Entry, from, to int) error {
		if e.Type == replica.TypeLost {
			return nil
		}
		batch, originAt, err := valuesIn(e, own)
		if err != nil {
			return err
		}
		var r message.Reader
		r.Reset(batch)
		for at := int64(0); from < to; at++ {
			if at == batch.Count || !r.Next() {
				return fmt.Errorf("entry %d lacks a last value that lies in it", e.Index)
			}
			if i := wanted[from]; values[i].Location().At == at {
				room = append(room[len(room):], r.Encoded()...)
				messages[i] = lastvalues.Message{Origin: originAt(at), Encoded: room}
				from++
			}
		}
		return nil
	})
	return messages, err
}

// valuesIn returns an entry's messages, and a function that gives the origin of each. Own names this Exchange.
func valuesIn(e commitlog.Entry, own wire.Origin) (message.Batch, func(at int64) wire.Origin, error) {
	if m, ok := record.DecodeMessages(e.Data); ok {
		return m.Batch, func(at int64) wire.Origin {
			own.Offset, own.StoredMicros, own.SentMicros = e.Offset-e.Count+at+1, e.Time, m.SentMicros
			return own
		}, nil
	}
	decoded, err := record.Decode(e.Data)
	r, _ := decoded.(record.Values) // Any other record has no update, which fails below.
	update, parseErr := lastvalues.ParseUpdate(r.Update)
	r.Batch.Count = int64(len(update.Origins))
	return r.Batch, func(at int64) wire.Origin { return update.Origins[at] }, cmp.Or(err, parseErr)
}
