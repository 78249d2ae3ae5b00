package faults

import (
	"slices"
	"testing"
)

// trimmedHistory has 40 messages that take a MiB each, of which the replicas keep the last 24.
func trimmedHistory() history {
	live, replay := between(0, 40), between(16, 40)
	live.Live, replay.Gaps = true, []gap{{1, 0, 16, 16}}
	return history{
		Published:  [][]status{slices.Repeat([]status{confirmed}, 40)},
		ReaderLogs: []readerLog{live, replay},
		Replicas:   map[int64][]replicaLog{1: {logBetween(16, 40), logBetween(14, 40)}},
	}
}

func between(after, through int) (r readerLog) {
	for n := after + 1; n <= through; n++ {
		r.Deliveries = append(r.Deliveries, numbered(n).Deliveries...)
	}
	return r
}

func logBetween(after, through int64) replicaLog {
	r := replicaLog{Segments: 8, Base: entry{Index: uint64(after), Offset: after}}
	for n := after + 1; n <= through; n++ {
		r.Entries = append(r.Entries, entry{Index: uint64(n), Count: 1, Offset: n, Bytes: 1 << 20})
	}
	return r
}

// withOther appends an entry that holds no messages.
func withOther(r replicaLog, bytes int64) replicaLog {
	r.Entries = append(r.Entries, entry{Index: uint64(r.end() + 1), Offset: r.end(), Bytes: bytes})
	return r
}

func TestCheckRetention(t *testing.T) {
	t.Parallel()
	replay := func(r readerLog, gaps ...gap) func(*history) {
		return func(h *history) { h.ReaderLogs[1] = readerLog{Deliveries: r.Deliveries, Gaps: gaps} }
	}
	partial := func(r readerLog) func(*history) {
		return func(h *history) { h.ReaderLogs[1].Deliveries, h.ReaderLogs[1].Partial = r.Deliveries, true }
	}
	both := func(a, b readerLog) readerLog {
		return readerLog{Deliveries: slices.Concat(a.Deliveries, b.Deliveries)}
	}
	start := gap{1, 0, 16, 16}
	for name, c := range map[string]struct {
		change func(*history)
		want   []violationKind
	}{
		"whole from where retention stands": {func(*history) {}, nil},
		"overtaken by retention":            {replay(both(between(10, 12), between(16, 40)), gap{1, 0, 10, 10}, gap{1, 12, 16, 4}), nil},
		"a start without a gap":             {replay(between(16, 40)), []violationKind{lost}},
		"one more missing than told":        {replay(between(17, 40), start), []violationKind{lost}},
		"one less missing than told":        {replay(between(15, 40), start), []violationKind{miscounted}},
		"a wrong count":                     {replay(between(16, 40), gap{1, 0, 16, 15}), []violationKind{miscounted}},
		"a gap in another Exchange":         {replay(between(16, 40), gap{2, 0, 16, 16}), []violationKind{miscounted, lost}},
		"a hole after the start":            {replay(both(between(16, 20), between(21, 40)), start), []violationKind{lost}},
		"a gap within the limit":            {replay(between(18, 40), gap{1, 0, 18, 18}), []violationKind{droppedEarly}},
		"a start past expired messages": {func(h *history) {
			h.ReaderLogs[1] = readerLog{Deliveries: between(18, 40).Deliveries, Gaps: []gap{{1, 0, 18, 18}}}
			h.Published = [][]status{0: h.Published[0], timedPublisher: {unsent, inDoubt, inDoubt}}
			for i := range 2 {
				h.ReaderLogs[0].Deliveries[16+i].message, h.Published[0][16+i] = message{timedPublisher, 2 + i}, unsent
			}
		}, nil},
		"a replay that leaves early":      {partial(between(16, 30)), nil},
		"a hole in one that leaves early": {partial(both(between(16, 20), between(21, 30))), []violationKind{lost}},
		"a gap for a live subscriber": {func(h *history) {
			h.ReaderLogs[1].Live = true
		}, []violationKind{interrupted, lost}},
		"a trimmed message that nobody got": {func(h *history) {
			h.ReaderLogs[0].Deliveries = h.ReaderLogs[0].Deliveries[1:]
		}, []violationKind{lost, miscounted}},
		"a trimmed job that never ran": {func(h *history) {
			h.Groups = []groupLog{{}}
			for _, d := range between(1, 40).Deliveries {
				h.Groups[0].Runs = append(h.Groups[0].Runs, run{message: d.message, Attempt: 1, Result: succeeded})
			}
		}, []violationKind{unfinished}},
		"copies beside the messages": {func(h *history) { h.Replicas[1][0] = withOther(logBetween(16, 40), 40<<20) }, nil},
		"copies without end":         {func(h *history) { h.Replicas[1][0] = withOther(logBetween(16, 40), 50<<20) }, []violationKind{bloated}},
		"messages pushed out by copies": {func(h *history) {
			h.Replicas[1][0] = withOther(logBetween(20, 40), 10<<20)
		}, []violationKind{droppedEarly}},
		"readers that disagree on an offset": {func(h *history) { h.ReaderLogs[1].Deliveries[3].Offset = 50 }, []violationKind{misplaced}},
		"a replica trimmed within the limit": {func(h *history) { h.Replicas[1][0] = logBetween(18, 40) }, []violationKind{droppedEarly}},
		"a replica that is never trimmed":    {func(h *history) { h.Replicas[1][1].Entries[0].Bytes = 21 << 20 }, []violationKind{untrimmed}},
		"a replica in one segment":           {func(h *history) { h.Replicas[1][1].Segments = 1 }, []violationKind{unrotated}},
		"replicas that differ in the overlap": {func(h *history) {
			h.Replicas[1][1].Entries[2].Checksum++
		}, []violationKind{diverged}},
		"a replica that ends before the overlap": {func(h *history) { h.Replicas[1][1] = logBetween(0, 10) }, []violationKind{diverged}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := trimmedHistory()
			c.change(&h)
			expect(t, h, c.want...)
		})
	}
}
