package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// ErrNoMessage means that a durable queue has no message at that place. The error says why.
var ErrNoMessage = errors.New("there is no such message")

// StoredRange names the messages of one Exchange whose offsets are above After, and at most Last.
type StoredRange struct {
	Queue       string
	Exchange    int
	After, Last int64
}

// StoredSpan says which offsets an Exchange has. First is the lowest above a range's After that was not
// deleted, and Last that of the newest message. If there is none, First is above Last.
type StoredSpan struct {
	First, Last int64
	// Lost says that later messages of the range are gone too: lost in a salvage, or deleted during the read.
	Lost bool
}

// ReadStored calls each with the messages of a range that are stored now, oldest first, until each fails.
// It leaves out those that are deleted or have expired. With an empty range, it only returns the span.
func (c *Client) ReadStored(ctx context.Context, r StoredRange, each func(Message) error) (span StoredSpan, _ error) {
	t, err := c.newTracker(ctx, r.Queue, wire.MonitorSubscriber)
	if err != nil {
		return span, err
	}
	queue := t.view().queue
	i := slices.IndexFunc(queue.Exchanges, func(x Exchange) bool { return x.ID == r.Exchange })
	switch {
	case queue.Storage == nil:
		return span, queueError(r.Queue, fmt.Errorf("%w, and stores no messages: use a durable queue", ErrTransient))
	case i < 0:
		return span, queueError(r.Queue, fmt.Errorf("%w: %w", ErrNoMessage, bsonproto.Failf(ReasonInvalid, "the queue has no Exchange %d", r.Exchange)))
	}
	// A leader refuses an offset beyond its end, so that is asked for first.
	err = t.askLeader(ctx, queue.Exchanges[i], wire.Hello{Service: wire.Subscribe}, func(frames *leaderFrames) error {
		span.Last = frames.conn.welcome.Offset
		return nil
	})
	if err != nil {
		return span, err
	}
	hello := wire.Hello{Service: wire.Subscribe, From: wire.FromOffset, Offset: min(max(r.After, 0), span.Last)}
	last := min(r.Last, span.Last)
	if last > hello.Offset {
		hello.Prefixes = [][]byte{{}}
	}
	err = t.askLeader(ctx, queue.Exchanges[i], hello, func(frames *leaderFrames) error {
		span.First = frames.conn.welcome.Offset + 1
		return span.read(frames, r.Exchange, last, each)
	})
	return span, err
}

// read passes on what a leader sends a subscriber, up to the offset last.
func (span *StoredSpan) read(frames *leaderFrames, exchange int, last int64, each func(Message) error) error {
	for offset := frames.conn.welcome.Offset; offset < last; {
		frame, err := frames.read()
		if err != nil {
			return fmt.Errorf("%w: %w", bsonproto.Failf(ReasonUnavailable, "the read did not finish at Exchange %d, so ask again", exchange), err)
		}
		var stored wire.StoredFrame
		switch frame.Kind {
		case wire.Stored, wire.Messages:
			stored = storedOf(frame)
		case wire.Mark:
			mark := frame.Mark()
			stored.Offset, span.Lost = mark.Offset, span.Lost || mark.Missed > 0 && mark.Offset-mark.Missed < last
		case wire.History, wire.Fence:
			continue
		case wire.End:
			return nil
		default:
			return frame.Kind.Unexpected()
		}
		if err := eachMessage(stored, exchange, last, each); err != nil {
			return err
		}
		offset = stored.Offset
	}
	return nil
}

func eachMessage(frame wire.StoredFrame, exchange int, last int64, each func(Message) error) error {
	var decoder message.Reader
	decoder.Reset(message.Batch{Bytes: zmtp.Retain(frame.Batch.Bytes), Count: frame.Batch.Count})
	for offset := frame.Offset - frame.Batch.Count + 1; offset <= min(frame.Offset, last); offset++ {
		if !decoder.Next() {
			return malformedError(&decoder)
		}
		m := Message{Exchange: exchange, Offset: offset, Time: timeOfMicros(frame.StoredMicros)}
		m.set(&decoder, timeOfMicros(frame.SentMicros))
		if err := each(m); err != nil {
			return err
		}
	}
	return nil
}

// StoredMessage returns the message at a place in a durable queue. It fails with [ErrNoMessage] if that is
// deleted, has expired, or is not stored yet.
func (c *Client) StoredMessage(ctx context.Context, queue string, exchange int, offset int64) (found Message, _ error) {
	if offset < 1 {
		return found, queueError(queue, fmt.Errorf("%w: offsets begin at 1", ErrNoMessage))
	}
	span, err := c.ReadStored(ctx, StoredRange{Queue: queue, Exchange: exchange, After: offset - 1, Last: offset}, func(m Message) error {
		found = m
		return nil
	})
	why := "has expired"
	switch {
	case err != nil || found.Offset == offset:
		return found, err
	case offset > span.Last:
		why = fmt.Sprintf("is not stored yet; the Exchange has taken %d messages", span.Last)
	case offset < span.First:
		why = fmt.Sprintf("was deleted by retention or a purge, as were all up to %d:%d", exchange, span.First-1)
	case span.Lost:
		why = "was lost in a salvage, or deleted just now"
	}
	return found, queueError(queue, fmt.Errorf("%w: %d:%d %s", ErrNoMessage, exchange, offset, why))
}
