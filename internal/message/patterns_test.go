package message

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func naiveMatch(pattern, key string) bool {
	want, parts := strings.Split(pattern, "."), strings.Split(key, ".")
	for i, part := range want {
		switch {
		case i == len(parts):
			return false
		case part == ">":
			return true
		case part != "*" && part != parts[i]:
			return false
		}
	}
	return len(want) == len(parts)
}

func TestPatternsMatchWholeParts(t *testing.T) {
	t.Parallel()
	for pattern, keys := range map[string]struct{ yes, no []string }{
		"eu":        {[]string{"eu"}, []string{"", "e", "eur", "eu.", "eu.a"}},
		"eu.*":      {[]string{"eu.a", "eu.*", "eu.", "eu.\xff"}, []string{"eu", "eu.a.b", "eur.a"}},
		"eu.>":      {[]string{"eu.a", "eu.a.b", "eu."}, []string{"eu", "eur.a", "*.a"}},
		"*.paid":    {[]string{"eu.paid", ".paid"}, []string{"paid", "eu.*", "eu.>", "a.b.paid", "eu.paid.x"}},
		"*.*.>":     {[]string{"a.b.c", "a.b.c.d"}, []string{"a.b"}},
		">":         {[]string{"", "a", "a.b"}, nil},
		"größe.*.#": {[]string{"größe.1.#"}, []string{"größe.1.2"}},
	} {
		var filter Filter[int]
		filter.AddPattern(pattern, 0)
		for _, key := range slices.Concat(keys.yes, keys.no) {
			if got, want := filter.Matches([]byte(key)), slices.Contains(keys.yes, key); got != want {
				t.Errorf("that %q matches %q is %v, want %v", pattern, key, got, want)
			}
		}
	}
}

func TestPatternsAgreeWithANaiveMatcher(t *testing.T) {
	t.Parallel()
	type subscribed struct {
		text       string
		isPattern  bool
		subscriber int
	}
	joined := func(parts ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 1, 3), func(s []string) string { return strings.Join(s, ".") })
	}
	keys := joined("a", "b", "ab", "", "*", ">")
	patterns := joined("a", "b", "ab", "*", ">").Filter(func(p string) bool { return checkPattern(p) == nil })
	rapid.Check(t, func(t *rapid.T) {
		var filter Filter[int]
		var held []subscribed
		remove := func(s subscribed) {
			if s.isPattern {
				filter.RemovePattern(s.text, s.subscriber)
			} else {
				filter.Remove(s.text, s.subscriber)
			}
			held = slices.DeleteFunc(held, func(h subscribed) bool { return h == s })
		}
		add := func(texts *rapid.Generator[string], isPattern bool, add func(string, int)) func(*rapid.T) {
			return func(t *rapid.T) {
				if s := (subscribed{texts.Draw(t, "text"), isPattern, rapid.IntRange(0, 3).Draw(t, "subscriber")}); !slices.Contains(held, s) {
					add(s.text, s.subscriber)
					held = append(held, s)
				}
			}
		}
		check := func(t *rapid.T, m Match[int], key string) {
			var want []int
			for _, s := range held {
				if s.isPattern && naiveMatch(s.text, key) || !s.isPattern && strings.HasPrefix(key, s.text) {
					want = append(want, s.subscriber)
				}
			}
			slices.Sort(want)
			if got := slices.Sorted(m.Node.Subscribers); !slices.Equal(got, want) || (m.Node == nil) != (len(want) == 0) {
				t.Fatalf("%q matches %v, want %v", key, got, want)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"add a pattern":       add(patterns, true, filter.AddPattern),
			"add another pattern": add(patterns, true, filter.AddPattern),
			"add a prefix":        add(keys, false, filter.Add),
			"remove any pattern":  func(t *rapid.T) { remove(subscribed{patterns.Draw(t, "removed"), true, 0}) },
			"remove a held one": func(t *rapid.T) {
				if len(held) > 0 {
					remove(rapid.SampledFrom(held).Draw(t, "removed"))
				}
			},
			"": func(t *rapid.T) {
				last, lastKey := filter.Find(nil), ""
				for _, key := range rapid.SliceOfN(keys, 4, 8).Draw(t, "keys") {
					m := filter.Find([]byte(key))
					check(t, m, key)
					check(t, last, lastKey)
					if !m.Covers([]byte(key)) || filter.Find([]byte(key)).Node != m.Node {
						t.Fatalf("two neighbours with the key %q would be told apart", key)
					}
					for _, other := range []string{lastKey, key + "a", key + ".a", key + ".a.b", key[:len(key)/2]} {
						if m.Covers([]byte(other)) {
							check(t, m, other)
						}
					}
					last, lastKey = m, key
				}
			},
		})
		for _, s := range rapid.Permutation(slices.Clone(held)).Draw(t, "last removals") {
			remove(s)
		}
		if filter.patterns != nil {
			t.Fatalf("with every pattern removed, their root is %+v", filter.patterns.root)
		}
	})
}

func TestKeysThatMatchTheSamePatternsShareANode(t *testing.T) {
	var filter Filter[int]
	filter.AddSelection(Select([]string{"eu."}, []string{"*.*.paid", "us.>"}), 0)
	first, second, other := []byte("eu.1.paid"), []byte("eu.2.paid"), []byte("us.3.paid")
	if filter.Find(first).Node != filter.Find(second).Node {
		t.Error("two keys with the same matches have different nodes")
	}
	if n := testing.AllocsPerRun(10, func() { filter.Find(first); filter.Find(other) }); n > 0 {
		t.Errorf("two look-ups allocate %v times", n)
	}
}

func TestCheckPatterns(t *testing.T) {
	t.Parallel()
	longest, deepest := strings.Repeat("a", MaxPatternLength), strings.Repeat("*.", MaxPatternParts-1)+">"
	most := slices.Repeat([]string{"a"}, MaxPatterns)
	for _, good := range [][]string{nil, {"a", "*", ">", "a b.é.*.>"}, {longest, deepest}, most} {
		if err := CheckPatterns(good); err != nil {
			t.Errorf("%.20q is refused: %v", good, err)
		}
	}
	for pattern, reason := range map[string]string{
		"": "it is empty", "a*": "whole parts", "a.>b": "whole parts", "**": "whole parts", "a.>.b": "last part", ">.>": "last part",
		"eu.": "empty part", ".eu": "empty part", "a..b": "empty part", "a\n": "control characters", "\xff": "UTF-8",
		longest + "a": "257 bytes, and the limit is 256", "a." + deepest: "33 parts, and the limit is 32",
	} {
		if err := CheckPatterns([]string{"a", pattern}); !strings.Contains(fmt.Sprint(err), reason) {
			t.Errorf("%q gives %v, want %q", pattern, err, reason)
		}
	}
	if err := CheckPatterns(append(most, "b")); !strings.Contains(fmt.Sprint(err), "257 patterns, and the limit is 256") {
		t.Errorf("one pattern too many gives %v", err)
	}
}
