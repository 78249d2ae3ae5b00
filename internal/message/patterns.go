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
	if n.end == nil {
		n.end = new(Node[S])
	}
	n.end.subscribers = append(n.end.subscribers, s)
	f.subscriptions++
	f.forgetResults()
}

// RemovePattern undoes an AddPattern.
func (f *Filter[S]) RemovePattern(pattern string, s S) {
	if f.patterns == nil || !f.patterns.root.remove(strings.Split(pattern, "."), s) {
		return
	}
	f.subscriptions--
	f.forgetResults()
	if f.patterns.root.isEmpty() {
		f.patterns = nil
	}
}

// patternTree holds the patterns of a [Filter].
type patternTree[S comparable] struct {
	root partNode[S]
	// joined has a node for each set of subscriptions that a key has matched lately, by its parent and its last pattern.
	joined map[[2]*Node[S]]*Node[S]
}

// extend adds the patterns that match key to m, the match of its prefixes.
func (t *patternTree[S]) extend(m found[S], key []byte) found[S] {
	w := patternWalk[S]{t, m}
	w.visit(&t.root, key, 0)
	return found[S]{w.node, w.examined, w.anySuffix}
}

// join returns a node that has the subscribers of both parent and pattern.
func (t *patternTree[S]) join(parent, pattern *Node[S]) *Node[S] {
	if parent == nil {
		return pattern
	}
	n := t.joined[[2]*Node[S]{parent, pattern}]
	if n == nil {
		if t.joined == nil {
			t.joined = map[[2]*Node[S]]*Node[S]{}
		}
		n = &Node[S]{parent: parent, subscribers: pattern.subscribers}
		t.joined[[2]*Node[S]{parent, pattern}] = n
	}
	return n
}

// patternWalk gathers the patterns that match one key.
type patternWalk[S comparable] struct {
	tree *patternTree[S]
	found[S]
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
	if n != nil && n.end != nil {
		w.node = w.tree.join(w.node, n.end)
	}
}

// partNode is one part of the patterns that begin alike.
type partNode[S comparable] struct {
	literals          map[string]*partNode[S]
	onePart, allParts *partNode[S]
	// end has the subscribers whose pattern ends here. It is nil if there are none.
	end *Node[S]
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
	return n.end == nil && len(n.literals) == 0 && n.onePart == nil && n.allParts == nil
}

// remove takes s from the pattern that has these parts below n, and drops the nodes that are then empty.
// It reports whether s had the pattern.
func (n *partNode[S]) remove(parts []string, s S) bool {
	if len(parts) == 0 {
		if n.end == nil || !slices.Contains(n.end.subscribers, s) {
			return false
		}
		n.end.subscribers = slices.DeleteFunc(n.end.subscribers, func(other S) bool { return other == s })
		if len(n.end.subscribers) == 0 {
			n.end = nil
		}
		return true
	}
	child := n.child(parts[0])
	if child == nil || !child.remove(parts[1:], s) {
		return false
	}
	if child.isEmpty() {
		n.setChild(parts[0], nil)
	}
	return true
}
