package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"text/tabwriter"

	"github.com/agnivade/levenshtein"
)

const fromFlag = "flag"

// Origins say, by a setting's name, where its value came from: "flag", a variable's name, or
// "file:line". A setting that has its default is absent.
type Origins map[string]string

// Load gives each setting that no flag has set its value from the environment, or else from the
// TOML file at path, if there is one.
func (o *Options) Load(flagged func(name string) bool, getenv func(string) string, path string) (Origins, error) {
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
	blamed, _ := errors.AsType[settingError](err) // Any other error blames no setting.
	var places []string
	for _, name := range blamed.settings {
		if origin := origins[name]; origin != "" && origin != fromFlag {
			places = append(places, origin)
		}
	}
	if len(places) == 0 {
		return err
	}
	return fmt.Errorf("%s: %w", strings.Join(places, ", "), err)
}

// Print writes o as a TOML file whose comments give each value's origin. For a setting that is left empty,
// they also give what it comes to, if derived has that under the setting's name.
func (o Options) Print(w io.Writer, origins Origins, derived map[string]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, s := range o.Settings() {
		comment := cmp.Or(origins[s.Name], "default")
		if s.Value.String() == "" && derived[s.Name] != "" {
			comment += ", which comes to " + derived[s.Name]
		}
		fmt.Fprintf(table, "%s = %s\t# %s\n", s.Name, s.Value.toml(), comment) // Nothing reaches w before Flush.
	}
	return table.Flush()
}

// WarnOfTypos logs the variables whose names are nearly a setting's. Others that start with ROQ_ may be roqctl's.
func WarnOfTypos(environment []string, logger *slog.Logger) {
	const nearly = 2
	settings := new(Options).Settings()
	for _, variable := range environment {
		name, _, _ := strings.Cut(variable, "=")
		if key, ours := strings.CutPrefix(name, "ROQ_"); ours {
			meant := nearest(settings, strings.ToLower(strings.ReplaceAll(key, "_", "-"))).Variable()
			if distance := levenshtein.ComputeDistance(name, meant); distance > 0 && distance <= nearly {
				logger.Warn("ignored an unknown variable", "variable", name, "nearest", meant)
			}
		}
	}
}
