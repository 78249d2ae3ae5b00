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

// clients has a client for each recent visitor, so that the cluster itself checks and logs what they do.
type clients struct {
	config  client.Config
	most    int
	log     *slog.Logger
	closers sync.WaitGroup

	mu     sync.Mutex
	kept   map[identity]*keptClient
	closed bool
}

// identity includes the authorities, since a reload may change them and a client's are fixed.
type identity struct {
	caller      *auth.Caller
	authorities string
}

type keptClient struct {
	*client.Client
	drop     context.CancelFunc
	requests int
	lastUsed time.Time
}

func newClients(config client.Config, log *slog.Logger) *clients {
	return &clients{config: config, most: maxClients, log: log, kept: map[identity]*keptClient{}}
}

// borrow dials at the first need, since the GCM may start after this roqd. Call [clients.giveBack] afterwards.
func (all *clients) borrow(ctx context.Context, v visitor) (*keptClient, error) {
	id := identity{caller: v.caller}
	if v.credentials != nil {
		id.authorities = (*auth.Credentials)(v.credentials).ClusterOnly().CA
	}
	if c := all.take(id, nil); c != nil {
		return c, nil
	}
	config := all.config
	config.Credentials = v.credentials
	dialled, err := config.Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := all.take(id, dialled)
	if c == nil || c.Client != dialled { // the port has closed, or another request was quicker
		all.closeClient(dialled)
	}
	if c == nil {
		return nil, client.ErrClosed
	}
	return c, nil
}

// take returns the client that is kept for id. If there is none it keeps the one offered, if any.
func (all *clients) take(id identity, offered *client.Client) *keptClient {
	all.mu.Lock()
	defer all.mu.Unlock()
	c := all.kept[id]
	if all.closed || c == nil && offered == nil {
		return nil
	}
	if c == nil {
		c = all.keep(id, offered)
	}
	c.requests++
	return c
}

// keep holds a client until it is dropped, or its user is removed. It needs the lock.
func (all *clients) keep(id identity, dialled *client.Client) *keptClient {
	wanted, drop := context.WithCancel(id.caller.Valid())
	c := &keptClient{Client: dialled, drop: drop}
	all.kept[id] = c
	all.closers.Go(func() {
		<-wanted.Done()
		all.mu.Lock()
		if all.kept[id] == c {
			delete(all.kept, id)
		}
		all.mu.Unlock()
		all.closeClient(dialled)
	})
	return c
}

// giveBack ends a request's use of c. If too many are kept, the one that has been idle longest goes.
func (all *clients) giveBack(c *keptClient) {
	all.mu.Lock()
	defer all.mu.Unlock()
	c.requests, c.lastUsed = c.requests-1, time.Now()
	if len(all.kept) <= all.most {
		return
	}
	var oldest *keptClient
	var oldestID identity
	for id, other := range all.kept {
		if other.requests == 0 && (oldest == nil || other.lastUsed.Before(oldest.lastUsed)) {
			oldest, oldestID = other, id
		}
	}
	if oldest != nil {
		delete(all.kept, oldestID)
		oldest.drop()
	}
}

func (all *clients) closeClient(c *client.Client) {
	if err := c.Close(); err != nil {
		all.log.Warn("the API's client did not close cleanly", "cause", err)
	}
}

func (all *clients) close() {
	all.mu.Lock()
	all.closed = true
	for _, c := range all.kept {
		c.drop()
	}
	all.mu.Unlock()
	all.closers.Wait()
}
