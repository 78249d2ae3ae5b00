package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/notify"
)

// tally counts what a shutdown waits for. Unlike a sync.WaitGroup, it may grow during a wait, and a wait has a limit.
type tally struct {
	mu    sync.Mutex
	count int
	empty notify.Cond
}

func (t *tally) add(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count += n
	if t.count == 0 {
		t.empty.Broadcast()
	}
}

// await waits until the count is 0, at most for timeout, and returns the count.
func (t *tally) await(ctx context.Context, timeout time.Duration) (left int) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.empty.Until(ctx, &t.mu, func() bool { return t.count == 0 }) // The count tells the outcome.
	return t.count
}
