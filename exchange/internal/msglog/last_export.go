package msglog

import (
	"cmp"
	"context"
	"errors"

	"github.com/roq-go/roq/exchange/internal/lastvalues"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// An export leaves out the log's own records of last values, and the deleted messages among which the values lie. It
// ends with entries of its own, which hold just the values. So the file has nothing that was forgotten or purged only
// because it lay beside a value.

// exportedValues has the values of each of those entries that is yet to be sent, as they lie in the log.
type exportedValues [][]lastvalues.Value

// from returns the oldest entry of the log that the export needs for its values, or 0.
func (v exportedValues) from() int64 {
	if len(v) == 0 {
		return 0
	}
	return v[0][0].Location().Entry
}

// addValues finds the values of a state, and makes that the state after the export's own entries.
func (x *Export) addValues(ctx context.Context, state *state) error {
	s := x.store
	x.lastStored = state.Index
	s.mu.Lock()
	keyed := s.settings.Queue.Keyed
	s.mu.Unlock()
	summary := state.values
	if summary.From == 0 || keyed == nil {
		return nil
	}
	index, err := s.loadValues(ctx, summary, keyed.Parts, state.Index)
	if err != nil {
		return err
	}
	summary.Count, summary.Bytes = index.Total()
	summary.From, summary.ScanFrom = state.Index+1, state.Index+1
	var exported exportedValues
	for values := index.Oldest(keyspace.All(), lastvalues.Location{}, summary.From, int(summary.Count)+1); len(values) > 0; {
		n := lastvalues.Run(values, valueRecordBytes)
		exported, values = append(exported, values[:n]), values[n:]
	}
	state.values, state.Index = summary, state.Index+int64(len(exported))
	s.mu.Lock()
	defer s.mu.Unlock()
	x.values = exported
	return nil
}

// sendValues sends the next of the export's own entries.
func (x *Export) sendValues(ctx context.Context, send func(export.Block) error) error {
	var messages []lastvalues.Message
	if err := x.read(ctx, func() (err error) {
		messages, err = x.store.readValues(x.values[0], 0)
		return err
	}); err != nil {
		return err
	}
	x.store.mu.Lock()
	x.values = x.values[1:]
	x.store.mu.Unlock()
	// An import gives it the time of the entry before.
	entry := export.Entry{Type: export.Record, Data: record.Encode(valuesRecord(lastvalues.Update{}, messages...))}
	return send(export.Block{Kind: export.KindEntries, Body: entry.Append(nil)})
}

func (b bounds) checkSummary(s lastvalues.Summary) error {
	if s != (lastvalues.Summary{}) && (!inOrder(b.Base+1, s.From, s.ScanFrom, b.Last+1) || !inOrder(0, s.Count, s.Bytes, maxTotal)) {
		return errors.New("its last values lie outside the log")
	}
	return nil
}

// checkValues takes only the records that an export writes.
func (b bounds) checkValues(r record.Values) error {
	u, err := lastvalues.ParseUpdate(r.Update)
	if err := cmp.Or(err, b.checkBatch(r.Batch)); err != nil {
		return err
	}
	if int64(len(u.Origins)) != r.Batch.Count || string(r.Update) != string(lastvalues.Update{Origins: u.Origins}.Encode()) {
		return errors.New("it describes other last values than it has")
	}
	for _, origin := range u.Origins {
		if min(origin.Exchange, origin.Epoch, origin.Offset) < 1 || !inOrder(0, origin.StoredMicros, maxTotal<<7) {
			return errors.New("the place of a last value is out of range")
		}
	}
	return nil
}
