package exchange

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// keyTimeout is how long a client may take to say which key it means.
	keyTimeout = 10 * time.Second
	// A list is read in pages, each of which may go through the whole log. They begin small, for a client that wants
	// only a few values, and grow.
	firstPageBytes, maxPageBytes = 64 << 10, 8 << 20
)

// serveLast gets, lists or forgets last values.
func (d *durable) serveLast(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	s, err := newGoSubscriber(c, hello)
	switch {
	case err != nil:
		return refuseInvalid(c, err)
	case hello.Action != wire.Get && hello.Action != wire.List && hello.Action != wire.Forget:
		return refuseInvalid(c, fmt.Errorf("the action %.32q is unknown to this version of RoQ", hello.Action))
	case !d.store.KeepsLast():
		return refuseInvalid(c, msglog.ErrNoLastValues)
	}
	if err := wire.Accept(c, wire.Welcome{MaxPayload: d.maxPayload, Largest: d.store.LargestBatch()}); err != nil {
		return err
	}
	c.SetReadDeadline(time.Now().Add(keyTimeout))
	request, err := wire.ReadFrame(c, wire.Overhead)
	if err != nil {
		return err
	}
	if request.Kind != wire.Key {
		return request.Kind.Unexpected()
	}
	stopHeartbeat := startHeartbeat(c)
	var home keyspace.Home
	switch send := func(values wire.LastValuesFrame) error { return values.Frame().Write(c) }; hello.Action {
	case wire.Get:
		home, err = d.store.LastValue(ctx, request.Body, send)
	case wire.List:
		home, err = d.listValues(ctx, s, request.Body, send)
	default:
		home, err = d.store.Forget(ctx, request.Body)
	}
	stopHeartbeat()
	if err != nil {
		return err
	}
	defer c.Linger()
	return errors.Join(wire.HomeFrame(home).Frame().Write(c), c.AwaitPending(ctx, 0))
}

// listValues sends a subscriber's values from an encoded ID on, no faster than it takes them. It returns the home up
// to whose end it has sent them.
func (d *durable) listValues(ctx context.Context, s *subscriber, first []byte, send func(wire.LastValuesFrame) error) (keyspace.Home, error) {
	from, ok := keyspace.ParseKeyID(first)
	if !ok {
		return keyspace.Home{}, errors.New("a list of last values must begin at a key's ID")
	}
	var keys collector
	keys.subscribe(s)
	matches := func(key []byte) bool { return keys.filter.Matches(key) && s.takesSample() }
	budget := d.config.Server.Memory()
	for bytes := int64(firstPageBytes); ; bytes = min(4*bytes, maxPageBytes) {
		if budget.UnderPressure() {
			bytes = firstPageBytes
		}
		next, home, err := d.store.LastValues(ctx, from, bytes, matches, send)
		if err == nil && !home.Keys.Contains(int64(from.Point)) {
			return keyspace.Home{}, nil // The keys have moved, perhaps after some pages.
		}
		if err != nil || next == nil {
			return home, err
		}
		from = *next
		if err := errors.Join(wire.Frame{Kind: wire.Key, Body: from.Append(nil)}.Write(s.conn), s.conn.CatchUp(ctx)); err != nil {
			return home, err
		}
	}
}

// purgeValues deletes the last values that a purge covers, or only counts them. The purge must take no message after
// the offset end, since that would stay its key's value.
func (d *durable) purgeValues(ctx context.Context, hello wire.Hello) (count, end int64, err error) {
	if !d.store.KeepsLast() {
		return 0, math.MaxInt64, nil
	}
	before := int64(math.MaxInt64)
	if hello.From != wire.FromNow {
		before = hello.Time
	}
	count, err = d.store.PurgeableValues(ctx, before)
	if err != nil || hello.Action == wire.PreviewPurge {
		return count, math.MaxInt64, err
	}
	end, err = d.store.PurgeValues(ctx, before)
	return count, end, err
}
