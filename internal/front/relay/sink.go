package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const (
	batchSize = 64 << 10
	// KeepUp waits for a sink for at most keepUpTimeout, and checks in each keepUpStep whether others need memory.
	keepUpTimeout, keepUpStep = time.Second, 50 * time.Millisecond
)

// ErrBehind tells the reader of a durable queue to close its subscriber, and so free what that has read
// ahead. Once the sink has caught up, a new subscriber goes on from the same position.
var ErrBehind = errors.New("the socket is behind")

// Sink is a connection that messages are written to, a [Batch] at a time. Writes do not block, so the
// writer paces itself. The methods are those of zmtp.Conn, which describes them.
type Sink interface {
	Write(parts ...[]byte) error
	WriteShared(parts ...[]byte) error
	Pending() int64
	HasRoom() bool
	Stalled() bool
	AwaitProgress(ctx context.Context, limit time.Duration) error
	Behind() bool
	CatchUp(ctx context.Context) error
	RemoteAddr() string
}

// KeepUp waits briefly for a sink that is behind, and returns [ErrBehind] if it does not catch up.
func (r *Relay) KeepUp(ctx context.Context, sink Sink) error {
	pool := r.config.Memory.Pool(memory.GatewaySubscribe)
	for waited := keepUpStep; sink.Behind(); waited += keepUpStep {
		step, cancel := context.WithTimeout(ctx, keepUpStep)
		err := sink.CatchUp(step)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if small, large := pool.Needed(); waited >= keepUpTimeout || small+large > 0 || pool.BudgetUnderPressure() {
			return ErrBehind
		}
	}
	return nil
}

// Batch collects frames, in the form of package framing, for one write. It belongs to one goroutine.
type Batch struct {
	Bytes []byte
	// lease counts a large message against the memory budget, until the sinks count it.
	lease *memory.Lease
}

// Reserve waits until the budget has room for adding a payload to b, and calls keepAlive now and then
// meanwhile. The caller must then flush the batch.
func (r *Relay) Reserve(ctx context.Context, b *Batch, payload []byte, keepAlive func()) error {
	if len(payload) <= memory.Large {
		return nil
	}
	b.lease = new(r.config.Memory.Pool(memory.GatewayOut).Lease())
	err := b.lease.WaitInSteps(ctx, len(payload), wire.ProgressInterval, func() error { keepAlive(); return nil })
	if err != nil {
		b.releaseLease()
		return err
	}
	b.Bytes = slices.Grow(b.Bytes, len(payload)+wire.Overhead)
	return nil
}

func (b *Batch) releaseLease() {
	if b.lease != nil {
		b.lease.Release()
		b.lease = nil
	}
}

// Add adds frames, of which the last ends a message.
func (b *Batch) Add(frames ...[]byte) { b.Bytes = framing.AppendMessage(b.Bytes, frames...) }

// AddMessage adds the frames "queue/key" and payload, and returns where in Bytes the key ends. More says
// that another frame follows.
func (b *Batch) AddMessage(queue string, key, payload []byte, more bool) (keyEnd int) {
	out := framing.AppendHeader(b.Bytes, len(queue)+1+len(key), true)
	out = append(append(append(out, queue...), '/'), key...)
	b.Bytes = framing.AppendFrame(out, payload, more)
	return len(out)
}

// IsFull reports whether the batch should be written even if more is at hand.
func (b *Batch) IsFull() bool { return len(b.Bytes) >= batchSize }

// IsOversize reports whether a large message has grown the buffer past the size that Reset keeps. Such a
// buffer is not used again, so a sink need not copy from it.
func (b *Batch) IsOversize() bool { return cap(b.Bytes) > 2*batchSize }

// Reset empties the batch once it is written.
func (b *Batch) Reset() {
	b.releaseLease()
	b.Bytes = b.Bytes[:0]
	if b.IsOversize() {
		b.Bytes = nil
	}
}
