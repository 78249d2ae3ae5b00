package bench

import (
	"testing"
	"time"

	"github.com/roq-go/roq/internal/sequence"
)

func TestSendTime(t *testing.T) {
	t.Parallel()
	const ms = time.Millisecond
	for name, test := range map[string]struct {
		config    Config
		now, want time.Duration
		ok        bool
	}{
		"unpaced":                  {Config{Messages: 11}, 70 * ms, 70 * ms, true},
		"late keeps the schedule":  {Config{Messages: 11, Rate: 1000}, 70 * ms, 10 * ms, true},
		"all sent":                 {Config{Messages: 10}, ms, ms, false},
		"due after the end":        {Config{Duration: 10 * ms, Rate: 1000}, ms, 10 * ms, false},
		"behind when time is over": {Config{Duration: 50 * ms, Rate: 1000}, 70 * ms, 10 * ms, false},
	} {
		if got, ok := test.config.sendTime(10, test.now); got != test.want || ok != test.ok {
			t.Errorf("%s: got %v and %t, want %v and %t", name, got, ok, test.want, test.ok)
		}
	}
}

func TestResultCountsWhatWentWrong(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		numbers          []int64
		lost, outOfOrder int64
	}{
		"all":       {numbers: []int64{1, 2, 3}},
		"lost tail": {numbers: []int64{1, 2}, lost: 1},
		"hole":      {numbers: []int64{1, 3}, lost: 1},
		"repeat":    {numbers: []int64{1, 2, 2, 3}, outOfOrder: 1},
	} {
		from, to := new(sender), &receiver{latencies: newHistogram()}
		from.sent.Store(3)
		for _, n := range test.numbers {
			payload := make([]byte, MinSize)
			sequence.Stamp(payload, 0, n)
			if err := to.note(payload, time.Duration(n)*100*time.Microsecond); err != nil {
				t.Fatal(err)
			}
		}
		got := (&run{Config: Config{Subscribers: 1}, senders: []*sender{from}, receivers: []*receiver{to}}).result()
		if got.Lost != test.lost || got.OutOfOrder != test.outOfOrder || (got.Verify() == nil) != (name == "all") {
			t.Errorf("%s: got %+v and error %v", name, got, got.Verify())
		}
		if want := (Latency{200, 300, 300, 300, 300}); name == "all" && got.Latency != want {
			t.Errorf("got latencies %v, want %v", got.Latency, want)
		}
	}
}
