package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/roq-go/roq/internal/units"
)

const maxConfigFile = 1 << 20

// entry is a value as its flag would take it, and where it was written.
type entry struct{ text, origin string }

// readConfigFile returns a file's entries by the names of their settings. It tries every value, so
// that a bad one does not lie hidden behind a flag.
func readConfigFile(path string) (map[string]entry, error) {
	data, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the file of --config: %w", err)
	}
	var values map[string]any
	if err := toml.Unmarshal(data, &values); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			path += ":" + strconv.Itoa(line)
		}
		return nil, fmt.Errorf(`%s: %w; write each key once, as key = "value", with the quotes`, path, err)
	}

	settings := new(Options).Settings()
	entries := map[string]entry{}
	var parser unstable.Parser // Only this parser knows the line of each key.
	for parser.Reset(data); parser.NextExpression(); {
		key, line := keyOf(&parser)
		origin := fmt.Sprintf("%s:%d", path, line)
		if parser.Expression().Kind != unstable.KeyValue {
			return nil, fmt.Errorf("%s: the file has no sections; remove [%s]", origin, key)
		}
		name := strings.ReplaceAll(key, "_", "-")
		s := nearest(settings, name)
		if s.Name != name {
			return nil, fmt.Errorf("%s: unknown key %q; the nearest valid key is %q", origin, key, s.Name)
		}
		if first, twice := entries[name]; twice {
			return nil, fmt.Errorf("%s: %s is set at %s already; keep one", origin, name, first.origin)
		}
		if err := s.Value.setTOML(values[key]); err != nil {
			return nil, fmt.Errorf("%s: bad value for %s: %w", origin, name, err)
		}
		entries[name] = entry{s.Value.String(), origin}
	}
	return entries, parser.Error()
}

// readText returns a file as UTF-8, whichever byte-order mark it has.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, encoding.BOMOverride(transform.Nop)), maxConfigFile+1))
	if len(data) > maxConfigFile {
		return nil, fmt.Errorf("%s is larger than %s", path, units.FormatSize(maxConfigFile))
	}
	return data, err
}

func keyOf(parser *unstable.Parser) (key string, line int) {
	var parts []string
	for keys := parser.Expression().Key(); keys.Next(); {
		parts = append(parts, string(keys.Node().Data))
		line = parser.Shape(keys.Node().Raw).Start.Line
	}
	return strings.Join(parts, "."), line
}

func nearest(settings []Setting, name string) Setting {
	name = strings.ToLower(name)
	return slices.MinFunc(settings, func(a, b Setting) int {
		return cmp.Compare(levenshtein.ComputeDistance(a.Name, name), levenshtein.ComputeDistance(b.Name, name))
	})
}

// setTOML is Set for a decoded TOML value.
func (v *Value) setTOML(value any) error {
	if text, ok := value.(string); ok {
		return v.Set(text)
	}
	switch v.shape {
	case shapeString:
		return errors.New("want a string in quotes")
	case shapeList:
		items, ok := value.([]any)
		texts := make([]string, len(items))
		for i := 0; ok && i < len(items); i++ {
			texts[i], ok = items[i].(string)
		}
		if !ok {
			return errors.New(`want an array of strings, such as ["a", "b"]`)
		}
		return v.Set(strings.Join(texts, ","))
	default:
		if number, ok := value.(float64); ok {
			return v.Set(strconv.FormatFloat(number, 'f', -1, 64))
		}
		return v.Set(fmt.Sprint(value))
	}
}

// toml returns the value as a file writes it.
func (v *Value) toml() string {
	switch v.shape {
	case shapeBare:
		return v.String()
	case shapeList:
		var items []string
		for item := range strings.FieldsFuncSeq(v.String(), func(r rune) bool { return r == ',' }) {
			items = append(items, quoteTOML(strings.TrimSpace(item)))
		}
		return "[" + strings.Join(items, ", ") + "]"
	default:
		return quoteTOML(v.String())
	}
}

// quoteTOML differs from strconv.Quote in using only the escapes that TOML has.
func quoteTOML(s string) string {
	quoted := []byte{'"'}
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			quoted = append(quoted, '\\', byte(r))
		case unicode.IsControl(r):
			quoted = fmt.Appendf(quoted, `\u%04X`, r)
		default:
			quoted = append(quoted, string(r)...)
		}
	}
	return string(quoted) + `"`
}
