// Package units reads and writes sizes and durations as people do.
package units

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// ParseSize reads a number of bytes, such as 4096, 64MiB or "64 mb". A kB is 1000 bytes, a KiB 1024.
func ParseSize(s string) (int64, error) {
	n, err := humanize.ParseBytes(strings.TrimSpace(s))
	// To humanize a comma separates thousands, so it would read 1,5MB as 15 MB.
	if err != nil || n > math.MaxInt64 || strings.Contains(s, ",") {
		return 0, errors.New("want a size such as 65536, 500kB or 1.5MiB")
	}
	return int64(n), nil
}

// FormatSize is the inverse of [ParseSize]. It uses a unit only where that loses nothing.
func FormatSize(n int64) string {
	short := strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(n)))
	if back, err := ParseSize(short); err == nil && back == n {
		return short
	}
	return strconv.FormatInt(n, 10)
}

// CeilMiB rounds a size up to whole MiB.
func CeilMiB(size int64) int64 { return (size + 1<<20 - 1) &^ (1<<20 - 1) }

const day = 24 * time.Hour

var (
	// ErrMonths is the error for an ambiguous unit.
	ErrMonths   = errors.New("the unit M could mean minutes or months: write minutes as m or min, and a month as 30d")
	errDuration = errors.New("want a duration such as 500ms, 10s, 1h30m or 7d")
	shortUnits  = map[string]string{
		"day": "d", "days": "d", "hour": "h", "hours": "h",
		"min": "m", "minute": "m", "minutes": "m", "sec": "s", "second": "s", "seconds": "s",
	}
	// term is one number and its unit, at the start of a text.
	term = regexp.MustCompile(`^([0-9.]+)\s*(\pL+)\s*`)
	// months is a capital M that no hours precede, as they do in 1H30M.
	months = regexp.MustCompile(`^[^hH]*[0-9.]\s*M(\PL|$)`)
)

// ParseDuration reads a duration such as 500ms, "2 h", 7d or 1d12h. A day is 24 hours. It refuses a
// negative one, any number but 0 without a unit, and an M that could mean months.
func ParseDuration(s string) (time.Duration, error) {
	if months.MatchString(s) {
		return 0, ErrMonths
	}
	rest := strings.ToLower(strings.TrimSpace(s))
	if rest == "0" {
		return 0, nil
	}
	var total time.Duration
	for {
		match := term.FindStringSubmatch(rest)
		if match == nil {
			return 0, errDuration
		}
		unit, times := cmp.Or(shortUnits[match[2]], match[2]), int64(1)
		if unit == "d" { // Package time knows no days.
			unit, times = "h", 24
		}
		d, err := time.ParseDuration(match[1] + unit)
		if err != nil || int64(d) > int64(math.MaxInt64-total)/times {
			return 0, errDuration
		}
		total += time.Duration(int64(d) * times)
		if rest = rest[len(match[0]):]; rest == "" {
			return total, nil
		}
	}
}

// FormatDuration is the inverse of [ParseDuration]. It leaves out the units that count zero.
func FormatDuration(d time.Duration) string {
	if d <= 0 {
		return d.String()
	}
	var text string
	take := func(unit time.Duration, name string) {
		if d >= unit {
			text += strconv.FormatInt(int64(d/unit), 10) + name
			d %= unit
		}
	}
	take(day, "d")
	take(time.Hour, "h")
	take(time.Minute, "m")
	if d > 0 {
		text += d.String()
	}
	return text
}
