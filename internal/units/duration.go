package units

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	// ErrMonths is the error for an ambiguous unit.
	ErrMonths   = errors.New("the unit M could mean minutes or months: write minutes as m or min, and a month as 30d")
	errDuration = errors.New("want a duration such as 500ms, 10s, 1h30m or 7d")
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
		unit, times := standardUnit(match[2])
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

// standardUnit expresses a unit as a multiple of one that package time knows.
func standardUnit(name string) (unit string, times int64) {
	switch name {
	case "d", "day", "days":
		return "h", 24
	case "hour", "hours":
		return "h", 1
	case "min", "minute", "minutes":
		return "m", 1
	case "sec", "second", "seconds":
		return "s", 1
	}
	return name, 1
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
