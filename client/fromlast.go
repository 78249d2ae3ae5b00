package client

import (
	"context"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file is the first phase of a subscriber that begins at [FromLast]. Its position is then a consistent cut, at
// which its streams will begin, and the ID of the next key. It goes through the key space in order, at whichever
// Exchange is the home by then. It leaves out the values that were stored after the cut, since the streams bring
// those, and might bring older messages of their keys first.

// FromLast begins with the last value of each key, in a queue with [Keyed.KeepLast], and goes on with the messages that
// follow those. The values come in no particular order. A key that is published meanwhile may come only afterwards, and
// never has an older message after a newer one. So with UntilEnd, the end is where the queue is after the values.
const FromLast lastValues = true

type lastValues bool

func (lastValues) origin() origin { return origin{last: true} }

// valuePlace is what a delivery knows of one of its messages, if those are last values.
type valuePlace struct {
	origin wire.Origin
	id     keyspace.KeyID
}

// valueReader delivers the last values for a merger.
type valueReader struct {
	*merger
	parts int
	// next is the lowest ID that has not been passed.
	next keyspace.KeyID
}

// readLastValues delivers the values from the merger's start on, and then moves its end beyond those that it has left
// out. It must precede the streams.
func (m *merger) readLastValues(ctx context.Context) error {
	r := valueReader{merger: m, parts: m.tracker.view().queue.Keyed.Parts, next: m.start.nextValue}
	request := homeRequest{
		hello: m.hello,
		key:   func() ([]byte, int64) { return r.next.Append(nil), int64(r.next.Point) },
		use:   func(frame wire.Frame) error { return r.receive(ctx, frame) },
	}
	request.hello.Action = wire.List
	for {
		home, err := m.tracker.askHome(ctx, request)
		if err != nil {
			return err
		}
		if home.Keys.To >= bsonproto.KeyPoints {
			break
		}
		r.skipTo(ctx, keyspace.KeyID{Point: uint32(home.Keys.To)})
	}
	m.deliver(ctx, delivery{endsValues: true})
	if m.until.queue == "" {
		return nil
	}
	m.tracker.refresh(ctx)
	var err error
	m.until, _, err = m.tracker.locate(ctx, origin{})
	return err
}

func (r *valueReader) skipTo(ctx context.Context, next keyspace.KeyID) {
	r.next = next
	r.deliver(ctx, delivery{nextValue: &next})
}

func (r *valueReader) receive(ctx context.Context, frame wire.Frame) error {
	if next, ok := keyspace.ParseKeyID(frame.Body); ok && frame.Kind == wire.Key {
		r.skipTo(ctx, next)
		return nil
	}
	values, err := frame.LastValues()
	if err != nil {
		return err
	}
	d := delivery{values: make([]valuePlace, 0, len(values.Origins))}
	d.messages.Bytes = slices.Grow(d.messages.Bytes, len(values.Batch.Bytes))
	var decoder message.Reader
	decoder.Reset(values.Batch)
	for _, origin := range values.Origins {
		if !decoder.Next() {
			return malformedError(&decoder)
		}
		id := keyspace.IDOf(decoder.Key(), r.parts)
		r.next = id.Next()
		if cut := r.start.offset(origin.Epoch); cut == offsetFinished || origin.Offset <= cut {
			d.messages.Bytes, d.values = append(d.messages.Bytes, decoder.Encoded()...), append(d.values, valuePlace{origin, id})
		}
	}
	d.messages.Count, d.nextValue = int64(len(d.values)), new(r.next)
	r.deliver(ctx, d)
	return nil
}

// advanceValues moves p past the last values of d that the program has been given.
func (p *Position) advanceValues(d *delivery) {
	switch given := int64(len(d.values)) - d.messages.Count; {
	case d.endsValues:
		p.inValues, p.nextValue = false, keyspace.KeyID{}
	case d.nextValue != nil && d.messages.Count == 0:
		p.nextValue = *d.nextValue
	case given > 0:
		p.nextValue = d.values[given-1].id.Next()
	}
}
