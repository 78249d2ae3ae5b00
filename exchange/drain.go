package exchange

import (
	"context"
	"time"
)

// drainRounds is how often plain publishers are granted publisherGrace while their messages flow.
const drainRounds = 5

// drainPlain frees the plain ports, and takes what their publishers have on its way. Nobody would send
// that again, so it must come before anything that keeps the Exchange from taking messages.
func (x *Exchange) drainPlain() {
	x.binding.Lock()
	defer x.binding.Unlock()
	if len(x.ports) == 0 || x.drained {
		return
	}
	x.drained = true
	x.ports.StopAccepting()
	x.draining.enter()
	for range drainRounds {
		if x.router.awaitPlainPublishers(publisherGrace) {
			break
		}
	}
	if x.store != nil && x.hadPlain.Swap(false) {
		ctx, cancel := context.WithTimeout(context.Background(), publisherGrace)
		defer cancel()
		if err := x.store.AwaitStored(ctx); err != nil {
			x.config.Log.Warn("the last messages of plain publishers may not be stored", "cause", err)
		}
	}
}

// awaitPlainPublishers reports whether they have all left within limit, or nothing was taken meanwhile.
func (r *router) awaitPlainPublishers(limit time.Duration) (over bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.offset()
	err := r.left.Until(ctx, &r.mu, func() bool {
		for p := range r.publishers {
			if p.plain {
				return false
			}
		}
		return true
	})
	return err == nil || r.offset() == before
}

// afterDrain returns a context that ends when ctx has, and the plain publishers are drained.
func (x *Exchange) afterDrain(ctx context.Context) (_ context.Context, cancel func()) {
	drained, end := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		x.drainPlain()
		end()
	})
	return drained, func() {
		if stop() {
			end()
		}
		<-drained.Done()
	}
}
