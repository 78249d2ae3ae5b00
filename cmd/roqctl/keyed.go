package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/units"
)

const kindKeyed = "keyed"

// keyedFlags holds the settings of a keyed queue. Those that were not given stay zero.
type keyedFlags struct {
	keyed    bool
	settings client.Keyed
}

func (f *keyedFlags) add(cmd *cobra.Command) {
	flags, s := cmd.Flags(), &f.settings
	flags.BoolVar(&f.keyed, "keyed", false, "give each key one order, whoever publishes it; this implies --durable and --no-plain-ports")
	flags.Func("key-parts", "order by the first `N` dot-separated parts of a key (default: the whole key)", func(text string) (err error) {
		s.Parts, err = notation.ParseKeyParts(text)
		return err
	})
	flags.Func("dedupe-window", "recognise a repeated ID for this `duration` (default 10m)", func(text string) (err error) {
		s.DedupeWindowMillis, err = notation.ParseDedupeWindow(text)
		return err
	})
	flags.BoolVar(&s.KeepLast, "keep-last", false, "keep each key's newest message beyond retention, for 'roqctl get'")
	for _, flag := range []string{"key-parts", "dedupe-window"} {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.NoFileCompletions))
	}
}

func keyedSettings() []string { return []string{"key-parts", "dedupe-window", "keep-last"} }

// explainFixedKeys answers a flag of 'queue create' that 'queue set' lacks.
func explainFixedKeys(_ *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && slices.Contains(append(keyedSettings(), kindKeyed), unknown.GetSpecifiedName()) {
		return fmt.Errorf("--%s cannot be changed: create another queue", unknown.GetSpecifiedName())
	}
	return err
}

// forNewQueue returns the settings of a new keyed queue, or nil for another kind.
func (f *keyedFlags) forNewQueue(given func(flag string) bool) (*client.Keyed, error) {
	if f.keyed {
		return &f.settings, nil
	}
	for _, flag := range keyedSettings() {
		if given(flag) {
			return nil, fmt.Errorf("only a keyed queue has --%s: add --keyed", flag)
		}
	}
	return nil, nil
}

// keyedDiffers reports whether a setting that was given is not the one that a queue has.
func keyedDiffers(given, has client.Keyed) bool {
	return differs(given.Parts, has.Parts) || differs(given.DedupeWindowMillis, has.DedupeWindowMillis) || differs(given.KeepLast, has.KeepLast)
}

func isKeyed(q client.Queue) bool { return q.Keyed != nil }

func kindOf(q client.Queue) string {
	switch {
	case isKeyed(q):
		return kindKeyed
	case isDurable(q):
		return "durable"
	}
	return "transient"
}

// describeKeyed says what a keyed queue does with its keys, as the end of a sentence about it.
func describeKeyed(k client.Keyed) string {
	order, window := describeOrderingKey(k), units.FormatDuration(k.DedupeWindow())
	if k.KeepLast {
		return fmt.Sprintf("orders by %s, remembers IDs for %s, and keeps each key's last value", order, window)
	}
	return fmt.Sprintf("orders by %s, and remembers IDs for %s", order, window)
}

func describeOrderingKey(k client.Keyed) string {
	switch k.Parts {
	case 0:
		return "the whole key"
	case 1:
		return "the first part of a key"
	}
	return "the first " + strconv.Itoa(k.Parts) + " parts of a key"
}
