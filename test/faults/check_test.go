package faults

import (
	"slices"
	"testing"
	"time"
)

func expect(t *testing.T, h history, want ...violationKind) {
	t.Helper()
	h.Unit = mib
	found := h.check()
	var got []violationKind
	for _, v := range found {
		got = append(got, v.kind)
	}
	if !slices.Equal(got, want) {
		t.Errorf("found %v, want %v", found, want)
	}
}

func numbered(numbers ...int) (r readerLog) {
	for _, n := range numbers {
		r.Deliveries = append(r.Deliveries, delivery{message: message{0, n}, place: place{1, int64(n)}})
	}
	return r
}

func TestCheckMessages(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		readerLogs []readerLog
		want       []violationKind
	}{
		"all that is confirmed":      {[]readerLog{numbered(1, 2, 5)}, nil},
		"in doubt, once":             {[]readerLog{numbered(1, 2, 3, 5)}, nil},
		"in doubt, late":             {[]readerLog{numbered(1, 2, 5, 3)}, nil},
		"in doubt, twice":            {[]readerLog{numbered(1, 2, 3, 3, 5)}, []violationKind{repeated}},
		"in doubt, for only one":     {[]readerLog{numbered(1, 2, 3, 5), numbered(1, 2, 5)}, []violationKind{vanished}},
		"a hole":                     {[]readerLog{numbered(1, 5)}, []violationKind{lost}},
		"no end":                     {[]readerLog{numbered(1, 2)}, []violationKind{lost}},
		"nothing at a second reader": {[]readerLog{numbered(1, 2, 5), numbered()}, []violationKind{lost}},
		"a repeat":                   {[]readerLog{numbered(1, 2, 1, 5)}, []violationKind{repeated}},
		"a swap":                     {[]readerLog{numbered(2, 1, 5)}, []violationKind{reordered}},
		"reported as unsent":         {[]readerLog{numbered(1, 2, 4, 5)}, []violationKind{invented}},
		"never published":            {[]readerLog{numbered(1, 2, 5, 6)}, []violationKind{invented}},
		"garbled":                    {[]readerLog{numbered(1, 2, 5, 0)}, []violationKind{invented}},
		"a gap":                      {[]readerLog{numbered(1, 2, 5), {Errors: []string{"gap"}}}, []violationKind{interrupted, lost}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expect(t, history{Published: [][]status{{confirmed, confirmed, inDoubt, unsent, confirmed}}, ReaderLogs: c.readerLogs}, c.want...)
		})
	}
}

func TestOrderIsPerPublisher(t *testing.T) {
	t.Parallel()
	expect(t, history{
		Published:  [][]status{{confirmed, confirmed}, {confirmed}},
		ReaderLogs: []readerLog{{Deliveries: []delivery{{message: message{0, 1}, place: place{1, 1}}, {message: message{0, 2}, place: place{1, 2}}, {message: message{1, 1}, place: place{1, 3}}}}},
	})
}

func TestCheckReplicas(t *testing.T) {
	t.Parallel()
	first, second := entry{Index: 2, Term: 2, Count: 1, Offset: 1, Checksum: 7}, entry{Index: 3, Term: 2, Count: 1, Offset: 2, Checksum: 8}
	against := func(entries ...entry) history {
		good := replicaLog{Entries: []entry{first, second}}
		return history{Replicas: map[int64][]replicaLog{1: {good, good, {Entries: entries}}}}
	}
	expect(t, against(first, second))
	expect(t, against(first, second, entry{Index: 4, Term: 3, Offset: 2}))
	expect(t, against(first, second, entry{Index: 4, Term: 3, Count: 1, Offset: 3}), diverged)
	expect(t, against(first, entry{Index: 3, Term: 2, Count: 1, Offset: 2, Checksum: 9}), diverged)
	expect(t, against(first, entry{Index: 3, Term: 3, Count: 1, Offset: 2, Checksum: 8}), diverged)
	expect(t, against(first), diverged)
	expect(t, against(), diverged)
}

func TestCheckAdmin(t *testing.T) {
	t.Parallel()
	call := func(v operation, o outcome, began, ended time.Duration) adminCall {
		return adminCall{Operation: v, Queue: "q", Outcome: o, Began: began, Ended: ended}
	}
	for name, c := range map[string]struct {
		calls []adminCall
		legal bool
	}{
		"a whole life": {[]adminCall{
			call(stop, missing, 0, 1), call(create, done, 2, 3), call(start, isRunning, 4, 5), call(stop, done, 6, 7),
			call(stop, isStopped, 8, 9), call(create, exists, 10, 11), call(start, done, 12, 13), call(remove, done, 14, 15),
		}, true},
		"created twice":          {[]adminCall{call(create, done, 0, 3), call(create, done, 1, 2)}, false},
		"a stale refusal":        {[]adminCall{call(create, done, 0, 1), call(stop, missing, 2, 3)}, false},
		"a concurrent refusal":   {[]adminCall{call(create, done, 0, 3), call(stop, missing, 1, 2)}, true},
		"unknown, and never":     {[]adminCall{call(create, unknown, 0, 1), call(stop, missing, 2, 3)}, true},
		"unknown, and late":      {[]adminCall{call(create, unknown, 0, 1), call(stop, missing, 2, 3), call(stop, done, 4, 5)}, true},
		"unknown, and twice":     {[]adminCall{call(create, unknown, 0, 1), call(remove, done, 2, 3), call(remove, done, 4, 5)}, false},
		"refused, and then made": {[]adminCall{call(create, notDone, 0, 1), call(stop, done, 2, 3)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.legal {
				expect(t, history{Admin: c.calls})
			} else {
				expect(t, history{Admin: c.calls}, unlinearizable)
			}
		})
	}
}

func TestAFilteredReaderGetsJustTheWatchedKeys(t *testing.T) {
	t.Parallel()
	filtered := func(numbers ...int) history {
		r := numbered(numbers...)
		r.Filtered = true
		return history{Published: [][]status{slices.Repeat([]status{confirmed}, 4)}, ReaderLogs: []readerLog{r}}
	}
	expect(t, filtered(1, 4))
	expect(t, filtered(1, 2, 4), unwanted)
	expect(t, filtered(1), lost)
}
