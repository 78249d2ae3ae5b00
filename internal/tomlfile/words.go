package tomlfile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// Name returns the value's key as a flag would be spelled, since a file may have underscores in place of hyphens.
func (v *Value) Name() string { return strings.ReplaceAll(v.Key, "_", "-") }

// Strings returns the elements of an array of strings, or a lone string. It returns false for any other value.
func (v *Value) Strings() ([]string, bool) {
	if v.Kind == String {
		return []string{v.Text}, true
	}
	var texts []string
	for _, item := range v.Items {
		if item.Kind != String {
			return nil, false
		}
		texts = append(texts, item.Text)
	}
	return texts, v.Kind == Array
}

// Nearest returns the valid name that a mistyped one is most like.
func Nearest(valid []string, name string) string {
	name = strings.ToLower(fmt.Sprintf("%.64s", name)) // The comparison costs time for each letter.
	return slices.MinFunc(valid, func(a, b string) int {
		return cmp.Compare(levenshtein.ComputeDistance(a, name), levenshtein.ComputeDistance(b, name))
	})
}

// Quote differs from strconv.Quote in using only the escapes that TOML has.
func Quote(s string) string {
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

var bareKey = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// QuoteKey quotes a key if it needs that, as one with a dot does.
func QuoteKey(key string) string {
	if bareKey.MatchString(key) {
		return key
	}
	return Quote(key)
}
