package message

import (
	"cmp"
	"slices"
)

// Filter finds the subscribers, of type S, whose prefixes or patterns match a key. Prefixes are in a radix
// tree, and patterns in a tree of their parts. So the cost depends on the key's length and on the matches,
// not on the number of subscriptions. The zero value is empty. It is not safe for concurrent use.
type Filter[S comparable] struct {
	root Node[S]
	// patterns is nil while there are none.
	patterns      *patternTree[S]
	subscriptions int
	// cache has the results for some short keys. It is nil after a change, and misses counts the look-ups since then that it has not spared.
	cache  []cacheSlot[S]
	misses int
}

// Node is one prefix in a [Filter], or a pattern that a key has matched.
type Node[S comparable] struct {
	label    string // what it adds to its parent's prefix
	parent   *Node[S]
	children []*Node[S]
	// childIndex holds, for each byte from lowest on, 1 + the index of the child that starts with it, or 0.
	childIndex  []uint16
	lowest      byte
	subscribers []S
}

// Match is the result of looking up a key. It lasts until the filter changes. Two keys that
// have the same Node have the same subscribers.
type Match[S comparable] struct {
	// Node has the key's subscribers. It is nil if there are none.
	Node *Node[S]
	// examined is the part of the key that decided the result. If anySuffix is set, every key that
	// starts with it has the same result.
	examined  []byte
	anySuffix bool
}

// Covers reports whether m is known to be the result for key too, which is cheaper than a second look-up.
// It may be used until the filter, or the bytes of the key that m was found for, change.
func (m *Match[S]) Covers(key []byte) bool {
	if m.anySuffix && len(key) > len(m.examined) {
		key = key[:len(m.examined)]
	}
	return string(key) == string(m.examined)
}

// Find looks up key.
func (f *Filter[S]) Find(key []byte) Match[S] {
	r := f.find(key, f.patterns)
	return Match[S]{r.node, key[:r.examined], r.anySuffix}
}

// found is a [Match] that has only the length of what was examined, so that it stays in registers.
type found[S comparable] struct {
	node      *Node[S]
	examined  int
	anySuffix bool
}

// find looks key up among the prefixes, and among patterns unless that is nil. It takes them as an argument
// so that a filter without patterns makes no second call.
func (f *Filter[S]) find(key []byte, patterns *patternTree[S]) found[S] {
	if patterns != nil {
		if len(patterns.joined) > minCacheSlots+2*f.subscriptions {
			f.forgetResults()
		}
		return patterns.extend(f.find(key, nil), key)
	}
	var longest *Node[S]
	for n, at := &f.root, 0; ; at += len(n.label) {
		if len(n.subscribers) > 0 {
			longest = n
		}
		if len(n.children) == 0 {
			return found[S]{longest, at, true}
		}
		if at == len(key) {
			return found[S]{longest, at, false}
		}
		n = n.child(key[at])
		if n == nil {
			return found[S]{longest, at + 1, true}
		}
		if end := at + len(n.label); end > at+1 && (end > len(key) || string(key[at:end]) != n.label) {
			return found[S]{longest, min(end, len(key)), end <= len(key)}
		}
	}
}

// Matches reports whether key has any subscriber.
func (f *Filter[S]) Matches(key []byte) bool { return f.find(key, f.patterns).node != nil }

// Subscribers yields the subscribers of n and of every shorter prefix. A subscriber is yielded once for
// each of its prefixes and patterns that match. A nil node has no subscribers.
func (n *Node[S]) Subscribers(yield func(S) bool) {
	for ; n != nil; n = n.parent {
		for _, s := range n.subscribers {
			if !yield(s) {
				return
			}
		}
	}
}

// Add subscribes s to a prefix that it does not have yet.
func (f *Filter[S]) Add(prefix string, s S) {
	n := &f.root
	for prefix != "" {
		next := n.child(prefix[0])
		if next == nil {
			next = &Node[S]{label: prefix}
			n.setChild(prefix[0], next)
		} else if shared := sharedLength(next.label, prefix); shared < len(next.label) {
			next = next.split(shared)
		}
		n, prefix = next, prefix[len(next.label):]
	}
	n.subscribers = append(n.subscribers, s)
	f.subscriptions++
	f.forgetResults()
}

// Remove undoes an Add.
func (f *Filter[S]) Remove(prefix string, s S) {
	n := &f.root
	for prefix != "" {
		n = n.child(prefix[0])
		if n == nil || sharedLength(n.label, prefix) < len(n.label) {
			return
		}
		prefix = prefix[len(n.label):]
	}
	if i := slices.Index(n.subscribers, s); i >= 0 {
		n.subscribers = slices.Delete(n.subscribers, i, i+1)
		n.prune()
		f.subscriptions--
		f.forgetResults()
	}
}

func (f *Filter[S]) forgetResults() {
	f.cache, f.misses = nil, 0
	if f.patterns != nil {
		f.patterns.joined = nil
	}
}

func (n *Node[S]) child(first byte) *Node[S] {
	if i := int(first - n.lowest); i < len(n.childIndex) && n.childIndex[i] > 0 {
		return n.children[n.childIndex[i]-1]
	}
	return nil
}

// setChild makes child the child of n that starts with the byte first. If child is nil, n then has none such.
func (n *Node[S]) setChild(first byte, child *Node[S]) {
	n.children = slices.DeleteFunc(n.children, func(old *Node[S]) bool { return old.label[0] == first })
	if child != nil {
		child.parent, n.children = n, append(n.children, child)
	}
	n.childIndex = nil
	if len(n.children) == 0 {
		return
	}
	slices.SortFunc(n.children, func(a, b *Node[S]) int { return cmp.Compare(a.label[0], b.label[0]) })
	n.lowest = n.children[0].label[0]
	n.childIndex = make([]uint16, 1+int(n.children[len(n.children)-1].label[0]-n.lowest))
	for i, child := range n.children {
		n.childIndex[child.label[0]-n.lowest] = uint16(i + 1)
	}
}

// split puts a node for the first bytes of n's label above n, and returns it.
func (n *Node[S]) split(at int) *Node[S] {
	above := &Node[S]{label: n.label[:at]}
	n.parent.setChild(n.label[0], above)
	n.label = n.label[at:]
	above.setChild(n.label[0], n)
	return above
}

// prune removes n, and then its parent, if it neither has subscribers nor branches.
func (n *Node[S]) prune() {
	if n.parent == nil || len(n.subscribers) > 0 {
		return
	}
	switch parent := n.parent; len(n.children) {
	case 0:
		parent.setChild(n.label[0], nil)
		parent.prune()
	case 1:
		n.children[0].label = n.label + n.children[0].label
		parent.setChild(n.label[0], n.children[0])
	}
}

func sharedLength(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
