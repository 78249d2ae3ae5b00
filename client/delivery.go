package client

import (
	"sync"
	"time"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// delivery is one item in the channel from a subscriber's streams to the program. It has messages, or an
// error such as a [*Gap], or only a new offset for the subscriber's [Position]. It is unrelated to a
// publisher's [DeliveryError].
type delivery struct {
	messages message.Batch
	sent     time.Time
	// buffer holds the messages of a subscriber with Borrow set. Otherwise it is nil.
	buffer *pooledBuffer
	err    error

	// The other fields are for a durable queue. The messages end at offset in the Exchange of this
	// epoch, and belong to this history.
	epoch, offset, history int64
	// finishedEpochs lists the Exchanges that have no more messages for the subscriber.
	finishedEpochs []int64
}

func (d *delivery) size() int { return len(d.messages.Frames) }

// newDelivery copies the messages of a frame out of their connection's buffer.
func (m *merger) newDelivery(frame wire.MessagesFrame) delivery {
	d := delivery{messages: frame.Batch, sent: timeOfMicros(frame.SentMicros), offset: frame.Offset}
	if m.borrow && d.size() >= minPooledSize && d.size() <= len(pooledBuffer{}) {
		d.buffer = bufferPool.Get().(*pooledBuffer)
		d.messages.Frames = append(d.buffer[:0], frame.Batch.Frames...)
	} else {
		d.messages.Frames = zmtp.Retain(frame.Batch.Frames)
	}
	return d
}

// timeOfMicros converts a frame's Unix time, in which 0 means unknown.
func timeOfMicros(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}

// frameLimit bounds a frame of messages from an Exchange. The largest has a full batch from a plain
// publisher, with an empty ID added to each message, and then one message of the greatest size.
func frameLimit(maxPayload int) int { return 2*wire.MaxBatch + maxPayload + 2*wire.Overhead }

// pooledBuffer is memory that is used for one delivery after another.
type pooledBuffer [zmtp.ChunkSize]byte

// minPooledSize keeps a small delivery out of a pooledBuffer, all of which an idle subscriber would hold.
const minPooledSize = 16 << 10

var bufferPool = sync.Pool{New: func() any { return new(pooledBuffer) }}

func (b *pooledBuffer) release() {
	if b != nil {
		bufferPool.Put(b)
	}
}
