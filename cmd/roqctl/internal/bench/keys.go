package bench

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/client"
)

const (
	// spreadKeys is how many keys a run has on a keyed queue, so that it loads every Exchange.
	spreadKeys    = 256
	forgetTimeout = 20 * time.Second
)

// keysFor returns the keys that each publisher uses in turn. They all start with prefix.
func keysFor(queue client.Queue, prefix string) [][]byte {
	if queue.Keyed == nil {
		return [][]byte{[]byte(prefix)}
	}
	keys := make([][]byte, spreadKeys)
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "%s-%d", prefix, i)
	}
	return keys
}

// forgetKeys takes away a run's last values, which would otherwise outlive retention. It does so after an interrupt too.
func (r *run) forgetKeys(ctx context.Context, c *client.Client) error {
	const atOnce = 16
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), forgetTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, key := range r.keys {
		group.Go(func() error { return c.Forget(ctx, r.Queue, key) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("the last values of the keys that start with %s are left: %w", r.prefix, err)
	}
	return nil
}
