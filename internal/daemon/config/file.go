package config

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/tomlfile"
)

const maxConfigFile = 1 << 20

// entry is a value as its flag would take it, and where it was written.
type entry struct{ text, origin string }

// readConfigFile returns a file's entries by the names of their settings. It tries every value, so
// that a bad one does not lie hidden behind a flag.
func readConfigFile(path string) (map[string]entry, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the file of --config: %w", err)
	}
	defer file.Close()
	top, err := tomlfile.Read(path, file, maxConfigFile)
	if err != nil {
		return nil, err
	}
	all := new(settings.Options).Settings()
	entries := map[string]entry{}
	for _, value := range top.Items {
		origin, key := fmt.Sprintf("%s:%d", path, value.Line), value.Key
		for value.Kind == tomlfile.Table && !value.HasHeader && len(value.Items) > 0 {
			value = value.Items[0]
			key += "." + value.Key
		}
		if value.HasHeader {
			return nil, fmt.Errorf("%s: the file has no sections; remove [%s]", origin, key)
		}
		name := strings.ReplaceAll(key, "_", "-")
		s := nearest(all, name)
		if s.Name != name {
			return nil, fmt.Errorf("%s: unknown key %q; the nearest valid key is %q", origin, key, s.Name)
		}
		if first, twice := entries[name]; twice {
			return nil, fmt.Errorf("%s: %s is set at %s already; keep one", origin, name, first.origin)
		}
		if err := setFromTOML(s.Value, value); err != nil {
			return nil, fmt.Errorf("%s: bad value for %s: %w", origin, name, err)
		}
		entries[name] = entry{s.Value.String(), origin}
	}
	return entries, nil
}

func nearest(all []settings.Setting, name string) settings.Setting {
	var names []string
	for _, s := range all {
		names = append(names, s.Name)
	}
	return all[slices.Index(names, tomlfile.Nearest(names, name))]
}

func setFromTOML(v *settings.Value, given *tomlfile.Value) error {
	switch {
	case v.Shape() == settings.ShapeList:
		texts, ok := given.Strings()
		if !ok {
			return errors.New(`want an array of strings, such as ["a", "b"]`)
		}
		return v.Set(strings.Join(texts, ","))
	case given.Kind == tomlfile.String, given.Kind == tomlfile.Bare && v.Shape() != settings.ShapeString:
		return v.Set(given.Text)
	}
	return errors.New("want a string in quotes")
}

// asTOML returns a value as a file writes it.
func asTOML(v *settings.Value) string {
	switch v.Shape() {
	case settings.ShapeBare:
		return v.String()
	case settings.ShapeList:
		var items []string
		for item := range strings.FieldsFuncSeq(v.String(), func(r rune) bool { return r == ',' }) {
			items = append(items, tomlfile.Quote(strings.TrimSpace(item)))
		}
		return "[" + strings.Join(items, ", ") + "]"
	default:
		return tomlfile.Quote(v.String())
	}
}
