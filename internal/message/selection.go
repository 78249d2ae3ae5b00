package message

import (
	"fmt"
	"slices"
)

// Selection is the keys that have one of some prefixes, or match one of some patterns.
type Selection struct {
	// Both are sorted, and have no repeats.
	prefixes, patterns []string
}

// Select returns the selection of these prefixes and patterns. With neither, it has all keys.
func Select(prefixes, patterns []string) Selection {
	if len(prefixes)+len(patterns) == 0 {
		prefixes = []string{""}
	}
	set := func(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }
	return Selection{set(prefixes), set(patterns)}
}

// Equal reports whether a and b have the same prefixes and the same patterns.
func (a Selection) Equal(b Selection) bool {
	return slices.Equal(a.prefixes, b.prefixes) && slices.Equal(a.patterns, b.patterns)
}

// String describes the selection for an error message.
func (a Selection) String() string {
	switch {
	case len(a.patterns) == 0 && slices.Equal(a.prefixes, []string{""}):
		return "all keys"
	case len(a.patterns) == 0:
		return fmt.Sprintf("the prefixes %q", a.prefixes)
	case len(a.prefixes) == 0:
		return fmt.Sprintf("the patterns %q", a.patterns)
	}
	return fmt.Sprintf("the prefixes %q and the patterns %q", a.prefixes, a.patterns)
}

// AddSelection subscribes s, which has no prefix or pattern yet, to a selection.
func (f *Filter[S]) AddSelection(keys Selection, s S) {
	for _, prefix := range keys.prefixes {
		f.Add(prefix, s)
	}
	for _, pattern := range keys.patterns {
		f.AddPattern(pattern, s)
	}
}

// RemoveSelection undoes an AddSelection.
func (f *Filter[S]) RemoveSelection(keys Selection, s S) {
	for _, prefix := range keys.prefixes {
		f.Remove(prefix, s)
	}
	for _, pattern := range keys.patterns {
		f.RemovePattern(pattern, s)
	}
}
