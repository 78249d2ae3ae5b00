package settings

import (
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/roq-go/roq/internal/units"
)

// SwitchType is what pflag calls a flag that needs no value.
const SwitchType = "bool"

// Shape is how a TOML file writes a value. A string, as the flag would take it, is always accepted.
type Shape int

// The shapes.
const (
	ShapeString   Shape = iota
	ShapeBare           // a number or a boolean
	ShapeQuantity       // a string with a unit, or a number
	ShapeList           // an array of strings, which the flag joins with commas
)

// Value converts between one field of the [Options] and its text. It is a pflag.Value.
type Value struct {
	placeholder string
	shape       Shape
	get         func() string
	set         func(string) error
}

// Type returns the word that stands for the value in help.
func (v *Value) Type() string { return v.placeholder }

// Shape returns how a file writes the value.
func (v *Value) Shape() Shape { return v.shape }

func (v *Value) String() string { return v.get() }

// Set changes the field, unless the text is bad.
func (v *Value) Set(text string) error { return v.set(text) }

func bind[T any](field *T, placeholder string, shape Shape, parse func(string) (T, error), format func(T) string) *Value {
	set := func(text string) error {
		value, err := parse(text)
		if err == nil {
			*field = value
		}
		return err
	}
	return &Value{placeholder, shape, func() string { return format(*field) }, set}
}

func text[T ~string](field *T, placeholder string) *Value {
	return bind(field, placeholder, ShapeString, func(s string) (T, error) { return T(s), nil }, func(t T) string { return string(t) })
}

func list(field *string, placeholder string) *Value {
	v := text(field, placeholder)
	v.shape = ShapeList
	return v
}

func number(field *int, placeholder string) *Value {
	return bind(field, placeholder, ShapeBare, parseNumber, strconv.Itoa)
}

func toggle(field *bool) *Value {
	return bind(field, SwitchType, ShapeBare, parseSwitch, strconv.FormatBool)
}

func size(field *int64) *Value {
	return bind(field, "SIZE", ShapeQuantity, units.ParseSize, units.FormatSize)
}

// optionalSize is a size that is written as nothing while it is left to its default.
func optionalSize(field *int64) *Value {
	parse := func(s string) (int64, error) {
		if s == "" {
			return 0, nil
		}
		n, err := units.ParseSize(s)
		if err == nil && n == 0 {
			err = errors.New("want more than 0, or leave it out for the default")
		}
		return n, err
	}
	format := func(n int64) string {
		if n == 0 {
			return ""
		}
		return units.FormatSize(n)
	}
	return bind(field, "SIZE", ShapeQuantity, parse, format)
}

func duration(field *time.Duration) *Value {
	return bind(field, "DURATION", ShapeQuantity, units.ParseDuration, units.FormatDuration)
}

func parseNumber(s string) (int, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(s), 10, 32)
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

func parsePortRange(s string) (PortRange, error) {
	low, high, _ := strings.Cut(s, "-")
	first, firstErr := parseNumber(low)
	last, lastErr := parseNumber(high)
	if firstErr != nil || lastErr != nil || first > last {
		return PortRange{}, errors.New("want a range such as 5500-7999, with the lower port first")
	}
	return PortRange{first, last}, nil
}

func parseLevel(s string) (slog.Level, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(s)) != nil {
		return 0, errors.New("want debug, info, warn or error")
	}
	return level, nil
}

func formatLevel(level slog.Level) string { return strings.ToLower(level.String()) }
