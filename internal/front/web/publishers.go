package web

import (
	"context"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
)

const (
	// publisherIdleTime is short, since an open publisher counts in a queue's statistics and for its scaling rules.
	publisherIdleTime = 5 * time.Second
	// maxIdlePublishers bounds those of one login. The others are bounded by the requests that use them.
	maxIdlePublishers = 64
	publisherBuffer   = 4 << 20
)

// publishers has the publishers that the requests of one login share, one for each queue.
type publishers struct {
	client *client.Client

	mu      sync.Mutex
	byQueue map[string]*sharedPublisher
	// closers counts the publishers that are open.
	closers sync.WaitGroup
	closed  bool
}

type sharedPublisher struct {
	*client.Publisher
	queue string
	// retire gives up what is unconfirmed, and closes the publisher.
	retire context.CancelFunc
	// The lock of the publishers guards the rest. idle calls retire, and runs while there are no requests.
	requests int
	idle     *time.Timer
}

func openPublisher(ctx context.Context, c *client.Client, queue string) (*client.Publisher, error) {
	return c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, BufferBytes: publisherBuffer, DeliveryTimeout: confirmTimeout})
}

// acquire returns a queue's publisher, which the caller must release.
func (all *publishers) acquire(ctx context.Context, queue string) (*sharedPublisher, error) {
	if p := all.use(queue, nil); p != nil {
		return p, nil
	}
	opened, err := openPublisher(ctx, all.client, queue)
	if err != nil {
		return nil, err
	}
	p := all.use(queue, opened)
	if p == nil || p.Publisher != opened { // The client is closing, or another request was quicker.
		_ = opened.Abort() // It has no messages.
	}
	if p == nil {
		return nil, client.ErrClosed
	}
	return p, nil
}

// use counts a request on a queue's publisher, and returns that. If there is none, it adds spare, unless that is nil.
func (all *publishers) use(queue string, spare *client.Publisher) *sharedPublisher {
	all.mu.Lock()
	defer all.mu.Unlock()
	p := all.byQueue[queue]
	if all.closed || p == nil && spare == nil {
		return nil
	}
	if p == nil {
		wanted, retire := context.WithCancel(context.Background())
		p = &sharedPublisher{Publisher: spare, queue: queue, retire: retire}
		p.idle = time.AfterFunc(publisherIdleTime, func() { all.retireIfIdle(p) })
		all.byQueue[queue] = p
		all.closers.Go(func() {
			<-wanted.Done()
			_ = spare.Abort() // The receipts report the outcomes.
		})
	}
	p.requests++
	return p
}

func (all *publishers) release(p *sharedPublisher) {
	all.mu.Lock()
	defer all.mu.Unlock()
	p.requests--
	switch {
	case p.requests > 0:
	case all.byQueue[p.queue] != p || len(all.byQueue) > maxIdlePublishers:
		all.remove(p)
	default:
		p.idle.Reset(publisherIdleTime)
	}
}

func (all *publishers) retireIfIdle(p *sharedPublisher) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if p.requests == 0 {
		all.remove(p)
	}
}

// replace makes the next request open another publisher. The last request that uses this one retires it.
func (all *publishers) replace(p *sharedPublisher) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byQueue[p.queue] == p {
		delete(all.byQueue, p.queue)
	}
}

// discard is replace, and also gives up the messages of the other requests.
func (all *publishers) discard(p *sharedPublisher) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.remove(p)
}

// remove retires a publisher. The caller holds the lock.
func (all *publishers) remove(p *sharedPublisher) {
	if all.byQueue[p.queue] == p {
		delete(all.byQueue, p.queue)
	}
	p.idle.Stop()
	p.retire()
}

func (all *publishers) close() {
	all.mu.Lock()
	all.closed = true
	for _, p := range all.byQueue {
		all.remove(p)
	}
	all.mu.Unlock()
	all.closers.Wait()
}
