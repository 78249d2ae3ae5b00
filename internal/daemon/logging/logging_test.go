package logging

import (
	"fmt"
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
		log, flush := New(&out, slog.LevelInfo, false)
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
		want(`level=WARN msg="left out repeated lines" cause="" message=flood count=980`, 1)

		flood(logBurst + 3)
		flush()
		want("msg=flood", 2*logBurst)
		want("message=flood count=3\n", 1)
		want("left out", 2)
	})
}

func TestOneCauseDoesNotHideAnother(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	log, flush := New(&out, slog.LevelInfo, true)
	for i := range 500 {
		log.Warn("closed", "cause", fmt.Errorf("read 127.0.0.1:%d: bad type %q", i, strings.Repeat("x", i)))
	}
	log.Warn("closed", "cause", "too large")
	for i := range 500 {
		log.Warn("varied", "cause", strings.Repeat("x", i))
	}
	flush()
	for text, want := range map[string]int{
		`"msg":"closed","cause":"read`:       logBurst,
		`"msg":"closed","cause":"too large"`: 1,
		`"message":"closed","count":480`:     1,
		`"msg":"varied"`:                     maxCauses + logBurst,
	} {
		if got := strings.Count(out.String(), text); got != want {
			t.Errorf("%d lines have %s; want %d", got, text, want)
		}
	}
}

func TestNoAdminChangeIsLeftOut(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	log, flush := New(&out, slog.LevelInfo, false)
	for range 3 * logBurst {
		log.Info("admin change")
	}
	flush()
	if got := strings.Count(out.String(), `msg="admin change"`); got != 3*logBurst {
		t.Fatalf("%d of %d changes were logged", got, 3*logBurst)
	}
}
