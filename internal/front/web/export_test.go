package web

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Patterns returns those of all routes.
func Patterns() []string {
	config := Config{Pprof: true}
	return slices.Sorted(maps.Keys(routes(config, newAPI(Config{Network: zmtp.TCP{}}))))
}

// Clients exposes the API's clients, with a small bound.
type Clients struct{ all *clients }

func NewClients(gcms string, most int) Clients {
	all := newClients(client.Config{GCMs: gcms}, slog.New(slog.DiscardHandler))
	all.most = most
	return Clients{all}
}

func (c Clients) Borrow(ctx context.Context, caller *auth.Caller) (_ *client.Client, giveBack func(), _ error) {
	kept, err := c.all.borrow(ctx, visitor{caller: caller})
	if err != nil {
		return nil, nil, err
	}
	return kept.Client, func() { c.all.giveBack(kept) }, nil
}

func (c Clients) Close() { c.all.close() }
