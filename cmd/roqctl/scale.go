package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

func (a *app) scaleSetCommand() *cobra.Command {
	flags := ruleFlags{}
	cmd := &cobra.Command{
		Use:   "set QUEUE",
		Short: "Change the given scaling rules, and keep the others",
		Long: `Change the given scaling rules, and keep the others. A value of 0 takes a rule away.

Limits are per Exchange. The queue grows when one is passed, and shrinks when one Exchange fewer
would stay under 70% of every limit for the whole cooldown.`,
		Example: `  roqctl scale set orders --max-producers 100 --max 8
  roqctl scale set orders --max-throughput 50MB/s --max-cpu 80% --cooldown 30s
  roqctl scale set orders --min 2`,
		PreRunE: func(*cobra.Command, []string) error {
			if len(flags) == 0 {
				return errors.New("give at least one rule, such as --max-producers 100 or --min 2")
			}
			return checkBounds(flags.apply(nil))
		},
		RunE: a.connected(withQueue(func(ctx context.Context, c *client.Client, queue client.Queue, _ []string) error {
			rules := flags.apply(queue.Rules)
			err := checkBounds(rules)
			switch {
			case err != nil:
			case rules == nil && flags["cooldown"] > 0:
				return errors.New("a cooldown alone scales nothing: give a limit too, such as --max-producers 100")
			case rules == nil:
				err = c.ClearRules(ctx, queue.Name)
			default:
				err = c.SetRules(ctx, queue.Name, *rules)
			}
			if err != nil {
				return err
			}
			return a.print(rules, describeRules(rules).String())
		})),
	}
	cmd.Flags().SortFlags = false
	flags.addTo(cmd.Flags())
	return cmd
}

func (a *app) scaleShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "show QUEUE",
		Short:   "Show a queue's scaling rules",
		Example: "  roqctl scale show orders\n  roqctl scale show orders --json | jq .queue.producers",
		RunE: a.connected(withQueue(func(_ context.Context, _ *client.Client, queue client.Queue, _ []string) error {
			return a.print(queue.Rules, describeRules(queue.Rules).String())
		})),
	}
}

func (a *app) scaleClearCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "clear QUEUE",
		Short:   "Remove a queue's scaling rules; it keeps the Exchanges that it has",
		Example: "  roqctl scale clear orders",
		RunE: a.replying(func(ctx context.Context, c *client.Client, args []string) (reply, error) {
			err := c.ClearRules(ctx, args[0])
			return replyf(changeReport{Queue: args[0], Result: "rules cleared"}, "cleared the scaling rules of queue %s\n", args[0]), err
		}),
	}
}

// secondsPerMinute converts the rates in flags, which are per second, to those in rules.
const secondsPerMinute = 60

// ruleFlags has the flags of scale set that were given, by name, in the units of the rules.
type ruleFlags map[string]int64

func (f ruleFlags) addTo(flags *pflag.FlagSet) {
	add := func(name string, parse func(string) (int64, error), usage string) {
		flags.Var(ruleValue{f, name, parse}, name, usage)
	}
	add("max-producers", units.ParseCount, "grow above a mean of `N` publishers per Exchange")
	add("max-throughput", units.ParseRate, "grow when an Exchange takes more `bytes/s` of payload, such as 10MB or 10MiB/s")
	add("max-cpu", units.ParsePercent, "grow when an Exchange's host uses more than this `percent` of its CPU")
	add("max-ram", units.ParsePercent, "grow when an Exchange's host uses more than this `percent` of its memory")
	add("min", units.ParseCount, "keep at least `N` Exchanges (default 1)")
	add("max", units.ParseCount, "have at most `N` Exchanges (default: the number of hosts, or 2 if that is more)")
	add("cooldown", units.ParseCooldown, "wait this `duration` after growing, and before shrinking (default 10s and 5m)")
}

// ruleValue is the [pflag.Value] of one of the ruleFlags.
type ruleValue struct {
	flags ruleFlags
	name  string
	parse func(string) (int64, error)
}

func (v ruleValue) Set(text string) (err error) {
	v.flags[v.name], err = v.parse(text)
	return err
}

func (v ruleValue) String() string { return strconv.FormatInt(v.flags[v.name], 10) }
func (v ruleValue) Type() string   { return "rule" }

// givenOr returns a flag's value if it was given, and old otherwise.
func givenOr[T int | int64](f ruleFlags, name string, old T) T {
	if n, given := f[name]; given {
		return T(n)
	}
	return old
}

// apply returns the old rules with the given flags in them, or nil if no limit or bound is left.
func (f ruleFlags) apply(old *client.Rules) *client.Rules {
	rules := orZero(old)
	host, exchange, queue := orZero(rules.Host), orZero(rules.Exchange), orZero(rules.Queue)
	host.CPU, host.RAM = givenOr(f, "max-cpu", host.CPU), givenOr(f, "max-ram", host.RAM)
	exchange.BytesPerMinute = givenOr(f, "max-throughput", exchange.BytesPerMinute)
	queue.Producers = givenOr(f, "max-producers", queue.Producers)
	next := nilIfZero(client.Rules{
		Host: nilIfZero(host), Exchange: nilIfZero(exchange), Queue: nilIfZero(queue),
		Min: givenOr(f, "min", rules.Min), Max: givenOr(f, "max", rules.Max),
	})
	if next != nil {
		next.Name, next.CooldownMillis = cmp.Or(rules.Name, "default"), givenOr(f, "cooldown", rules.CooldownMillis)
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

// describeRules has a row for each limit that is set, and for the bounds and the cooldown.
func describeRules(rules *client.Rules) table {
	if rules == nil {
		return table{{"Scaling:", "no rules"}}
	}
	rows := table{{"Scaling:", fmt.Sprintf("rules %q", rules.Name)}}
	limit := func(label string, n int64, text string) {
		if n > 0 {
			rows.add(label, text)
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
	rows.add("  Exchanges:", fmt.Sprintf("%d to %s", max(rules.Min, 1), most))
	rows.add("  Cooldown:", cooldown)
	return rows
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
