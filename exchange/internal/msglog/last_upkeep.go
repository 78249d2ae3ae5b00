package msglog

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/lastvalues"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file keeps last values ahead of retention, and bounds what a new leader must read to find them.

const (
	// A new leader reads at most about maxScanBytes, and scanBytesPerValue for each value, to build the index.
	scanBytesPerValue = 256
	// valuesPerPass is how many values one pass over the index chooses.
	valuesPerPass = 32 << 10
	// valueReadBytes bounds the values that are read together, and valueRecordBytes those in a record, unless it is one.
	valueReadBytes, valueRecordBytes = 1 << 20, 64 << 10
	// valuesPerDescription keeps a description to about the size of such a record.
	valuesPerDescription = 2048
)

// errCopied ends a carry when a move begins, since each value that is carried would be copied again.
var errCopied = errors.New("values are being copied")

// keepUp returns only with an error.
func (k valueKeeper) keepUp(ctx context.Context) error {
	v := &k.l.values
	k.mu.Lock()
	err := v.changed.Until(ctx, &k.mu, func() bool { return v.indexed > 0 })
	k.mu.Unlock()
	for err == nil {
		err = cmp.Or(k.upkeep(ctx), clock.Sleep(ctx, wire.MaxSilence))
	}
	return err
}

// upkeep does what is due, and leaves a summary that says so.
func (k valueKeeper) upkeep(ctx context.Context) (err error) {
	k.mu.Lock()
	was, now := k.state.values, k.ageNow()
	k.mu.Unlock()
	var summary lastvalues.Summary
	k.l.values.use(func(x *lastvalues.Index) {
		x.Expire(now.UnixMicro())
		summary.Count, summary.Bytes = x.Total()
	})
	k.recount(func() {})
	summary.From, summary.ScanFrom = max(was.From, 1), max(was.ScanFrom, 1)

	carryBefore, describes := k.dueUpkeep(summary)
	if k.l.values.isCopied() {
		carryBefore = 0
	}
	if carryBefore != 0 {
		err = k.carry(ctx, carryBefore)
	}
	if err == nil && (describes || carryBefore > summary.ScanFrom) {
		summary.ScanFrom, err = k.describe(ctx)
	}
	if err != nil {
		return err
	}
	if carryBefore != 0 || describes {
		summary.From = summary.ScanFrom
		k.l.values.use(func(x *lastvalues.Index) {
			for _, oldest := range x.Oldest(keyspace.All(), lastvalues.Location{}, summary.From, 1) {
				summary.From = oldest.Location().Entry
			}
		})
	}
	if summary == was {
		return nil
	}
	return k.commit(ctx, valuesRecord(lastvalues.Update{Summary: summary}))
}

// dueUpkeep returns the index before which no value may stay, or 0, and whether the index must be described again.
func (k valueKeeper) dueUpkeep(summary lastvalues.Summary) (carryBefore int64, describes bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	usage := k.state.usage
	if len(usage) == 0 || summary.Bytes > maxKeptOnFullDisk && k.diskFault() != nil {
		return 0, false
	}
	// What else is carried counts as no gain, or the carriers could make each other write for ever.
	kept, _ := k.state.kept()
	carried := summary.Bytes + kept + k.state.delayed.Bytes + k.state.ids.Bytes()
	scanned := usage.end().total() - usage.afterEntry(summary.ScanFrom).total()
	return k.carryBefore(summary.From, carried), scanned >= maxScanBytes+summary.Count*scanBytesPerValue
}

// carry writes the values that lie before an entry again at the log's end.
func (k valueKeeper) carry(ctx context.Context, before int64) error {
	if err := k.catchUp(ctx); err != nil {
		return err
	}
	err := k.inLogOrder(ctx, keyspace.All(), before, func(messages []lastvalues.Message, asOf int64) error {
		if k.l.values.isCopied() {
			return errCopied
		}
		for _, run := range runsOf(messages) {
			if err := k.write(ctx, valuesRecord(lastvalues.Update{CarriedAsOf: asOf}, run...)); err != nil {
				return err
			}
		}
		return k.flush(ctx) // A publisher's batch should not wait behind more than this.
	})
	if err != nil && !errors.Is(err, errCopied) {
		return err
	}
	return k.catchUp(ctx)
}

// inLogOrder calls use with one part after another of a range's values that lie before an entry. Each was its key's
// value after the entry asOf.
func (k valueKeeper) inLogOrder(ctx context.Context, keys bsonproto.KeyRange, before int64, use func(_ []lastvalues.Message, asOf int64) error) error {
	for after := (lastvalues.Location{}); ; {
		var values []lastvalues.Value
		var asOf int64
		k.l.values.use(func(x *lastvalues.Index) { values, asOf = x.Oldest(keys, after, before, valuesPerPass), x.Applied() })
		if len(values) == 0 {
			return nil
		}
		after = values[len(values)-1].Location()
		if err := k.inParts(ctx, values, func(messages []lastvalues.Message) error { return use(messages, asOf) }); err != nil {
			return err
		}
	}
}

// inParts calls use with the messages of one part of some values after another.
func (k valueKeeper) inParts(ctx context.Context, values []lastvalues.Value, use func([]lastvalues.Message) error) error {
	for len(values) > 0 {
		n := lastvalues.Run(values, valueReadBytes)
		messages, err := k.read(ctx, values[:n])
		if err == nil {
			err = use(messages)
		}
		if err != nil {
			return err
		}
		values = values[n:]
	}
	return nil
}

// runsOf splits messages into those of one record each.
func runsOf(messages []lastvalues.Message) (runs [][]lastvalues.Message) {
	first, bytes := 0, 0
	for i, m := range messages {
		size := len(m.Encoded) + wire.OriginSize
		if i > first && bytes+size > valueRecordBytes {
			runs, first, bytes = append(runs, messages[first:i]), i, 0
		}
		bytes += size
	}
	return append(runs, messages[first:])
}

// describe writes the whole index into the log, and returns the entry from which a new leader must then read.
func (k valueKeeper) describe(ctx context.Context) (scanFrom int64, err error) {
	const recordsPerBarrier = valueReadBytes / valueRecordBytes
	k.mu.Lock()
	scanFrom = k.state.Index + 1
	err = k.awaitIndex(ctx)
	k.mu.Unlock()
	var from keyspace.KeyID
	for records, more := 1, true; more && err == nil; records++ {
		var page []lastvalues.Value
		k.l.values.use(func(x *lastvalues.Index) {
			page, more = x.Page(from, bsonproto.KeyPoints, valuesPerDescription, math.MaxInt64)
		})
		if len(page) == 0 {
			break
		}
		from = page[len(page)-1].ID().Next()
		err = k.write(ctx, valuesRecord(lastvalues.Update{Described: page}))
		if err == nil && records%recordsPerBarrier == 0 {
			err = k.flush(ctx)
		}
	}
	return scanFrom, err
}
