package client

import (
	"slices"
	"sync"

	"github.com/roq-go/roq/internal/message"
)

// CheckPattern says what is wrong with a pattern, or returns nil. A pattern matches a whole key by its
// dot-separated parts: "*" stands for one part, and a final ">" for one or more. So "eu.*.paid" matches
// "eu.17.paid", and "eu.>" matches that and "eu.17", but not "eu".
//
// A pattern has at most 256 bytes and 32 parts. A subscriber may have 256 patterns, and a group 64.
func CheckPattern(pattern string) error { return message.CheckPatterns([]string{pattern}) }

func keysOf(group Group) message.Selection { return message.Select(group.Prefixes, group.Patterns) }

// groupFilter finds the groups that take a key. It is safe for concurrent use.
type groupFilter struct {
	mu sync.Mutex
	// filter has the names of groups. A group's keys never change, so it lasts until groups come or go.
	filter message.Filter[string]
	groups []Group
}

// matching returns the sorted names of those of groups that take key.
func (f *groupFilter) matching(groups []Group, key []byte) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.EqualFunc(f.groups, groups, func(a, b Group) bool { return a.ID == b.ID }) {
		f.filter, f.groups = message.Filter[string]{}, groups
		for _, g := range groups {
			f.filter.AddSelection(keysOf(g), g.Name)
		}
	}
	return slices.Compact(slices.Sorted(f.filter.Find(key).Node.Subscribers))
}
