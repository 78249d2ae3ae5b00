package exchange

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/keyload"
	"github.com/roq-go/roq/exchange/internal/msglog"
)

// stuckAfter is how long the attempts at a move must have failed before it counts as stuck. A change of leader takes less.
const stuckAfter = 3 * time.Second

// keyReporter has what an Exchange of a keyed queue reports about its keys: their load, and why a move to it is stuck.
type keyReporter struct {
	// sampler is nil unless the queue is keyed.
	sampler atomic.Pointer[keyload.Sampler]

	mu sync.Mutex
	// moveTo is the version that the move to this Exchange leads to, or 0 if there is none.
	moveTo       int64
	firstFailure time.Time
	stuck        string
}

func (k *keyReporter) update(queue bsonproto.Queue, id int) {
	if queue.Keyed == nil {
		return
	}
	if k.sampler.Load() == nil {
		k.sampler.Store(keyload.New(queue.Keyed.Parts, rand.Uint64()))
	}
	var moveTo int64
	if move := queue.Keys.Move; move != nil && move.Target == id {
		moveTo = queue.Keys.Version + 1
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if moveTo != k.moveTo {
		k.moveTo, k.firstFailure, k.stuck = moveTo, time.Time{}, ""
	}
}

func (k *keyReporter) count(batch []msglog.KeyedMessage) {
	if sampler := k.sampler.Load(); sampler != nil {
		sampler.Add(batch)
	}
}

func (k *keyReporter) tick(stored msglog.Status, now time.Time) {
	var keys bsonproto.KeyRange
	if stored.Leads {
		keys = stored.Home.Keys
	}
	if sampler := k.sampler.Load(); sampler != nil {
		sampler.Tick(keys, now)
	}
}

func (k *keyReporter) load() *bsonproto.KeyLoad {
	if sampler := k.sampler.Load(); sampler != nil {
		return sampler.Summary()
	}
	return nil
}

// noteFailure reports whether the move is stuck.
func (k *keyReporter) noteFailure(err error, now time.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.firstFailure.IsZero() {
		k.firstFailure = now
	}
	if k.moveTo != 0 && now.Sub(k.firstFailure) >= stuckAfter {
		k.stuck = fmt.Sprintf("%.400s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return k.stuck != ""
}

func (k *keyReporter) whyStuck() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.stuck
}

func (d *durable) noteFailedMove(err error) {
	d.config.Log.Info("a move of keys has failed, and will be tried again", "cause", err)
	if d.keys.noteFailure(err, time.Now()) {
		d.config.Replica.OnChange()
	}
}
