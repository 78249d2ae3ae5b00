package msglog

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestArrivalsMissNothingAndStayFew(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	var a arrivals
	var times []time.Duration // of the message after each offset
	var now time.Duration
	for offset := range int64(200_000) {
		now += time.Microsecond << random.IntN(1+random.IntN(1+random.IntN(36)))
		a.add(now, offset)
		times = append(times, now)
		if len(a) > maxArrivals {
			t.Fatalf("%d entries after %d messages", len(a), offset)
		}
	}
	end := int64(len(times))
	for want, at := range times {
		got := a.offsetAt(at, end)
		if got > int64(want) || at-times[got] > (now-at)/mergeAge {
			t.Fatalf("the offset %v ago is %d, and the answer %d lies %v before it", now-at, want, got, at-times[min(got, end-1)])
		}
	}
	if got := a.offsetAt(now+1, end); got != end {
		t.Errorf("the offset after the last message is %d, want %d", got, end)
	}
}
