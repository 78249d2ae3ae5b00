package node

import (
	"errors"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
)

// switchType is what pflag calls a flag that needs no value.
const switchType = "bool"

// binding converts between one field and its text.
type binding[T any] struct {
	field       *T
	placeholder string
	parse       func(string) (T, error)
	format      func(T) string
}

func bind[T any](field *T, placeholder string, parse func(string) (T, error), format func(T) string) pflag.Value {
	return binding[T]{field, placeholder, parse, format}
}

func (b binding[T]) Type() string   { return b.placeholder }
func (b binding[T]) String() string { return b.format(*b.field) }

func (b binding[T]) Set(s string) error {
	value, err := b.parse(s)
	if err == nil {
		*b.field = value
	}
	return err
}

func text[T ~string](field *T, placeholder string) pflag.Value {
	return bind(field, placeholder, func(s string) (T, error) { return T(s), nil }, func(t T) string { return string(t) })
}

func number(field *int, placeholder string) pflag.Value {
	return bind(field, placeholder, parseNumber, strconv.Itoa)
}

func size(field *int64) pflag.Value { return bind(field, "SIZE", parseSize, formatSize) }

func parseNumber(s string) (int, error) {
	n, err := strconv.ParseInt(s, 10, 32)
	if err != nil {
		return 0, errors.New("want a whole number of at most nine digits")
	}
	return int(n), nil
}

func parseSwitch(s string) (bool, error) {
	on, err := strconv.ParseBool(s)
	if err != nil {
		return false, errors.New("want true or false")
	}
	return on, nil
}

func parseDuration(s string) (time.Duration, error) {
	d, err := time.ParseDuration(s)
	if err != nil {
		return 0, errors.New("want a duration such as 500ms, 10s or 1m")
	}
	return d, nil
}

func parsePortRange(s string) (PortRange, error) {
	low, high, _ := strings.Cut(s, "-")
	first, firstErr := parseNumber(low)
	last, lastErr := parseNumber(high)
	if firstErr != nil || lastErr != nil || first > last {
		return PortRange{}, errors.New("want a range such as 5500-7999, with the lower port first")
	}
	return PortRange{first, last}, nil
}

func parseSize(s string) (int64, error) {
	n, err := humanize.ParseBytes(s)
	// To humanize a comma separates thousands, so it would read 1,5MB as 15 MB.
	if err != nil || n > math.MaxInt64 || strings.Contains(s, ",") {
		return 0, errors.New("want a size such as 65536, 500kB or 1.5MiB")
	}
	return int64(n), nil
}

// formatSize uses a unit only where that loses nothing.
func formatSize(n int64) string {
	short := strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(n)))
	if back, err := parseSize(short); err == nil && back == n {
		return short
	}
	return strconv.FormatInt(n, 10)
}

func parseLevel(s string) (slog.Level, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(s)) != nil {
		return 0, errors.New("want debug, info, warn or error")
	}
	return level, nil
}

func formatLevel(level slog.Level) string { return strings.ToLower(level.String()) }
