package gateway

import (
	"strconv"
	"testing"
	"time"
)

func TestAMissingQueueIsWaitedForOnceAMinute(t *testing.T) {
	t.Parallel()
	all, start := absences{}, time.Now()
	for _, step := range []struct {
		queue  string
		second int
		waits  bool
	}{
		{"a", 0, true}, {"a", 59, true}, {"a", 60, false}, {"b", 60, true}, {"a", 110, false}, {"a", 170, false},
		{"a", 231, true}, {"a", 290, true}, {"a", 291, false},
	} {
		if got := all.worthWaiting(step.queue, start.Add(time.Duration(step.second)*time.Second)); got != step.waits {
			t.Errorf("a message for %s at second %d waits: %v", step.queue, step.second, got)
		}
	}
	for n := range 3 * maxAbsences {
		all.worthWaiting(strconv.Itoa(n), start)
	}
	if len(all.byQueue) > maxAbsences {
		t.Errorf("%d absences are remembered", len(all.byQueue))
	}
}
