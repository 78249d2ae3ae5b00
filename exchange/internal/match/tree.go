// Package match finds the subscribers whose prefixes match a key, at a cost that depends on the
// key's length and the matches, not on the number of subscriptions.
package match

import (
	"bytes"
	"slices"
)

// Tree is a radix tree of prefixes. The zero value is empty. It is not safe for concurrent use.
type Tree[S comparable] struct{ root Node[S] }

// Node is one prefix.
type Node[S comparable] struct {
	label       string // what it adds to its parent's prefix
	parent      *Node[S]
	firstBytes  []byte // of the children's labels
	children    []*Node[S]
	subscribers []S
}

// Longest returns the longest prefix of key that has subscribers, or nil. Keys for which it returns
// the same node have the same subscribers.
func (t *Tree[S]) Longest(key []byte) *Node[S] {
	var longest *Node[S]
	for n := &t.root; ; {
		if len(n.subscribers) > 0 {
			longest = n
		}
		if len(key) == 0 {
			return longest
		}
		n = n.child(key[0])
		if n == nil || len(key) < len(n.label) || string(key[:len(n.label)]) != n.label {
			return longest
		}
		key = key[len(n.label):]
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
	switch len(n.firstBytes) {
	case 0:
	case 1: // the usual case, and cheaper than a call
		if n.firstBytes[0] == first {
			return n.children[0]
		}
	default:
		if i := bytes.IndexByte(n.firstBytes, first); i >= 0 {
			return n.children[i]
		}
	}
	return nil
}

// adopt makes child a child of n, in place of one that starts with the same byte.
func (n *Node[S]) adopt(child *Node[S]) *Node[S] {
	child.parent = n
	if i := bytes.IndexByte(n.firstBytes, child.label[0]); i >= 0 {
		n.children[i] = child
	} else {
		n.firstBytes, n.children = append(n.firstBytes, child.label[0]), append(n.children, child)
	}
	return child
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
		i := bytes.IndexByte(parent.firstBytes, n.label[0])
		parent.firstBytes = slices.Delete(parent.firstBytes, i, i+1)
		parent.children = slices.Delete(parent.children, i, i+1)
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
