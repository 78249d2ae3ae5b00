package match

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type subscription struct {
	prefix     string
	subscriber int
}

func TestTreeAgreesWithANaiveMatcher(t *testing.T) {
	t.Parallel()
	// Few letters and short words, so that prefixes overlap, split and merge.
	words := rapid.StringOfN(rapid.RuneFrom([]rune("ab\x00")), 0, 5, -1)
	subscriptions := rapid.Custom(func(t *rapid.T) subscription {
		return subscription{words.Draw(t, "prefix"), rapid.IntRange(0, 3).Draw(t, "subscriber")}
	})
	rapid.Check(t, func(t *rapid.T) {
		var tree Tree[int]
		var held []subscription
		remove := func(s subscription) {
			tree.Remove(s.prefix, s.subscriber)
			held = slices.DeleteFunc(held, func(h subscription) bool { return h == s })
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				for _, s := range rapid.SliceOfN(subscriptions, 1, 3).Draw(t, "added") {
					if !slices.Contains(held, s) {
						tree.Add(s.prefix, s.subscriber)
						held = append(held, s)
					}
				}
			},
			"remove a held one": func(t *rapid.T) {
				if len(held) > 0 {
					remove(rapid.SampledFrom(held).Draw(t, "removed"))
				}
			},
			"remove any": func(t *rapid.T) { remove(subscriptions.Draw(t, "removed")) },
			"": func(t *rapid.T) {
				suffix := words.Draw(t, "suffix")
				checkKey(t, &tree, held, suffix)
				for _, s := range held {
					checkKey(t, &tree, held, s.prefix)
					checkKey(t, &tree, held, s.prefix+suffix)
				}
				checkCompact(t, &tree.root)
			},
		})
		for _, s := range rapid.Permutation(slices.Clone(held)).Draw(t, "last removals") {
			remove(s)
		}
		if root := tree.root; len(root.children)+len(root.places)+len(root.subscribers) > 0 {
			t.Fatalf("with every subscription removed, the root is %+v", root)
		}
	})
}

func checkKey(t *rapid.T, tree *Tree[int], held []subscription, key string) {
	var want []int
	for _, s := range held {
		if strings.HasPrefix(key, s.prefix) {
			want = append(want, s.subscriber)
		}
	}
	slices.Sort(want)
	m := tree.Find([]byte(key))
	if got := slices.Sorted(m.Node.Subscribers); !slices.Equal(got, want) {
		t.Fatalf("%q matches %v, want %v", key, got, want)
	}
	if !m.Covers([]byte(key)) {
		t.Fatalf("the match of %q does not cover it", key)
	}
	others := []string{key + "a", key + "b", key[:len(key)/2]}
	for _, s := range held {
		others = append(others, s.prefix)
	}
	for _, other := range others {
		if m.Covers([]byte(other)) && tree.Find([]byte(other)).Node != m.Node {
			t.Fatalf("the match of %q covers %q, which has other subscribers", key, other)
		}
	}
}

// checkCompact fails on a node that only takes memory and lengthens the walk.
func checkCompact(t *rapid.T, n *Node[int]) {
	for _, child := range n.children {
		if len(child.subscribers) == 0 && len(child.children) < 2 {
			t.Fatalf("node %q has no subscribers and does not branch", child.label)
		}
		checkCompact(t, child)
	}
}
