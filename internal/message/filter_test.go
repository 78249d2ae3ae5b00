package message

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

func TestFilterAgreesWithANaiveMatcher(t *testing.T) {
	t.Parallel()
	// Few letters and short words, so that prefixes overlap, split and merge.
	words := rapid.StringOfN(rapid.RuneFrom([]rune("ab\x00")), 0, 5, -1)
	subscriptions := rapid.Custom(func(t *rapid.T) subscription {
		return subscription{words.Draw(t, "prefix"), rapid.IntRange(0, 3).Draw(t, "subscriber")}
	})
	rapid.Check(t, func(t *rapid.T) {
		var filter Filter[int]
		var held []subscription
		remove := func(s subscription) {
			filter.Remove(s.prefix, s.subscriber)
			held = slices.DeleteFunc(held, func(h subscription) bool { return h == s })
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				for _, s := range rapid.SliceOfN(subscriptions, 1, 3).Draw(t, "added") {
					if !slices.Contains(held, s) {
						filter.Add(s.prefix, s.subscriber)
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
				checkKey(t, &filter, held, suffix)
				for _, s := range held {
					checkKey(t, &filter, held, s.prefix)
					checkKey(t, &filter, held, s.prefix+suffix)
				}
				checkCompact(t, &filter.root)
			},
		})
		for _, s := range rapid.Permutation(slices.Clone(held)).Draw(t, "last removals") {
			remove(s)
		}
		if root := filter.root; len(root.children)+len(root.childIndex)+len(root.subscribers) > 0 {
			t.Fatalf("with every subscription removed, the root is %+v", root)
		}
	})
}

func checkKey(t *rapid.T, filter *Filter[int], held []subscription, key string) {
	var want []int
	for _, s := range held {
		if strings.HasPrefix(key, s.prefix) {
			want = append(want, s.subscriber)
		}
	}
	slices.Sort(want)
	m := filter.Find([]byte(key))
	if got := slices.Sorted(m.Node.Subscribers); !slices.Equal(got, want) {
		t.Fatalf("%q matches %v, want %v", key, got, want)
	}
	if filter.Matches([]byte(key)) != (len(want) > 0) {
		t.Fatalf("Matches is wrong for %q, which has the subscribers %v", key, want)
	}
	if !m.Covers([]byte(key)) {
		t.Fatalf("the match of %q does not cover it", key)
	}
	others := []string{key + "a", key + "b", key[:len(key)/2]}
	for _, s := range held {
		others = append(others, s.prefix)
	}
	for _, other := range others {
		if m.Covers([]byte(other)) && filter.Find([]byte(other)).Node != m.Node {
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
