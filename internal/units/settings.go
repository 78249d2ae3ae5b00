package units

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// This file has the values of scaling rules and groups, which flags and files write in the same way.

const secondsPerMinute = 60

// ParseCount reads the number of a scaling rule.
func ParseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 0 {
		return 0, errors.New("give a whole number, or 0 to take the rule away")
	}
	return n, nil
}

// ParsePercent reads a whole percentage, with or without its sign.
func ParsePercent(text string) (int64, error) {
	n, err := ParseCount(strings.TrimSuffix(text, "%"))
	if err != nil || n > 100 {
		return 0, errors.New("give a whole percentage up to 100, such as 80 or 80%")
	}
	return n, nil
}

// ParseRate reads bytes a second, and returns bytes a minute.
func ParseRate(text string) (int64, error) {
	size := strings.TrimSuffix(text, "/s")
	n, err := ParseSize(size)
	roundedAway := n == 0 && strings.ContainsAny(size, "123456789")
	if err != nil || roundedAway || n > math.MaxInt64/secondsPerMinute {
		return 0, errors.New("give bytes a second, such as 500kB, 10MB or 10MiB/s")
	}
	return n * secondsPerMinute, nil
}

// FormatRoundSize is like [FormatSize], but takes the largest unit, binary or decimal, that gives a whole number.
func FormatRoundSize(n int64) string {
	for _, unit := range []struct {
		name string
		size int64
	}{{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"kB", 1e3}} {
		if n != 0 && n%unit.size == 0 {
			return strconv.FormatInt(n/unit.size, 10) + unit.name
		}
	}
	return strconv.FormatInt(n, 10) + "B"
}

// ParseCooldown reads a duration, and returns its milliseconds.
func ParseCooldown(text string) (int64, error) {
	d, err := ParseDuration(text)
	if err != nil || d != 0 && d < time.Millisecond {
		return 0, errors.New("give a time such as 30s or 5m, or 0 for the defaults")
	}
	return d.Milliseconds(), nil
}

// ParseBackoff reads MIN..MAX, or one duration for a delay that does not grow.
func ParseBackoff(text string) (first, longest time.Duration, err error) {
	low, high, isRange := strings.Cut(text, "..")
	if !isRange {
		high = low
	}
	first, lowErr := ParseDuration(low)
	longest, highErr := ParseDuration(high)
	// A third dot would turn 10m into .10m, and a space in place of the dots would add the two up.
	isMistyped := strings.Contains(text, "...") || !isRange && strings.Contains(strings.TrimSpace(text), " ")
	switch err := cmp.Or(lowErr, highErr); {
	case errors.Is(err, ErrMonths):
		return 0, 0, err
	case err != nil || isMistyped:
		return 0, 0, errors.New("give MIN..MAX with a unit on each side, such as 250ms..10m, or one duration for a fixed delay")
	case first < time.Millisecond:
		return 0, 0, errors.New("the shortest delay is 1ms")
	case first > longest:
		return 0, 0, errors.New("give the shorter delay first")
	}
	return first, longest, nil
}
