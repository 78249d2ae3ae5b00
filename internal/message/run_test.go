package message

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// TestScanRunAgreesWithALookUpOfEachMessage changes the filter between scans, so a stale cache would show.
func TestScanRunAgreesWithALookUpOfEachMessage(t *testing.T) {
	t.Parallel()
	const maxPayload = 300
	taken, cached := 0, 0
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		stem := strings.Repeat("k", []int{0, 5, 27, 28, 29, 40}[seed%6])
		word := func(length int) (w string) {
			for range length {
				w += string("a\x00."[random.IntN(3)])
			}
			return stem + w
		}
		var chunk []byte
		for range 600 {
			frames := []string{word(4), "id", strings.Repeat("\x01", random.IntN(maxPayload+1))}
			switch random.IntN(100) {
			case 0, 1, 2:
				frames[0] = word(random.IntN(6))
			case 3:
				frames[1] = strings.Repeat("i", random.IntN(260))
			case 4:
				frames[2] = strings.Repeat("p", maxPayload+1)
			case 5:
				frames = append(frames, "sendtime")
			case 6:
				frames = frames[:2]
			}
			chunk = append(chunk, encode(frames...)...)
		}
		var filter Filter[int]
		for subscriber := range 4 {
			prefix, pattern := word(random.IntN(7)), stem+[]string{"a.*", "a.>", "aa.a"}[random.IntN(3)]
			filter.Add(prefix, subscriber)
			if seed%4 == 0 {
				filter.AddPattern(pattern, subscriber)
			}
			for range 2 {
				taken += checkRuns(t, &filter, chunk[:len(chunk)-random.IntN(200)], maxPayload)
			}
			cached += len(filter.cache)
			if random.IntN(2) == 0 {
				filter.Remove(prefix, subscriber)
				checkRuns(t, &filter, chunk, maxPayload)
				filter.RemovePattern(pattern, subscriber)
				checkRuns(t, &filter, chunk, maxPayload)
			}
		}
	}
	if taken == 0 || cached == 0 {
		t.Errorf("the runs took %d messages, and the caches had %d slots", taken, cached)
	}
}

// checkRuns returns how many messages the runs have taken.
func checkRuns(t *testing.T, filter *Filter[int], b []byte, maxPayload int) (taken int) {
	var l Layout
	next := func() bool { complete, _ := l.Scan(b, len(b)); return complete }
	for next() {
		m := filter.Find(l.Key(b))
		got, want := filter.ScanRun(b, &m, maxPayload), Run{}
		if got == want {
			b = b[l.Size:]
		}
		for ; want.Count < got.Count; b = b[l.Size:] {
			if !next() || l.Frames != 3 || !l.Valid(maxPayload) || filter.Find(l.Key(b)).Node != m.Node {
				t.Fatalf("a run took %.60q", b)
			}
			want = Run{want.Count + 1, want.PayloadBytes + l.PayloadSize(), want.Size + l.Size}
		}
		if got != want {
			t.Fatalf("a run is %+v, want %+v", got, want)
		}
		taken += got.Count
	}
	return taken
}

func TestAFilterKeepsFewResults(t *testing.T) {
	t.Parallel()
	const parts = 12
	var filter Filter[int]
	for i := range parts {
		filter.AddPattern(strings.Repeat("*.", i)+"1.>", i)
	}
	for n := range 1 << parts {
		digits := fmt.Sprintf("%0*b", parts, n)
		key := strings.Join(strings.Split(digits+"x", ""), ".")
		if got := slices.Collect(filter.Find([]byte(key)).Node.Subscribers); len(got) != strings.Count(digits, "1") {
			t.Fatalf("%q matches %v", key, got)
		}
		if kept := len(filter.patterns.joined); kept > 2*minCacheSlots {
			t.Fatalf("%d patterns keep %d results", parts, kept)
		}
	}
}

func TestPrintableLengthFindsAnyByteAnywhere(t *testing.T) {
	t.Parallel()
	for c := range 256 {
		for at := range 20 {
			b := bytes.Repeat([]byte(" ~"), 10)
			b[at] = byte(c)
			want := len(b)
			if c < ' ' || c > '~' {
				want = at
			}
			if got := printableLength(b); got != want {
				t.Fatalf("%q has %d, want %d", b, got, want)
			}
		}
	}
}

func TestHeaderOfMatchesWholeNames(t *testing.T) {
	t.Parallel()
	block := (&Attributes{Headers: Headers("a:b:c\nab:2\nz:\n"), TTL: 1, ID: []byte("id")}).AppendBlock(nil)
	for name, want := range map[string]string{"a": "b:c", "AB": "2", "a:b": "", "z": "", "b": "", "": "", "longer-than-all": ""} {
		if got := HeaderOf(block, name); string(got) != want || HeaderOf(nil, name) != nil {
			t.Errorf("%q is %q, want %q", name, got, want)
		}
	}
}
