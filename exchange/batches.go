package exchange

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxUnreadConfirms bounds the bytes that wait for a publisher which sends and never reads.
const maxUnreadConfirms = 1 << 20

// publisherID checks a Go publisher's hello, and binds the ID that it has chosen to its user. Every
// subscriber sees the chosen ID, so that alone would let one user pass for another.
func publisherID(c *zmtp.Conn, hello wire.Hello) (wire.PublisherID, error) {
	id, err := strconv.ParseUint(hello.Client, 16, 64)
	if err != nil || id == 0 || len(hello.Client) > 16 || len(hello.Fences) > wire.MaxFences {
		return wire.PublisherID{}, fmt.Errorf("a publisher needs an ID of 16 hexadecimal digits, and at most %d fences", wire.MaxFences)
	}
	if !server.Caller(c).IsUser() {
		return wire.PublisherID{Chosen: id, UserBound: id}, nil
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%016x%s", id, server.Caller(c).Name()))
	return wire.PublisherID{Chosen: id, UserBound: binary.BigEndian.Uint64(sum[:]) | 1}, nil // 0 would mean a plain publisher.
}

// frameLimit bounds a frame from a Go client, and a batch after decompression.
func (x *Exchange) frameLimit() int { return max(x.maxPayload, wire.MaxBatch) + wire.Overhead }

// readBatches calls publish with each batch of a Go publisher, until that fails. If the error is a
// [wire.RefusalFrame], the publisher gets that as its last frame. It returns nil after a goodbye.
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
		if refusal, refused := errors.AsType[wire.RefusalFrame](err); refused {
			err = errors.Join(err, refusal.Frame().Write(c))
			c.Linger()
		}
		if err != nil {
			return err
		}
	}
}

// decompress calls use with a batch in its uncompressed form, whose bytes use must not keep.
func (x *Exchange) decompress(frame wire.BatchFrame, use func(wire.BatchFrame) error) error {
	if frame.Codec == wire.Raw {
		return use(frame)
	}
	size, err := wire.DecodedSize(frame.Codec, frame.Batch.Bytes, x.frameLimit())
	if err != nil {
		return wire.RefusalFrame{First: frame.First, Reason: err.Error()}
	}
	lease := x.config.Server.Memory().Pool(memory.Scratch).Lease() // A small frame can hold a large message.
	defer lease.Release()
	if err := lease.Wait(x.stopped, size); err != nil {
		return err
	}
	buffer := getBuffer(size)
	defer buffer.release()
	if err := wire.Decode(buffer.bytes, frame.Batch.Bytes); err != nil {
		return wire.RefusalFrame{First: frame.First, Reason: err.Error()}
	}
	frame.Codec, frame.Batch.Bytes = wire.Raw, buffer.bytes
	return use(frame)
}

// pooledBuffer is memory for one chunk or batch at a time, so that an idle connection holds none.
type pooledBuffer struct{ bytes []byte }

var buffers = sync.Pool{New: func() any { return new(pooledBuffer) }}

// getBuffer returns a buffer of the given length.
func getBuffer(size int) *pooledBuffer {
	b := buffers.Get().(*pooledBuffer)
	b.bytes = slices.Grow(b.bytes[:0], size)[:size]
	return b
}

// release returns b to the pool. A large buffer is never reused, so outboxes may keep sharing it.
func (b *pooledBuffer) release() {
	if cap(b.bytes) <= memory.Large {
		buffers.Put(b)
	}
}
