package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

// secondsPerMinute converts the rates in flags, which are per second, to those in rules.
const secondsPerMinute = 60

// ruleValue is the value of one flag of scale set, in the unit of the rules.
type ruleValue struct {
	n     int64
	given bool
	parse func(string) (int64, error)
}

func (v *ruleValue) Set(text string) (err error) {
	v.n, err = v.parse(text)
	v.given = true
	return err
}

func (v *ruleValue) String() string { return strconv.FormatInt(v.n, 10) }
func (v *ruleValue) Type() string   { return "rule" }

// givenOr returns the flag's value if it was given, and old otherwise.
func givenOr[T int | int64](v ruleValue, old T) T {
	if v.given {
		return T(v.n)
	}
	return old
}

// ruleFlags are the flags of scale set.
type ruleFlags struct{ producers, throughput, cpu, ram, min, max, cooldown ruleValue }

type ruleFlag struct {
	name  string
	value *ruleValue
	parse func(string) (int64, error)
	usage string
}

func (f *ruleFlags) all() []ruleFlag {
	return []ruleFlag{
		{"max-producers", &f.producers, parseCount, "grow above a mean of `N` publishers per Exchange"},
		{"max-throughput", &f.throughput, parseRate, "grow when an Exchange takes more `bytes/s` of payload, such as 10MB or 10MiB/s"},
		{"max-cpu", &f.cpu, parsePercent, "grow when an Exchange's host uses more than this `percent` of its CPU"},
		{"max-ram", &f.ram, parsePercent, "grow when an Exchange's host uses more than this `percent` of its memory"},
		{"min", &f.min, parseCount, "keep at least `N` Exchanges (default 1)"},
		{"max", &f.max, parseCount, "have at most `N` Exchanges (default: the number of hosts, or 2 if that is more)"},
		{"cooldown", &f.cooldown, parseCooldown, "wait this `duration` after growing, and before shrinking (default 10s and 5m)"},
	}
}

// apply returns the old rules with the given flags in them, or nil if no limit or bound is left.
func (f *ruleFlags) apply(old *client.Rules) *client.Rules {
	rules := orZero(old)
	host, exchange, queue := orZero(rules.Host), orZero(rules.Exchange), orZero(rules.Queue)
	host.CPU, host.RAM = givenOr(f.cpu, host.CPU), givenOr(f.ram, host.RAM)
	exchange.BytesPerMinute = givenOr(f.throughput, exchange.BytesPerMinute)
	queue.Producers = givenOr(f.producers, queue.Producers)
	next := nilIfZero(client.Rules{
		Host: nilIfZero(host), Exchange: nilIfZero(exchange), Queue: nilIfZero(queue),
		Min: givenOr(f.min, rules.Min), Max: givenOr(f.max, rules.Max),
	})
	if next != nil {
		next.Name, next.CooldownMillis = cmp.Or(rules.Name, "default"), givenOr(f.cooldown, rules.CooldownMillis)
	}
	return next
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

func nilIfZero[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

func checkBounds(rules *client.Rules) error {
	if rules != nil && rules.Max > 0 && rules.Min > rules.Max {
		return fmt.Errorf("--min %d is more than --max %d: change one of them", rules.Min, rules.Max)
	}
	return nil
}

func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 0 {
		return 0, errors.New("give a whole number, or 0 to take the rule away")
	}
	return n, nil
}

func parsePercent(text string) (int64, error) {
	n, err := parseCount(strings.TrimSuffix(text, "%"))
	if err != nil || n > 100 {
		return 0, errors.New("give a whole percentage up to 100, such as 80 or 80%")
	}
	return n, nil
}

// parseRate turns bytes a second into bytes a minute.
func parseRate(text string) (int64, error) {
	size := strings.TrimSuffix(text, "/s")
	n, err := units.ParseSize(size)
	roundedAway := n == 0 && strings.ContainsAny(size, "123456789")
	if err != nil || roundedAway || n > math.MaxInt64/secondsPerMinute {
		return 0, errors.New("give bytes a second, such as 500kB, 10MB or 10MiB/s")
	}
	return n * secondsPerMinute, nil
}

// parseCooldown turns a duration into milliseconds.
func parseCooldown(text string) (int64, error) {
	d, err := units.ParseDuration(text)
	if err != nil || d != 0 && d < time.Millisecond {
		return 0, errors.New("give a time such as 30s or 5m, or 0 for the defaults")
	}
	return d.Milliseconds(), nil
}

// describeRules has a row for each limit that is set, and for the bounds and the cooldown.
func describeRules(rules *client.Rules) table {
	if rules == nil {
		return table{{"Scaling:", "no rules"}}
	}
	rows := table{{"Scaling:", fmt.Sprintf("rules %q", rules.Name)}}
	limit := func(label string, n int64, text string) {
		if n > 0 {
			rows = append(rows, []string{label, text})
		}
	}
	host, exchange, queue := orZero(rules.Host), orZero(rules.Exchange), orZero(rules.Queue)
	limit("  Max publishers:", int64(queue.Producers), fmt.Sprintf("%d per Exchange", queue.Producers))
	limit("  Max throughput:", exchange.BytesPerMinute, humanRate(exchange.BytesPerMinute)+" on any Exchange")
	limit("  Max mean throughput:", queue.BytesPerMinute, humanRate(queue.BytesPerMinute)+" per Exchange")
	limit("  Max CPU:", int64(host.CPU), fmt.Sprintf("%d%% of a host", host.CPU))
	limit("  Max RAM:", int64(host.RAM), fmt.Sprintf("%d%% of a host", host.RAM))

	most, cooldown := "the number of hosts (at least 2)", "10s after growing, 5m before shrinking"
	if rules.Max > 0 {
		most = strconv.Itoa(rules.Max)
	}
	if rules.CooldownMillis > 0 {
		cooldown = units.FormatDuration(time.Duration(rules.CooldownMillis) * time.Millisecond)
	}
	return append(rows, []string{"  Exchanges:", fmt.Sprintf("%d to %s", max(rules.Min, 1), most)}, []string{"  Cooldown:", cooldown})
}

// humanRate formats a limit as bytes a second, in decimal or binary units as it was likely written.
func humanRate(bytesPerMinute int64) string {
	switch n := bytesPerMinute / secondsPerMinute; {
	case n == 0:
		return humanBytes(bytesPerMinute) + "/min"
	case n%1000 == 0:
		return humanize.SIWithDigits(float64(n), 3, "B/s")
	default:
		return humanBytes(n) + "/s"
	}
}
