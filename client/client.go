// Package client is RoQ's Go library: it manages queues, publishes, subscribes, works on jobs,
// and watches a cluster's topology and KPIs.
//
//	c, err := client.Connect(ctx, "10.0.0.1,10.0.0.2")
//	defer c.Close()
//	err = c.CreateQueue(ctx, client.QueueConfig{Name: "orders", Storage: &client.Storage{}})
//
//	sub, err := c.Subscribe(ctx, "orders", "eu.")
//	pub, err := c.Publisher(ctx, "orders")
//	err = pub.Publish(ctx, []byte("eu.paris"), body)
//	err = pub.Flush(ctx)
//	for msg, err := range sub.Messages(ctx) { ... }
//
// Publishers, subscribers and watches reconnect by themselves for as long as they are open. A
// [Config] can log that, or report it to the program.
//
// A secured cluster takes [LoadCredentials] and [ConnectAs]. What it refuses ends with [ErrRefused].
package client

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/roq-go/roq/client/internal/gcmconn"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/address"
)

// Config says how to reach a cluster. Only GCMs is needed.
type Config struct {
	// GCMs is a comma-separated list of HOST or HOST:LOOKUP_PORT.
	GCMs string
	// Credentials are for a secured cluster.
	Credentials *Credentials
	// Dial, if set, opens every connection in place of TCP, as through a tunnel.
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	// Logger, if set, gets lost connections and messages that were given up as warnings, and other
	// changes of a connection at the debug level. Without it the client logs nothing.
	Logger *slog.Logger
	// OnConnection, if set, is called when a publisher, subscriber, worker or call gains or loses a
	// connection. Several goroutines may call it at once. The connection waits for it, so it must
	// return soon, and must not close the client or anything that the client has opened.
	OnConnection func(ConnectionEvent)
}

// Credentials say who the caller is, and which cluster it trusts. They come from [LoadCredentials].
type Credentials auth.Credentials

// LoadCredentials reads a file that "roqctl security init" or "roqctl user add" wrote. A host's
// bundle, which is a directory, serves too, and has every right.
func LoadCredentials(path string) (*Credentials, error) {
	credentials, err := auth.LoadCredentials(path)
	return (*Credentials)(credentials), err
}

// Client is a handle on one cluster. It is safe for concurrent use, and a program needs only one.
type Client struct {
	gcms         *gcmconn.GCMs
	dialer       wire.Dialer
	log          *slog.Logger
	onConnection func(ConnectionEvent)
	queues       queueCache
	// memory limits the buffers of the clients that roqd itself runs. In other clients it is nil.
	memory *memory.Budget
	// ctx ends at Close, with [ErrClosed] as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	closeOnce sync.Once
	closeErr  error

	mu      sync.Mutex
	closing bool
	// closers holds the functions that close the open publishers, subscribers and callers.
	closers map[*func() error]struct{}
	callers map[string]*caller // by queue
}

// Connect reaches a cluster through its GCMs, given as a comma-separated list of HOST or
// HOST:LOOKUP_PORT. It fails with [ErrNoGCM] if none answers. Later calls redial as needed, and try
// each GCM in turn. The context bounds only this call.
func Connect(ctx context.Context, gcms string) (*Client, error) {
	return Config{GCMs: gcms}.Connect(ctx)
}

// ConnectAs is [Connect] for a secured cluster. With nil credentials it is the same as Connect.
func ConnectAs(ctx context.Context, gcms string, credentials *Credentials) (*Client, error) {
	return Config{GCMs: gcms, Credentials: credentials}.Connect(ctx)
}

// Connect is like the function [Connect], with all the settings of config.
func (config Config) Connect(ctx context.Context) (*Client, error) {
	addrs, err := address.ParseGCMs(config.GCMs, address.LookupPort)
	if err != nil {
		return nil, err
	}
	budget := memory.BudgetOf(ctx)
	dialer := wire.Dialer{Socket: config.Dial, Credentials: (*auth.Credentials)(config.Credentials), Memory: budget.Pool(memory.GatewaySubscribe)}
	c := &Client{
		gcms:         gcmconn.NewGCMs(addrs, dialer),
		dialer:       dialer,
		log:          cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		onConnection: config.OnConnection,
		queues:       queueCache{byName: map[string]Queue{}},
		memory:       budget,
		closers:      map[*func() error]struct{}{},
		callers:      map[string]*caller{},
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
		c.closeErr = c.runClosers() // This comes first, because a flush may need a lookup.
		c.cancel(ErrClosed)
		c.gcms.Close()
	})
	return c.closeErr
}

// runClosers runs the closers concurrently, so that their timeouts do not add up.
func (c *Client) runClosers() error {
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

// addCloser has Close call closer, unless remove is called first. It fails once Close has begun.
func (c *Client) addCloser(closer func() error) (remove func(), err error) {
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
