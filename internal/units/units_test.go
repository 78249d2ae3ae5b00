package units

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestSizes(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]int64{"4096": 4096, "64MiB": 64 << 20, " 64 mb ": 64e6, "1.5KiB": 1536} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("%q gives %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "1,5MB", "9EiB", "lots"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q gives %d; want an error", text, got)
		}
	}
}

func TestDurations(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"0": "0s", "7d": "7d", "36h": "1d12h", "1d 12h": "1d12h", "2 h": "2h", "1.5D": "1d12h",
		"5 min": "5m", "90s": "1m30s", "1500ms": "1.5s", "7 days": "7d", "1H30M": "1h30m", "5MIN": "5m", "20MS": "20ms",
	} {
		if got, err := ParseDuration(text); err != nil || FormatDuration(got) != want {
			t.Errorf("%q gives %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "60", "-1s", "1 2h", "1h30", "d", "1,5h", "1y", "1M", "6 M", "1M2d", "1d1M", "1mo", "106752d", "106751d24h"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q gives %v; want an error", text, got)
		}
	}
}

func TestFormattingLosesNothing(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64Min(0).Draw(t, "n")
		if got, err := ParseDuration(FormatDuration(time.Duration(n))); err != nil || got != time.Duration(n) {
			t.Fatalf("the duration comes back as %d, %v", got, err)
		}
		if got, err := ParseSize(FormatSize(n >> 11)); err != nil || got != n>>11 {
			t.Fatalf("the size comes back as %d, %v", got, err)
		}
	})
}
