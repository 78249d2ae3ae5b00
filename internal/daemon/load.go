package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"text/tabwriter"

	"github.com/agnivade/levenshtein"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/units"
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
		if file, err = readConfigFile(path); err != nil {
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
	refused, _ := errors.AsType[refusal](err) // any other error blames no setting
	var places []string
	for _, name := range refused.settings {
		if origin := origins[name]; origin != "" && origin != fromFlag {
			places = append(places, origin)
		}
	}
	if len(places) == 0 {
		return err
	}
	return fmt.Errorf("%s: %w", strings.Join(places, ", "), err)
}

// Check validates o, and writes it to w as a TOML file whose comments give each value's origin. It
// may resolve names, but touches no port and no data directory.
func (o Options) Check(w io.Writer, origins Origins, log *slog.Logger) error {
	p, err := o.plan(vfs.OS(), log)
	if err != nil {
		return err
	}
	dataPath, err := p.options.dataPath()
	if err != nil {
		return err
	}
	maxMemory, err := o.memoryLimit(log)
	if err != nil {
		return err
	}
	derived := map[string]string{
		"advertise": p.options.advertised(), "gcm": strings.Join(p.gcms, ","), "data-dir": dataPath, "max-memory": units.FormatSize(maxMemory),
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, s := range o.Settings() {
		comment := cmp.Or(origins[s.Name], "default")
		if s.Value.String() == "" && derived[s.Name] != "" {
			comment += ", which comes to " + derived[s.Name]
		}
		if _, err := fmt.Fprintf(table, "%s = %s\t# %s\n", s.Name, s.Value.toml(), comment); err != nil {
			return err
		}
	}
	return table.Flush()
}

// WarnOfTypos names the variables that are nearly a setting's. Others with the prefix may be roqctl's.
func WarnOfTypos(environment []string, log *slog.Logger) {
	const nearly = 2
	settings := new(Options).Settings()
	for _, variable := range environment {
		name, _, _ := strings.Cut(variable, "=")
		if key, ours := strings.CutPrefix(name, "ROQ_"); ours {
			meant := nearest(settings, strings.ToLower(strings.ReplaceAll(key, "_", "-"))).Variable()
			if distance := levenshtein.ComputeDistance(name, meant); distance > 0 && distance <= nearly {
				log.Warn("ignored an unknown variable", "variable", name, "nearest", meant)
			}
		}
	}
}
