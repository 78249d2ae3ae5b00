// Package config reads a roqd's settings from flags, the environment and a TOML file, and prints them as such a file.
package config

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"text/tabwriter"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"

	"github.com/roq-go/roq/internal/daemon/plan"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/storage/vfs"
)

const fromFlag = "flag"

// Origins say, by a setting's name, where its value came from: "flag", a variable's name, or
// "file:line". A setting that has its default is absent.
type Origins map[string]string

// AddFlags defines a flag for each setting, with the value in o as its default.
func AddFlags(o *settings.Options, flags *pflag.FlagSet) {
	for _, s := range o.Settings() {
		flag := flags.VarPF(s.Value, s.Name, "", s.Usage)
		if s.Value.Type() == settings.SwitchType {
			flag.NoOptDefVal = "true"
		}
	}
}

// Load gives each setting that no flag has set its value from the environment, or else from the
// TOML file at path, if there is one.
func Load(o *settings.Options, flagged func(name string) bool, getenv func(string) string, path string) (Origins, error) {
	var file map[string]entry
	if path != "" {
		var err error
		file, err = readConfigFile(path)
		if err != nil {
			return nil, err
		}
	}
	origins := Origins{}
	for _, s := range o.Settings() {
		given, ok := file[s.Name]
		if text := getenv(s.Variable()); text != "" {
			given, ok = entry{text, s.Variable()}, true
		}
		if flagged(s.Name) {
			origins[s.Name] = fromFlag
		} else if ok {
			if err := s.Value.Set(given.text); err != nil {
				return nil, fmt.Errorf("invalid value %q for %s: %w", given.text, given.origin, err)
			}
			origins[s.Name] = given.origin
		}
	}
	return origins, nil
}

// Explain adds to an error about settings the lines and variables that gave them.
func (origins Origins) Explain(err error) error {
	var places []string
	for _, name := range settings.Blamed(err) {
		if origin := origins[name]; origin != "" && origin != fromFlag {
			places = append(places, origin)
		}
	}
	if len(places) == 0 {
		return err
	}
	return fmt.Errorf("%s: %w", strings.Join(places, ", "), err)
}

// Check validates o, and writes it as a TOML file. The comments give each value's origin, and what a setting
// that is left empty comes to.
func Check(w io.Writer, o settings.Options, origins Origins, logger *slog.Logger) error {
	p, err := plan.New(o, vfs.OS(), logger)
	if err != nil {
		return err
	}
	derived, err := p.Derived(logger)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, s := range o.Settings() {
		comment := cmp.Or(origins[s.Name], "default")
		if s.Value.String() == "" && derived[s.Name] != "" {
			comment += ", which comes to " + derived[s.Name]
		}
		fmt.Fprintf(table, "%s = %s\t# %s\n", s.Name, asTOML(s.Value), comment) // Nothing reaches w before Flush.
	}
	return table.Flush()
}

// WarnOfTypos logs the variables whose names are nearly a setting's. Others that start with ROQ_ may be roqctl's.
func WarnOfTypos(environment []string, logger *slog.Logger) {
	const nearly = 2
	all := new(settings.Options).Settings()
	for _, variable := range environment {
		name, _, _ := strings.Cut(variable, "=")
		if key, ours := strings.CutPrefix(name, "ROQ_"); ours {
			meant := nearest(all, strings.ToLower(strings.ReplaceAll(key, "_", "-"))).Variable()
			if distance := levenshtein.ComputeDistance(name, meant); distance > 0 && distance <= nearly {
				logger.Warn("ignored an unknown variable", "variable", name, "nearest", meant)
			}
		}
	}
}
