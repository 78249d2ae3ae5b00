package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelaysDoubleWithJitterUntilReset(t *testing.T) {
	t.Parallel()
	b, seen := Reconnect(), map[time.Duration]bool{}
	for range 100 {
		for _, ms := range []int{10, 20, 40, 80, 160, 320, 500, 500} {
			most := time.Duration(ms) * time.Millisecond
			got := b.Next()
			if got < most/2 || got > most {
				t.Fatalf("got %v, want %v to %v", got, most/2, most)
			}
			seen[got] = true
		}
		b.Reset()
	}
	if len(seen) < 100 {
		t.Errorf("only %d different delays", len(seen))
	}
}

func TestWaitEndsWithItsDelayOrItsContext(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b, began := Backoff{Min: time.Minute, Max: time.Hour}, time.Now()
		if !b.Wait(t.Context()) || time.Since(began) < 30*time.Second {
			t.Errorf("the wait ended after %v", time.Since(began))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began = time.Now()
		if b.Wait(ctx) || time.Since(began) != time.Second {
			t.Errorf("the cancelled wait ended after %v", time.Since(began))
		}
	})
}

func TestAChangeEndsTheWaitAndResetsTheDelay(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b, changed, began := Backoff{Min: time.Minute, Max: time.Hour}, make(chan struct{}), time.Now()
		b.Next()
		b.Next()
		time.AfterFunc(time.Second, func() { close(changed) })
		if !b.WaitOr(t.Context(), changed) || time.Since(began) != time.Second || b.Next() > time.Minute {
			t.Errorf("the wait ended after %v, or the delay was not reset", time.Since(began))
		}
	})
}
