package exchange

import (
	"context"

	"github.com/roq-go/roq/exchange/internal/stored"
	"github.com/roq-go/roq/internal/storage/replica"
)

// Verify reads all of a durable Exchange's replica, and has what is damaged repaired. It calls pace
// with the bytes of each step, and ends if that fails.
func (x *Exchange) Verify(ctx context.Context, pace func(bytes int64) error) (replica.Findings, error) {
	return x.store.Verify(ctx, pace)
}

// FreeSpace has a durable Exchange's replica delete all that retention allows. It is for a full disk.
func (x *Exchange) FreeSpace() error { return x.store.FreeSpace() }

// Salvage makes what can be read of a stopped replica the only replica of a new group.
func Salvage(config replica.Config, pace func(bytes int64) error) error {
	return stored.Salvage(config, pace)
}
