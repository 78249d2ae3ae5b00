package exchange

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxUnreadConfirms bounds the bytes that wait for a publisher which sends and never reads.
const maxUnreadConfirms = 1 << 20

// publisherID checks a Go publisher's hello, and binds the ID that it claims to its user. Every
// subscriber sees the claimed ID, so that alone would let one user pass for another.
func publisherID(c *zmtp.Conn, hello wire.Hello) (wire.PublisherID, error) {
	id, err := strconv.ParseUint(hello.Client, 16, 64)
	if err != nil || id == 0 || len(hello.Client) > 16 || len(hello.Fences) > wire.MaxFences {
		return wire.PublisherID{}, fmt.Errorf("a publisher needs an ID of 16 hexadecimal digits, and at most %d fences", wire.MaxFences)
	}
	if !server.Caller(c).IsUser() {
		return wire.PublisherID{Claimed: id, Owned: id}, nil
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%016x%s", id, server.Caller(c).Name()))
	return wire.PublisherID{Claimed: id, Owned: binary.BigEndian.Uint64(sum[:]) | 1}, nil
}

// frameLimit bounds a frame from a Go client, and a batch after decompression.
func (x *Exchange) frameLimit() int { return max(x.maxPayload, wire.MaxBatch) + wire.Overhead }

// readBatches calls publish with each batch of a Go publisher, until that fails. It returns nil after
// a goodbye.
func (x *Exchange) readBatches(c *zmtp.Conn, publish func(wire.BatchFrame) error) error {
	for {
		f, err := wire.ReadFrame(c, x.frameLimit())
		switch {
		case err != nil:
			return err
		case f.Kind == wire.Goodbye:
			return nil
		case f.Kind != wire.Batch:
			return fmt.Errorf("a publisher sent a frame of kind %q", f.Kind)
		}
		err = publish(f.Batch())
		if _, refuse := errors.AsType[decompressionError](err); refuse {
			return errors.Join(err, refuseBatch(c, wire.RefusalFrame{First: f.Batch().First, Reason: err.Error()}))
		}
		if err != nil {
			return err
		}
	}
}

// refuseBatch sends the last frame of a publisher's connection, and lets the publisher read it.
func refuseBatch(c *zmtp.Conn, refusal wire.RefusalFrame) error {
	defer c.Linger()
	return refusal.Frame().Write(c)
}

// decompressionError is the error for a compressed batch that cannot be used.
type decompressionError struct{ error }

// decompress calls use with a batch in its uncompressed form, whose bytes use must not keep.
func (x *Exchange) decompress(frame wire.BatchFrame, use func(wire.BatchFrame) error) error {
	if frame.Codec == wire.Raw {
		return use(frame)
	}
	size, err := wire.DecodedSize(frame.Codec, frame.Batch.Frames, x.frameLimit())
	if err != nil {
		return decompressionError{err}
	}
	lease := x.config.Server.Memory().Pool(memory.Scratch).Lease() // A small frame can hold a large message.
	defer lease.Release()
	if err := lease.Wait(x.stopped, size); err != nil {
		return err
	}
	buffer := getBuffer(size)
	defer buffer.release()
	if err := wire.Decode(buffer.bytes, frame.Batch.Frames); err != nil {
		return decompressionError{err}
	}
	frame.Codec, frame.Batch.Frames = wire.Raw, buffer.bytes
	return use(frame)
}
