package web

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
)

// Patterns returns those of all routes.
func Patterns() []string {
	config := Config{Pprof: true}
	return slices.Sorted(maps.Keys(new(Server).routes(config)))
}

// OpenAPI returns the document that describes the API.
func OpenAPI() any { return describeAPI(new(Server).apiRoutes()) }

// Clients exposes the API's clients, with a small bound.
type Clients struct{ all *clientPool }

func NewClients(gcms string, most int) Clients {
	all := newClientPool(client.Config{GCMs: gcms}, slog.New(slog.DiscardHandler))
	all.limit = most
	return Clients{all}
}

func (c Clients) Acquire(ctx context.Context, caller *auth.Caller) (_ *client.Client, release func(), _ error) {
	kept, err := c.all.acquire(ctx, login{caller: caller})
	if err != nil {
		return nil, nil, err
	}
	return kept.Client, func() { c.all.release(kept) }, nil
}

func (c Clients) Close() { c.all.close() }
