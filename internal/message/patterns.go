package message

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits of patterns.
const (
	MaxPatterns      = 256
	MaxPatternLength = 256
	MaxPatternParts  = 32
)

// A key's parts are what lies between its dots, and may be empty. A pattern has these two wildcards.
const (
	onePart  = "*"
	allParts = ">"
)

// CheckPatterns says what is wrong with the patterns of one subscriber or group.
func CheckPatterns(patterns []string) error {
	if len(patterns) > MaxPatterns {
		return fmt.Errorf("there are %d patterns, and the limit is %d", len(patterns), MaxPatterns)
	}
	for _, pattern := range patterns {
		if err := checkPattern(pattern); err != nil {
			return fmt.Errorf("invalid pattern %.80q: %w", pattern, err)
		}
	}
	return nil
}

func checkPattern(pattern string) error {
	switch count := strings.Count(pattern, ".") + 1; {
	case pattern == "":
		return errors.New("it is empty: to match every key, write >")
	case len(pattern) > MaxPatternLength:
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(pattern), MaxPatternLength)
	case count > MaxPatternParts:
		return fmt.Errorf("it has %d parts, and the limit is %d", count, MaxPatternParts)
	case !utf8.ValidString(pattern) || strings.ContainsFunc(pattern, unicode.IsControl):
		return errors.New("it must be UTF-8 without control characters: for other bytes, use a prefix")
	}
	parts := strings.Split(pattern, ".")
	for i, part := range parts {
		switch {
		case part == "":
			return errors.New("it has an empty part: write * for any one part, or a final > for one or more")
		case part == allParts && i < len(parts)-1:
			return errors.New("> may only be the last part: write * for any one part")
		case len(part) > 1 && strings.ContainsAny(part, onePart+allParts):
			return errors.New("* and > stand for whole parts, between dots: for the start of a key, use a prefix")
		}
	}
	return nil
}

// AddPattern subscribes s to a pattern that [CheckPatterns] accepts, and that s does not have yet.
func (f *Filter[S]) AddPattern(pattern string, s S) {
	if f.patterns == nil {
		f.patterns = new(patternTree[S])
	}
	n := &f.patterns.root
	for part := range strings.SplitSeq(pattern, ".") {
		if n.child(part) == nil {
			n.setChild(part, new(partNode[S]))
		}
		n = n.child(part)
	}
	n.subscribers = append(n.subscribers, s)
	f.patterns.forgetResults()
}

// RemovePattern undoes an AddPattern.
func (f *Filter[S]) RemovePattern(pattern string, s S) {
	if f.patterns == nil {
		return
	}
	f.patterns.root.remove(strings.Split(pattern, "."), s)
	f.patterns.forgetResults()
	if f.patterns.root.isEmpty() {
		f.patterns = nil
	}
}

// patternTree holds the patterns of a [Filter].
type patternTree[S comparable] struct {
	root partNode[S]
	// A key can match any set of patterns, so its [Node] is made by the look-up. The two results take
	// turns, which keeps the one before valid, and latest is the index of the newer.
	results [2]patternResult[S]
	latest  int
	// walk is reused from one look-up to the next.
	walk patternWalk[S]
}

// patternResult is a Node with the subscribers of some patterns. Its parent is the key's longest prefix.
type patternResult[S comparable] struct {
	node     Node[S]
	patterns []*partNode[S]
}

func (t *patternTree[S]) forgetResults() { *t = patternTree[S]{root: t.root} }

// extend adds the patterns that match key to m, the match of its prefixes.
func (t *patternTree[S]) extend(m found[S], key []byte) found[S] {
	w := &t.walk
	w.matched, w.examined, w.anySuffix = w.matched[:0], m.examined, m.anySuffix
	w.visit(&t.root, key, 0)
	m.examined, m.anySuffix = w.examined, w.anySuffix
	if len(w.matched) == 0 {
		return m
	}
	r := &t.results[t.latest]
	if r.node.parent != m.node || !slices.Equal(r.patterns, w.matched) {
		t.latest = 1 - t.latest
		r = &t.results[t.latest]
		r.patterns = append(r.patterns[:0], w.matched...)
		r.node.parent, r.node.subscribers = m.node, r.node.subscribers[:0]
		for _, pattern := range r.patterns {
			r.node.subscribers = append(r.node.subscribers, pattern.subscribers...)
		}
	}
	m.node = &r.node
	return m
}

// patternWalk gathers the patterns that match one key. Its other fields mean what they do in [found].
type patternWalk[S comparable] struct {
	matched   []*partNode[S]
	examined  int
	anySuffix bool
}

// visit follows the children of n that match the part which begins at key[at].
func (w *patternWalk[S]) visit(n *partNode[S], key []byte, at int) {
	w.note(n.allParts)
	if len(n.literals) == 0 && n.onePart == nil {
		return
	}
	length := bytes.IndexByte(key[at:], '.')
	if length < 0 {
		w.examined, w.anySuffix = len(key), false
		w.note(n.literals[string(key[at:])])
		w.note(n.onePart)
		return
	}
	next := at + length + 1
	w.examined = max(w.examined, next)
	if literal := n.literals[string(key[at:at+length])]; literal != nil {
		w.visit(literal, key, next)
	}
	if n.onePart != nil {
		w.visit(n.onePart, key, next)
	}
}

// note adds the pattern that ends at n, if there is one.
func (w *patternWalk[S]) note(n *partNode[S]) {
	if n != nil && len(n.subscribers) > 0 {
		w.matched = append(w.matched, n)
	}
}

// partNode is one part of the patterns that begin alike. Its subscribers are those whose pattern ends here.
type partNode[S comparable] struct {
	literals          map[string]*partNode[S]
	onePart, allParts *partNode[S]
	subscribers       []S
}

func (n *partNode[S]) child(part string) *partNode[S] {
	switch part {
	case onePart:
		return n.onePart
	case allParts:
		return n.allParts
	}
	return n.literals[part]
}

// setChild makes child the child of n for this part. If child is nil, n then has none such.
func (n *partNode[S]) setChild(part string, child *partNode[S]) {
	switch {
	case part == onePart:
		n.onePart = child
	case part == allParts:
		n.allParts = child
	case child == nil:
		delete(n.literals, part)
	case n.literals == nil:
		n.literals = map[string]*partNode[S]{part: child}
	default:
		n.literals[part] = child
	}
}

func (n *partNode[S]) isEmpty() bool {
	return len(n.subscribers) == 0 && len(n.literals) == 0 && n.onePart == nil && n.allParts == nil
}

// remove takes s from the pattern that has these parts below n, and drops the nodes that are then empty.
func (n *partNode[S]) remove(parts []string, s S) {
	if len(parts) == 0 {
		n.subscribers = slices.DeleteFunc(n.subscribers, func(other S) bool { return other == s })
		return
	}
	child := n.child(parts[0])
	if child == nil {
		return
	}
	child.remove(parts[1:], s)
	if child.isEmpty() {
		n.setChild(parts[0], nil)
	}
}
