package exchange

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/stored"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// reassureInterval is how often a publisher that is held back hears that the Exchange lives.
	reassureInterval = 500 * time.Millisecond
	// maxUnreadConfirms ends a publisher that sends and never reads.
	maxUnreadConfirms = 1 << 20
)

// publisherID binds the ID that a publisher claims to its user. Every subscriber sees the claimed one.
func publisherID(c *zmtp.Conn, hello wire.Hello) (stored.PublisherID, error) {
	id, err := strconv.ParseUint(hello.Client, 16, 64)
	if err != nil || id == 0 || len(hello.Client) > 16 || len(hello.Fences) > wire.MaxFences {
		return stored.PublisherID{}, fmt.Errorf("a publisher needs an ID of 16 hexadecimal digits, and at most %d fences", wire.MaxFences)
	}
	if !server.Caller(c).IsUser() {
		return stored.PublisherID{Claimed: id, Owned: id}, nil
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%016x%s", id, server.Caller(c).Name()))
	return stored.PublisherID{Claimed: id, Owned: binary.BigEndian.Uint64(sum[:]) | 1}, nil
}

func (x *Exchange) serveGoPublisher(c *zmtp.Conn, hello wire.Hello) error {
	id, err := publisherID(c, hello)
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
	}
	if x.stopping.reached() {
		return x.refuseStopping(c)
	}
	p, welcome := x.router.joinGo(id, hello)
	if err = wire.Accept(c, welcome); err == nil {
		stop := context.AfterFunc(x.stopping, func() { c.SetReadDeadline(time.Now()) })
		err = x.takeBatches(c, func(h wire.Header, body []byte) error { return x.takeBatch(c, p, h, body) })
		stop()
	}
	x.router.leave(p, err == nil)
	if err != nil && x.stopping.reached() {
		c.SetReadDeadline(time.Time{})
		c.Linger() // so that it gets the last confirms, and resends only the rest
		return nil
	}
	return err
}

// takeBatches returns nil after a goodbye.
func (x *Exchange) takeBatches(c *zmtp.Conn, take func(wire.Header, []byte) error) error {
	for {
		h, body, err := wire.Read(c, x.batchLimit())
		switch {
		case err != nil:
			return err
		case h.Kind == wire.Goodbye:
			return nil
		case h.Kind != wire.Batch:
			return fmt.Errorf("a publisher sent a frame of kind %q", h.Kind)
		}
		err = take(h, body)
		if _, refuse := errors.AsType[undecodable](err); refuse {
			err = errors.Join(err, wire.Write(c, wire.Header{Kind: wire.Refusal, Seq: h.Seq}, []byte(err.Error())))
			c.Linger()
		}
		if err != nil {
			return err
		}
	}
}

func (x *Exchange) takeBatch(c *zmtp.Conn, p *publisher, h wire.Header, body []byte) error {
	h.Publisher = p.sender.id.At(int(x.level.Load()))
	confirm := func() error {
		if c.Pending() > maxUnreadConfirms {
			return zmtp.ErrBacklog
		}
		return wire.Write(c, x.router.confirmation(p), nil)
	}
	select {
	case <-x.opened.Done():
	case <-x.stopping.Done():
		return errEnded
	}
	size := len(body)
	if h.Codec != wire.Raw {
		size, _ = wire.DecodedSize(h.Codec, body, x.batchLimit()) // Decoding meets any error again.
	}
	release, err := x.awaitOutgoing(x.stopping, size, confirm)
	if err != nil {
		return err
	}
	defer release()
	for reassured := time.Now(); ; {
		// Decoding anew at each attempt, a publisher that is held back holds only the bytes that it sent.
		var slow *subscriber
		err := x.decoded(h, body, func(body []byte) (err error) {
			slow, err = x.router.forwardBatch(p, h, body)
			return err
		})
		if err != nil {
			return err
		}
		if slow == nil {
			return confirm()
		}
		if err := x.pace(x.stopping, slow); err != nil {
			return err
		}
		if time.Since(reassured) > reassureInterval {
			if reassured, err = time.Now(), confirm(); err != nil {
				return err
			}
		}
	}
}

// awaitOutgoing holds a large chunk back until the subscribers' outboxes may take it, and calls
// reassure meanwhile. Release must follow the writes.
func (x *Exchange) awaitOutgoing(ctx context.Context, size int, reassure func() error) (release func(), err error) {
	if size <= memory.Large {
		return func() {}, nil
	}
	lease := x.config.Server.Memory().Pool(memory.Outgoing).Lease()
	if err := lease.WaitInSteps(ctx, size, reassureInterval, reassure); err != nil {
		lease.Release()
		return nil, err
	}
	return lease.Release, nil
}

func (x *Exchange) batchLimit() int { return max(x.router.maxPayload, wire.MaxBatch) + wire.Overhead }

// undecodable is the error for a compressed body that cannot be used.
type undecodable struct{ error }

// decoded calls use with a batch's messages, which it must not keep.
func (x *Exchange) decoded(h wire.Header, body []byte, use func([]byte) error) error {
	if h.Codec == wire.Raw {
		return use(body)
	}
	size, err := wire.DecodedSize(h.Codec, body, x.batchLimit())
	if err != nil {
		return undecodable{err}
	}
	lease := x.config.Server.Memory().Pool(memory.Scratch).Lease() // A small frame can decode to a large message.
	defer lease.Release()
	if err := lease.Wait(x.stopped, size); err != nil {
		return err
	}
	decoded := borrowScratchOf(size)
	defer decoded.release()
	if err := wire.Decode(decoded.bytes, body); err != nil {
		return undecodable{err}
	}
	return use(decoded.bytes)
}
