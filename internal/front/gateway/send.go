package gateway

import (
	"context"
	"strconv"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// receiptsSize is the size at which a RECEIPTS is written even if more are at hand.
const receiptsSize = 16 << 10

// send publishes the message of a SEND. Whatever is wrong with it, it gets its answer in turn.
func (l *library) send(ctx context.Context, args [][]byte, fault error) {
	var m client.Outgoing
	p := publication{err: fault}
	if fault == nil {
		m, p.err = parseSend(args)
	}
	if p.err != nil {
		p.err = l.discard(p.err)
	} else {
		p.receipt, p.err = l.publishWith(ctx, args[0], m)
	}
	l.answerInTurn(p)
}

// parseSend returns a message without its key.
func parseSend(args [][]byte) (client.Outgoing, error) {
	if len(args) == 2 {
		return client.Outgoing{Payload: args[1]}, nil
	}
	var options struct {
		Headers  client.Headers `json:"headers"`
		ID       string         `json:"id"`
		Delay    millis         `json:"delay_ms"`
		AtMicros int64          `json:"at_us"`
		TTL      millis         `json:"ttl_ms"`
	}
	if err := decodeMessage(args, &options); err != nil {
		return client.Outgoing{}, err
	}
	m := client.Outgoing{Payload: args[1], Headers: options.Headers, ID: options.ID, Delay: time.Duration(options.Delay), TTL: time.Duration(options.TTL)}
	if options.AtMicros != 0 {
		m.At = time.UnixMicro(options.AtMicros)
	}
	return m, malformed(m.Check())
}

// receipts answers many SENDs with one JSON array, which a library parses in one call.
type receipts struct {
	// array lacks its closing bracket.
	array []byte
}

func (r *receipts) add(p publication) (isFull bool) {
	separator := byte(',')
	if len(r.array) == 0 {
		separator = '['
	}
	r.array = append(r.array, separator)
	if p.err == nil {
		r.array = appendPlace(r.array, p.receipt.Place())
	} else {
		r.array = append(r.array, encode(untimedFailure(p.err))...)
	}
	return len(r.array) >= receiptsSize
}

func appendPlace(b []byte, place client.Place) []byte {
	b = strconv.AppendInt(append(b, '['), int64(place.Exchange), 10)
	b = strconv.AppendInt(append(b, ','), place.Offset, 10)
	b = strconv.AppendInt(append(b, ','), microsOf(place.Time), 10)
	if place.Duplicate {
		return append(b, ",1]"...)
	}
	return append(b, ",0]"...)
}

func (r *receipts) flush(ctx context.Context, c *zmtp.Conn) error {
	if len(r.array) == 0 {
		return nil
	}
	r.array = append(r.array, ']')
	err := replier{conn: c}.send(ctx, "RECEIPTS", r.array)
	r.array = r.array[:0]
	return err
}
