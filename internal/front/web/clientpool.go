package web

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
)

// maxClients is how many clients are kept between requests. Those in use are bounded by maxConnections.
const maxClients = 64

// clientPool has a client for each recent login, so that the cluster itself checks and logs what each user does.
type clientPool struct {
	config client.Config
	limit  int
	log    *slog.Logger
	// closers has a goroutine for each client, which closes it once it is evicted.
	closers sync.WaitGroup

	mu      sync.Mutex
	clients map[poolKey]*pooledClient
	closed  bool
}

// poolKey includes the trusted CAs, because a reload may change them and a client's are fixed.
type poolKey struct {
	caller      *auth.Caller
	authorities string
}

type pooledClient struct {
	*client.Client
	publishers *publishers
	key        poolKey
	evict      context.CancelFunc
	requests   int
	lastUsed   time.Time
}

func newClientPool(config client.Config, log *slog.Logger) *clientPool {
	return &clientPool{config: config, limit: maxClients, log: log, clients: map[poolKey]*pooledClient{}}
}

// acquire returns the client of a login, which the caller must release. It connects only when a client
// is first needed, because the GCM may start after this roqd.
func (p *clientPool) acquire(ctx context.Context, l login) (*pooledClient, error) {
	key := poolKey{caller: l.caller}
	if l.credentials != nil {
		key.authorities = (*auth.Credentials)(l.credentials).ClusterOnly().CA
	}
	if c := p.use(key, nil); c != nil {
		return c, nil
	}
	config := p.config
	config.Credentials = l.credentials
	connected, err := config.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := p.use(key, connected)
	if c == nil || c.Client != connected { // The port has closed, or another request was quicker.
		p.closeClient(connected)
	}
	if c == nil {
		return nil, client.ErrClosed
	}
	return c, nil
}

// use counts a request on the client for key, and returns that client. If the pool has none, it adds
// spare. It returns nil if spare is nil too, or if the pool is closed.
func (p *clientPool) use(key poolKey, spare *client.Client) *pooledClient {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.clients[key]
	if p.closed || c == nil && spare == nil {
		return nil
	}
	if c == nil {
		c = p.add(key, spare)
	}
	c.requests++
	return c
}

// add keeps a client until it is evicted, or its user is removed. The caller holds the lock.
func (p *clientPool) add(key poolKey, connected *client.Client) *pooledClient {
	wanted, evict := context.WithCancel(key.caller.Valid())
	c := &pooledClient{Client: connected, publishers: &publishers{client: connected, byQueue: map[string]*sharedPublisher{}}, key: key, evict: evict}
	p.clients[key] = c
	p.closers.Go(func() {
		<-wanted.Done()
		p.mu.Lock()
		if p.clients[key] == c {
			delete(p.clients, key)
		}
		p.mu.Unlock()
		c.publishers.close()
		p.closeClient(connected)
	})
	return c
}

// release ends a request's use of c. If the pool is over its limit, it evicts the client that has been idle longest.
func (p *clientPool) release(c *pooledClient) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.requests, c.lastUsed = c.requests-1, time.Now()
	if len(p.clients) <= p.limit {
		return
	}
	var oldest *pooledClient
	for _, other := range p.clients {
		if other.requests == 0 && (oldest == nil || other.lastUsed.Before(oldest.lastUsed)) {
			oldest = other
		}
	}
	if oldest != nil {
		delete(p.clients, oldest.key)
		oldest.evict()
	}
}

func (p *clientPool) closeClient(c *client.Client) {
	if err := c.Close(); err != nil {
		p.log.Warn("the API's client did not close cleanly", "cause", err)
	}
}

func (p *clientPool) close() {
	p.mu.Lock()
	p.closed = true
	for _, c := range p.clients {
		c.evict()
	}
	p.mu.Unlock()
	p.closers.Wait()
}
