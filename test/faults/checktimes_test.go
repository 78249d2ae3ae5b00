package faults

import (
	"slices"
	"testing"
	"time"
)

// These are numbers of the timed publisher's messages.
const (
	livesBriefly, livesLong, delayedAndPerishable, delayedForGood, delayedLong = 36, 4, 5, 7, 11
	sentAt                                                                     = 100 * time.Second
)

// timedHistory has one timed message, which is confirmed at once. The live subscriber gets it so long
// afterwards, or never if that is negative. It gets the next message in the log after passed.
func timedHistory(number int, arrived, passed time.Duration) history {
	m, receipts := message{timedPublisher, number}, make([]receipt, number)
	receipts[number-1] = receipt{span: span{sentAt, sentAt}, place: place{Epoch: 1}}
	if m.delay() == 0 {
		receipts[number-1].Offset = 1
	}
	live := readerLog{Live: true, Deliveries: []delivery{{m, place{1, 1}, sentAt + arrived, 0}, {message{0, 1}, place{1, 2}, sentAt + passed, 0}}}
	if arrived < 0 {
		live.Deliveries = live.Deliveries[1:]
	}
	return history{
		Published:  [][]status{0: {confirmed}, timedPublisher: append(slices.Repeat([]status{unsent}, number-1), confirmed)},
		Receipts:   map[int][]receipt{timedPublisher: receipts},
		ReaderLogs: []readerLog{live},
	}
}

func TestCheckTimes(t *testing.T) {
	t.Parallel()
	const never, second = -1, time.Second
	delay := message{timedPublisher, delayedLong}.delay()
	stepped := func(by time.Duration, during span) func(*history) {
		return func(h *history) { h.ClockSteps = []clockStep{{during, by}} }
	}
	fault := func(h *history) { h.Disturbances = []span{{0, forever}} }
	asJob := func(after time.Duration) func(*history) {
		return func(h *history) {
			h.Groups = []groupLog{{Runs: []run{{message: message{0, 1}, Attempt: 1, Result: succeeded}}}}
			if m := (message{timedPublisher, len(h.Published[timedPublisher])}); after != never {
				h.Groups[0].Runs = append(h.Groups[0].Runs, run{m, span{sentAt + after, sentAt + after}, 1, 1, succeeded})
			}
		}
	}
	for name, c := range map[string]struct {
		number          int
		arrived, passed time.Duration
		change          func(*history)
		want            violationKind
	}{
		"on time":                       {number: delayedLong, arrived: delay},
		"early":                         {number: delayedLong, arrived: delay - 1, want: early},
		"early, after a fault":          {number: delayedLong, arrived: delay - 1, change: fault, want: early},
		"early by a step of the clock":  {number: delayedLong, arrived: delay - second, change: stepped(second, at(110))},
		"early by more than the step":   {number: delayedLong, arrived: delay - 2*second, change: stepped(second, at(110)), want: early},
		"early, long after a step":      {number: delayedLong, arrived: delay - second, change: stepped(second, at(90)), want: early},
		"early as a job":                {number: delayedLong, arrived: delay, change: asJob(second), want: early},
		"never due":                     {number: delayedLong, arrived: never, want: lost},
		"still delayed":                 {number: delayedForGood, arrived: never, change: func(h *history) { h.StillDelayed = 1 }},
		"no longer counted as delayed":  {number: delayedForGood, arrived: never, want: wrongFigure},
		"due, and counted as delayed":   {number: delayedLong, arrived: delay, change: func(h *history) { h.StillDelayed = 1 }, want: wrongFigure},
		"within its TTL":                {number: livesBriefly, arrived: second},
		"past its TTL":                  {number: livesBriefly, arrived: 5 * second, want: stale},
		"held up by a fault":            {number: livesBriefly, arrived: 5 * second, change: fault},
		"long past its TTL, in a fault": {number: livesBriefly, arrived: 2 * awaitLimit, change: fault, want: stale},
		"past its TTL as a job":         {number: livesBriefly, change: asJob(5 * second), want: stale},
		"expired as a job":              {number: livesBriefly, change: asJob(never)},
		"skipped after its TTL":         {number: livesBriefly, arrived: never, passed: 2 * second},
		"skipped within its TTL":        {number: livesBriefly, arrived: never, passed: second, want: skippedEarly},
		"skipped with a long TTL":       {number: livesLong, arrived: never, passed: time.Hour, want: lost},
		"a job with a long TTL skipped": {number: livesLong, change: asJob(never), want: unfinished},
		"delayed, and never seen":       {number: delayedAndPerishable, arrived: never, want: skippedEarly},
		"delayed, and expired in fault": {number: delayedAndPerishable, arrived: never, change: fault},
		"expired, and told as a gap": {number: livesBriefly, arrived: never, passed: 2 * second, want: interrupted, change: func(h *history) {
			h.ReaderLogs[0].Gaps = []gap{{1, 0, 1, 1}}
		}},
		"a receipt with another offset": {number: livesLong, want: misplaced, change: func(h *history) { h.Receipts[timedPublisher][livesLong-1].Offset = 7 }},
		"a receipt with another time":   {number: livesLong, want: misplaced, change: func(h *history) { h.Receipts[timedPublisher][livesLong-1].Stored = 7 }},
		"a receipt without a place":     {number: livesLong, want: misplaced, change: func(h *history) { h.Receipts[timedPublisher][livesLong-1].Offset = 0 }},
		"a receipt of another Exchange": {number: delayedLong, arrived: delay, want: misplaced, change: func(h *history) {
			h.Receipts[timedPublisher][delayedLong-1].Epoch = 2
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := timedHistory(c.number, c.arrived, c.passed)
			if c.change != nil {
				c.change(&h)
			}
			if c.want == "" {
				expect(t, h)
			} else {
				expect(t, h, c.want)
			}
		})
	}
}

func TestADelayedMessageComesOnce(t *testing.T) {
	t.Parallel()
	h := timedHistory(delayedLong, time.Minute, time.Minute)
	h.ReaderLogs[0].Deliveries = append(h.ReaderLogs[0].Deliveries, h.ReaderLogs[0].Deliveries[0])
	expect(t, h, repeated)
}

func TestAGapMayBeBesideAnExpiredMessage(t *testing.T) {
	t.Parallel()
	for dropped, want := range [][]violationKind{{miscounted}, nil, nil, {miscounted}} {
		h := timedHistory(livesBriefly, 0, 0)
		h.ReaderLogs = append(h.ReaderLogs, readerLog{Gaps: []gap{{1, 0, 2, int64(dropped)}}})
		expect(t, h, want...)
	}
}
