package gcmconn

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// crowdOf runs so many calls at once, and returns how long they took and their errors.
func crowdOf(size int, call func() error) (time.Duration, []error) {
	began, errs := time.Now(), make([]error, size)
	var calls sync.WaitGroup
	for i := range errs {
		calls.Go(func() { errs[i] = call() })
	}
	calls.Wait()
	return time.Since(began), errs
}

// expectNoLimiter waits out the cooldowns, after which nothing may be left of a limiter.
func expectNoLimiter(t *testing.T, name string) {
	t.Helper()
	time.Sleep(cooldown) // on the bubble's clock
	synctest.Wait()
	limitersMu.Lock()
	defer limitersMu.Unlock()
	if l := limiters[name]; l != nil {
		t.Errorf("the limiter still has %d callers", l.callers)
	}
}

func TestACrowdDialsAFewAtATimeAndOnceEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int64
		took, errs := crowdOf(10*slots, func() error {
			return Dial(t.Context(), t.Name(), func() error {
				time.Sleep(time.Second / 2)
				if n := dials.Add(1); n == 3*slots && !IsBacklogged(t.Name()) {
					t.Error("a long line that moves is not crowded")
				}
				return nil
			})
		})
		if err := errors.Join(errs...); err != nil || took != 5*time.Second || dials.Load() != 10*slots {
			t.Errorf("got %d dials in %v, and %v", dials.Load(), took, err)
		}
		expectNoLimiter(t, t.Name())
	})
}

func TestASilentAddressCostsACrowdOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		took, errs := crowdOf(10*slots, func() error {
			return Dial(t.Context(), t.Name(), func() error {
				time.Sleep(time.Second)
				if IsBacklogged(t.Name()) {
					t.Error("a silent address counts as crowded, which would hold back the lookups")
				}
				return errors.New("silence")
			})
		})
		for _, err := range errs {
			if err == nil || !strings.Contains(err.Error(), "silence") || took != time.Second {
				t.Fatalf("got %v after %v", err, took)
			}
		}
		expectNoLimiter(t, t.Name())
	})
}

func TestACallerCanStopWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var dials atomic.Int64
		_, errs := crowdOf(slots+1, func() error {
			return Dial(ctx, t.Name(), func() error { dials.Add(1); time.Sleep(time.Minute); return nil })
		})
		if err := errors.Join(errs...); !errors.Is(err, context.DeadlineExceeded) || dials.Load() != slots {
			t.Errorf("got %d dials, and %v", dials.Load(), err)
		}
		expectNoLimiter(t, t.Name())
	})
}

func TestPollsThatAskAreRationed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGCMs([]string{t.Name()}, wire.Dialer{})
		for _, c := range []struct {
			asks bool
			want time.Duration
		}{{false, 0}, {true, 9 * cooldown}} {
			took, errs := crowdOf(10*slots, func() error { return g.Poll(t.Context(), true, func() bool { return c.asks }) })
			if err := errors.Join(errs...); err != nil || took != c.want {
				t.Errorf("got %v and %v, want %v", took, err, c.want)
			}
		}
		expectNoLimiter(t, g.pollLimiter(true))
	})
}
