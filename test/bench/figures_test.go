package main

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestSpread(t *testing.T) {
	t.Parallel()
	for want, values := range map[spread][]float64{{4, 4, 4}: {4}, {2, 1, 9}: {9, 1, 2}, {3, 1, 9}: {4, 9, 1, 2}} {
		if got := spreadOf(values); got != want {
			t.Errorf("the spread of %v is %v, want %v", values, got, want)
		}
	}
}

func TestPermille(t *testing.T) {
	t.Parallel()
	var delays []time.Duration
	for i := range time.Duration(200) {
		delays = append(delays, i+1)
	}
	got := []time.Duration{permille(delays, 500), permille(delays, 990), permille(delays, 999), permille(delays[:1], 990)}
	if want := []time.Duration{100, 198, 200, 1}; !slices.Equal(got, want) {
		t.Errorf("got %d, want %d", got, want)
	}
}

func TestEachContenderBeginsARound(t *testing.T) {
	t.Parallel()
	for round, want := range []string{"abc", "bca", "cab", "abc"} {
		if got := string(rotated([]byte("abc"), round)); got != want {
			t.Errorf("round %d is %s, want %s", round, got, want)
		}
	}
}

// example has rates whose ratios are 10, 2 and 3 round by round, while the ratio of their medians is 4.
func example() result {
	turns := func(p50 time.Duration, counts ...int64) (samples []sample) {
		for _, count := range counts {
			samples = append(samples, sample{Messages: count, Elapsed: time.Millisecond, P50: p50})
		}
		return samples
	}
	goals := []goal{{multiple, natsName, "A & B", 3.5}, {medianDelay, natsName, "p50", 0.7}, {share, relay, "absent", 0.7}}
	return result{benchmark{title: "Case", goals: goals}, map[string][]sample{
		roq: turns(20*time.Microsecond, 1000, 400, 300), natsName: turns(40*time.Microsecond, 100, 200, 100),
	}}
}

func TestGoalRows(t *testing.T) {
	t.Parallel()
	r := example()
	for i, want := range []string{
		"Case|A & B|400k|100k|3.00× (2.00×–10.0×)|≥ 3.5×|missed",
		"Case|p50|20.0 µs|40.0 µs|0.50×|≤ 0.7×|met",
		"Case|absent|400k|skipped||≥ 70%|skipped",
	} {
		if got := strings.Join(goalRow(r, r.goals[i]), "|"); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestChartHasABarForEachRatio(t *testing.T) {
	t.Parallel()
	var svg struct {
		Rects []struct {
			Class string `xml:"class,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(chart([]result{example()})), &svg); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, rect := range svg.Rects {
		got = append(got, rect.Class)
	}
	if want := []string{"page", "missed", "target", "met", "target"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyTheTableIsRewritten(t *testing.T) {
	t.Parallel()
	got, err := betweenMarkers("a\n"+beginMarker+"\nold\n"+endMarker+"\nz", "new\n")
	if want := "a\n" + beginMarker + "\n\nnew\n\n" + endMarker + "\nz"; err != nil || got != want {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
	for _, page := range []string{"", beginMarker, endMarker, endMarker + beginMarker} {
		if _, err := betweenMarkers(page, "new"); err == nil {
			t.Errorf("%q was received for a page with markers", page)
		}
	}
}
