// Package match finds the subscribers whose prefixes match a key, at a cost that depends on the
// key's length and the matches, not on the number of subscriptions.
package match

import (
	"cmp"
	"slices"
)

// Tree is a radix tree of prefixes. The zero value is empty. It is not safe for concurrent use.
type Tree[S comparable] struct{ root Node[S] }

// Node is one prefix.
type Node[S comparable] struct {
	label    string // what it adds to its parent's prefix
	parent   *Node[S]
	children []*Node[S]
	// places has, for each byte from lowest on, one more than the index of the child that starts with it.
	places      []uint16
	lowest      byte
	subscribers []S
}

// Match is the answer for a key. Keys with the same Node have the same subscribers.
type Match[S comparable] struct {
	// Node is the longest prefix that has subscribers, or nil.
	Node *Node[S]
	// stem is as much of the key as decided that. With open, any ending leads to the same Node.
	stem []byte
	open bool
}

// Covers reports whether m is known to be the answer for key too, which is cheaper than to find out.
// That holds until the tree or the bytes of m's own key change.
func (m *Match[S]) Covers(key []byte) bool {
	if m.open && len(key) > len(m.stem) {
		key = key[:len(m.stem)]
	}
	return string(key) == string(m.stem)
}

// Find walks the tree along key.
func (t *Tree[S]) Find(key []byte) (m Match[S]) {
	for n, at := &t.root, 0; ; at += len(n.label) {
		if len(n.subscribers) > 0 {
			m.Node = n
		}
		if len(n.children) == 0 {
			return Match[S]{m.Node, key[:at], true}
		}
		if at == len(key) {
			return Match[S]{m.Node, key, false}
		}
		if n = n.child(key[at]); n == nil {
			return Match[S]{m.Node, key[:at+1], true}
		}
		if end := at + len(n.label); end > at+1 && (end > len(key) || string(key[at:end]) != n.label) {
			return Match[S]{m.Node, key[:min(end, len(key))], end <= len(key)}
		}
	}
}

// Subscribers yields those of n and of every shorter prefix. One with several of them comes up once
// for each. A nil node has none.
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
func (t *Tree[S]) Add(prefix string, s S) {
	n := &t.root
	for prefix != "" {
		next := n.child(prefix[0])
		if next == nil {
			next = n.adopt(&Node[S]{label: prefix})
		} else if shared := sharedLength(next.label, prefix); shared < len(next.label) {
			next = next.split(shared)
		}
		n, prefix = next, prefix[len(next.label):]
	}
	n.subscribers = append(n.subscribers, s)
}

// Remove undoes an Add.
func (t *Tree[S]) Remove(prefix string, s S) {
	n := &t.root
	for prefix != "" {
		if n = n.child(prefix[0]); n == nil || sharedLength(n.label, prefix) < len(n.label) {
			return
		}
		prefix = prefix[len(n.label):]
	}
	if i := slices.Index(n.subscribers, s); i >= 0 {
		n.subscribers = slices.Delete(n.subscribers, i, i+1)
		n.prune()
	}
}

func (n *Node[S]) child(first byte) *Node[S] {
	if i := int(first - n.lowest); i < len(n.places) && n.places[i] > 0 {
		return n.children[n.places[i]-1]
	}
	return nil
}

// adopt makes child a child of n, in place of one that starts with the same byte.
func (n *Node[S]) adopt(child *Node[S]) *Node[S] {
	child.parent = n
	n.disown(child.label[0])
	n.children = append(n.children, child)
	n.index()
	return child
}

func (n *Node[S]) disown(first byte) {
	n.children = slices.DeleteFunc(n.children, func(child *Node[S]) bool { return child.label[0] == first })
}

// index follows each change of the children.
func (n *Node[S]) index() {
	if n.places = nil; len(n.children) == 0 {
		return
	}
	slices.SortFunc(n.children, func(a, b *Node[S]) int { return cmp.Compare(a.label[0], b.label[0]) })
	n.lowest = n.children[0].label[0]
	n.places = make([]uint16, 1+int(n.children[len(n.children)-1].label[0]-n.lowest))
	for i, child := range n.children {
		n.places[child.label[0]-n.lowest] = uint16(i + 1)
	}
}

// split puts a node for the first bytes of n's label above n, and returns it.
func (n *Node[S]) split(at int) *Node[S] {
	above := n.parent.adopt(&Node[S]{label: n.label[:at]})
	n.label = n.label[at:]
	above.adopt(n)
	return above
}

// prune removes n, and then its parent, if it neither has subscribers nor branches.
func (n *Node[S]) prune() {
	if n.parent == nil || len(n.subscribers) > 0 {
		return
	}
	switch parent := n.parent; len(n.children) {
	case 0:
		parent.disown(n.label[0])
		parent.index()
		parent.prune()
	case 1:
		n.children[0].label = n.label + n.children[0].label
		parent.adopt(n.children[0])
	}
}

func sharedLength(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
