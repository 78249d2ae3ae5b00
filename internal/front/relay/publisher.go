package relay

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/notify"
)

// ErrRetired means that a [Publisher] has closed without taking the message. The caller should get the
// queue's next publisher, and publish the message there.
var ErrRetired = errors.New("the publisher is closed")

// inUse is the lastUsed of a publisher that is opening or has unconfirmed messages, and so would be slow to evict.
const inUse = math.MaxInt64

// Publisher is the one publisher that all connections share for a queue.
type Publisher struct {
	Queue string
	all   *Publishers
	// opened is closed once publisher or openErr is set.
	opened    chan struct{}
	publisher *client.Publisher
	openErr   error

	// used is notified of every message. While a notification is pending, that costs only a load.
	used notify.Signal
	// lastUsed orders the publishers for eviction. Its values come from the uses counter of all.
	lastUsed atomic.Int64
	// retire asks the publisher to close. Once its messages are confirmed or given up, closed is closed,
	// and the queue's next publisher may open.
	retire context.CancelFunc
	closed chan struct{}
}

// Publish hands a message to the client, and blocks while the publisher's buffer is full.
func (p *Publisher) Publish(ctx context.Context, key, payload []byte) (client.Receipt, error) {
	if len(payload) > memory.Large {
		lease := p.all.relay.config.Memory.Pool(memory.GatewayPublish).Lease() // It covers the payload until the client counts its copy.
		defer lease.Release()
		if err := lease.Wait(ctx, len(payload)); err != nil {
			return client.Receipt{}, err
		}
	}
	receipt, err := p.publisher.PublishAsync(ctx, key, payload)
	if err == nil || errors.Is(err, client.ErrTooLarge) || ctx.Err() != nil {
		p.used.Notify()
		return receipt, err
	}
	p.retire() // The publisher is closing, or its queue is gone, though a new queue may have the name.
	return receipt, cmp.Or(await(ctx, p.closed), ErrRetired)
}

// serve keeps lastUsed up to date until the publisher is retired or idle, and then closes the publisher.
func (p *Publisher) serve(ctx context.Context) {
	defer context.AfterFunc(p.all.aborted, func() { _ = p.publisher.Abort() })() // OnFailure reports what is given up.
	for ctx.Err() == nil {
		p.lastUsed.Store(p.all.uses.Add(1))
		select {
		case <-p.used:
			p.lastUsed.Store(inUse)
			_ = p.publisher.Flush(ctx) // The receipts and OnFailure report the outcome.
		case <-time.After(idleTimeout):
			p.retire()
		case <-ctx.Done():
		}
	}
	_ = p.publisher.Close() // The receipts and OnFailure report the outcome.
}
