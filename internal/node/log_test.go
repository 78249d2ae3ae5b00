package node

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestLogLimitsEachMessage(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log, flush := NewLog(&out, slog.LevelInfo)
		limiter := log.Handler().(limitedHandler).limiter
		want := func(text string, count int) {
			t.Helper()
			limiter.mu.Lock() // its timer writes to out
			defer limiter.mu.Unlock()
			if got := strings.Count(out.String(), text); got != count {
				t.Fatalf("%d lines have %q; want %d:\n%s", got, text, count, &out)
			}
		}
		flood := func(lines int) {
			for peer := range lines {
				log.With("peer", peer).Warn("flood")
			}
		}

		flood(1000)
		log.Info("news")
		want("msg=flood", logBurst)
		want("msg=news", 1)

		time.Sleep(logWindow) // on the bubble's clock
		synctest.Wait()
		want(`level=WARN msg="left out repeated lines" message=flood count=980`, 1)

		flood(logBurst + 3)
		flush()
		want("msg=flood", 2*logBurst)
		want("message=flood count=3\n", 1)
		want("left out", 2)
	})
}
