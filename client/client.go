// Package client is RoQ's Go library: it manages queues, publishes, subscribes, works on jobs,
// and watches a cluster's topology and KPIs.
//
//	c, err := client.Connect(ctx, "10.0.0.1,10.0.0.2")
//	defer c.Close()
//	err = c.CreateQueue(ctx, client.QueueConfig{Name: "orders"})
//
//	sub, err := c.Subscribe(ctx, "orders", "eu.")
//	pub, err := c.Publisher(ctx, "orders")
//	err = pub.Publish(ctx, []byte("eu.paris"), body)
//	err = pub.Flush(ctx)
//	for msg, err := range sub.Messages(ctx) { ... }
//
// Publishers, subscribers and watches reconnect by themselves for as long as they are open.
//
// A secured cluster takes [LoadCredentials] and [ConnectAs]. What it refuses ends with [ErrRefused].
package client

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client/internal/gcmconn"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxRemembered bounds the cache of queues, which does not hear of every removal.
const maxRemembered = 2048

// Client is a handle on one cluster. It is safe for concurrent use, and a program needs only one.
type Client struct {
	gcms   *gcmconn.GCMs
	dialer wire.Dialer
	// memory is nil except in the clients that roqd itself runs.
	memory *memory.Budget
	// ctx ends at Close, with [ErrClosed] as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	closeOnce sync.Once
	closeErr  error

	mu      sync.Mutex
	closing bool
	closers map[*func() error]struct{}
	// queues holds the latest known descriptions, for when no GCM answers.
	queues map[string]Queue
	// callers holds what the calls to each queue share.
	callers map[string]*caller
}

// Connect reaches a cluster through its GCMs, given as a comma-separated list of HOST or
// HOST:LOOKUP_PORT. It fails with [ErrNoGCM] if none answers. Later calls redial as needed, and try
// each GCM in turn. The context bounds only this call.
func Connect(ctx context.Context, gcms string) (*Client, error) {
	return ConnectAs(ctx, gcms, nil)
}

// ConnectAs is [Connect] for a secured cluster. With nil credentials it is the same as Connect.
func ConnectAs(ctx context.Context, gcms string, credentials *Credentials) (*Client, error) {
	return Config{GCMs: gcms, Credentials: credentials}.Connect(ctx)
}

// Config says how to reach a cluster.
type Config struct {
	// GCMs is a comma-separated list of HOST or HOST:LOOKUP_PORT.
	GCMs string
	// Credentials are for a secured cluster.
	Credentials *Credentials
	// Dial, if set, opens every connection in place of TCP, as through a tunnel.
	Dial func(ctx context.Context, addr string) (net.Conn, error)
}

// Connect is the function [Connect], with all settings.
func (config Config) Connect(ctx context.Context) (*Client, error) {
	addrs, err := address.ParseGCMs(config.GCMs, address.LookupPort)
	if err != nil {
		return nil, err
	}
	budget := memory.BudgetOf(ctx)
	dialer := wire.Dialer{Socket: config.Dial, Credentials: (*auth.Credentials)(config.Credentials), Memory: budget.Pool(memory.GatewaySubscribe)}
	c := &Client{
		gcms:    gcmconn.NewGCMs(addrs, dialer),
		dialer:  dialer,
		memory:  budget,
		closers: map[*func() error]struct{}{},
		queues:  map[string]Queue{},
		callers: map[string]*caller{},
	}
	if err := c.gcms.Reach(ctx); err != nil {
		c.gcms.Close()
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c, nil
}

// Close closes the client's publishers, which flushes them, and its subscribers, and returns their
// errors. Then it ends the watches and the calls in progress. Later calls fail with [ErrClosed].
func (c *Client) Close() error {
	c.closeOnce.Do(func() {
		c.closeErr = c.closeTracked() // first, because a flush may need a lookup
		c.cancel(ErrClosed)
		c.gcms.Close()
	})
	return c.closeErr
}

// closeTracked runs the closers side by side, so that their timeouts do not add up.
func (c *Client) closeTracked() error {
	c.mu.Lock()
	c.closing = true
	closers := slices.Collect(maps.Keys(c.closers))
	c.mu.Unlock()

	errs := make([]error, len(closers))
	var wg sync.WaitGroup
	for i, closer := range closers {
		wg.Go(func() { errs[i] = (*closer)() })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// track has Close call closer, unless untrack is called first. It fails once Close has begun.
func (c *Client) track(closer func() error) (untrack func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return nil, ErrClosed
	}
	c.closers[&closer] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.closers, &closer)
	}, nil
}

// whileOpen runs call with a context that also ends at Close.
func (c *Client) whileOpen(ctx context.Context, call func(context.Context) error) error {
	if c.ctx.Err() != nil {
		return ErrClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.ctx, func() { cancel(ErrClosed) })()
	return call(ctx)
}

// open connects to a service on a host. The wait for a turn to dial does not count against patience.
func (c *Client) open(ctx context.Context, host string, patience time.Duration, hello wire.Hello) (*zmtp.Conn, wire.Welcome, error) {
	var conn *zmtp.Conn
	var deadline time.Time
	addr := address.OfHost(host)
	line := addr
	if patience < zmtp.HandshakeTimeout {
		line = "probes of " + addr // they must not wait behind dials that give a dead host longer
	}
	if err := gcmconn.Dial(ctx, line, func() (err error) {
		deadline = time.Now().Add(patience)
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		conn, err = c.dialer.Dial(ctx, addr, zmtp.Dealer)
		return err
	}); err != nil {
		return nil, wire.Welcome{}, err
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return wire.Greet(ctx, conn, hello)
}

// lookup asks a GCM that knows at least minRevision for a queue, and caches the answer.
func (c *Client) lookup(ctx context.Context, name string, minRevision int64) (Queue, error) {
	return c.lookupBy(ctx, c.gcms.Lookup, name, minRevision)
}

func (c *Client) lookupBy(ctx context.Context, ask func(ctx context.Context, request, reply any) error, name string, minRevision int64) (Queue, error) {
	var reply bsonproto.QueueReply
	err := c.about(ctx, name, func(ctx context.Context) error {
		return ask(ctx, bsonproto.QueueRequest{Cmd: bsonproto.CmdQueue, Queue: name, MinRevision: minRevision}, &reply)
	})
	if err != nil {
		return Queue{}, err
	}
	if known, ok := c.recall(name); ok && known.ID != reply.Queue.ID {
		c.forget(name) // another queue of that name, whose revisions say nothing about this one
	}
	c.remember(reply.Queue)
	return reply.Queue, nil
}

// locate is a lookup that falls back on the cache when no GCM can answer.
func (c *Client) locate(ctx context.Context, name string) (Queue, error) {
	ask := c.gcms.Lookup
	if _, ok := c.recall(name); ok {
		ask = c.gcms.Glance
	}
	queue, err := c.lookupBy(ctx, ask, name, 0)
	if errors.Is(err, ErrNoGCM) || gcmconn.IsPutOff(err) {
		if known, ok := c.recall(name); ok {
			return known, nil
		}
	}
	return queue, err
}

// about makes a call that concerns one queue, and names the queue in its error.
func (c *Client) about(ctx context.Context, queue string, call func(context.Context) error) error {
	if err := bsonproto.CheckQueueName(queue); err != nil {
		return err
	}
	err := queueError(queue, c.whileOpen(ctx, call))
	if errors.Is(err, ErrNoQueue) {
		c.forget(queue)
	}
	return err
}

// remember caches a description, unless a later one is known.
func (c *Client) remember(queue Queue) {
	queue = cloneQueue(queue) // the caller keeps its own
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.queues[queue.Name]
	if !ok && len(c.queues) >= maxRemembered {
		for name := range c.queues { // any will do: open publishers and subscribers keep their own
			delete(c.queues, name)
			break
		}
	}
	if queue.Revision >= known.Revision {
		c.queues[queue.Name] = queue
	}
}

func (c *Client) recall(name string) (Queue, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue, ok := c.queues[name]
	return cloneQueue(queue), ok
}

func cloneQueue(queue Queue) Queue {
	queue.Groups, queue.Ends = slices.Clone(queue.Groups), slices.Clone(queue.Ends)
	for i, group := range queue.Groups {
		queue.Groups[i].Prefixes = slices.Clone(group.Prefixes)
		queue.Groups[i].Starts = slices.Clone(group.Starts)
	}
	queue.Exchanges = slices.Clone(queue.Exchanges)
	for i, x := range queue.Exchanges {
		queue.Exchanges[i].Replicas = slices.Clone(x.Replicas)
	}
	return queue
}

func (c *Client) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.queues, name)
}
