package gateway

import (
	"slices"
	"sync"
)

// filter is a set of key prefixes that changes while messages are matched against it.
type filter struct {
	mu       sync.Mutex
	prefixes map[string]bool
	lengths  []int       // those that occur, ascending
	ofLength map[int]int // how many prefixes have each
}

func newFilter() *filter { return &filter{prefixes: map[string]bool{}, ofLength: map[int]int{}} }

// add takes a prefix that is not in the set.
func (f *filter) add(prefix string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.prefixes[prefix] = true
	f.ofLength[len(prefix)]++
	if i, found := slices.BinarySearch(f.lengths, len(prefix)); !found {
		f.lengths = slices.Insert(f.lengths, i, len(prefix))
	}
}

// remove reports whether the set is now empty.
func (f *filter) remove(prefix string) (empty bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(prefix); f.prefixes[prefix] {
		delete(f.prefixes, prefix)
		if f.ofLength[n]--; f.ofLength[n] == 0 {
			delete(f.ofLength, n)
			f.lengths = slices.DeleteFunc(f.lengths, func(length int) bool { return length == n })
		}
	}
	return len(f.prefixes) == 0
}

func (f *filter) matches(key []byte) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, n := range f.lengths {
		if n > len(key) {
			break
		}
		if f.prefixes[string(key[:n])] {
			return true
		}
	}
	return false
}
