package cluster

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/roq-go/roq/bsonproto"
)

// The tree has 4,096 leaves, so each has a few queues in a State of [MaxSize].
const (
	branchBits = 4
	treeDepth  = 3
)

// Queues is a set of queues, by name, that is never changed. It is a tree, and a changed set shares all other branches
// with the one that it was made from. So a change, a comparison and a [Summary] cost the same however many queues
// there are. The zero value is empty. In BSON it is a document with a field for each queue.
type Queues struct{ root *branch }

// branch has children or, as a leaf, queues. A nil branch is empty.
type branch struct {
	children [1 << branchBits]*branch
	queues   []*Queue // sorted by name
	// summary is worked out when it is first needed.
	summary atomic.Pointer[Summary]
}

var emptyBranch branch

func (b *branch) orEmpty() *branch { return cmp.Or(b, &emptyBranch) }

func (b *branch) search(name string) (i int, found bool) {
	return slices.BinarySearchFunc(b.queues, name, func(q *Queue, name string) int { return cmp.Compare(q.Name, name) })
}

func (b *branch) find(name string) *Queue {
	if i, found := b.search(name); found {
		return b.queues[i]
	}
	return nil
}

// Get returns the queue of this name, or nil.
func (s Queues) Get(name string) *Queue {
	b, path := s.root.orEmpty(), xxhash.Sum64String(name)
	for range treeDepth {
		b, path = b.children[path%(1<<branchBits)].orEmpty(), path>>branchBits
	}
	return b.find(name)
}

// With returns a set that has these queues, in the place of any of the same names.
func (s Queues) With(queues ...*Queue) Queues {
	for _, q := range queues {
		s.root = s.root.put(q.Name, q, xxhash.Sum64String(q.Name), treeDepth)
	}
	return s
}

// Without returns a set that lacks the queues of these names.
func (s Queues) Without(names ...string) Queues {
	for _, name := range names {
		s.root = s.root.put(name, nil, xxhash.Sum64String(name), treeDepth)
	}
	return s
}

// put returns a copy of b in which name has q, or for nil has no queue.
func (b *branch) put(name string, q *Queue, path uint64, depth int) *branch {
	b = b.orEmpty()
	next := &branch{children: b.children, queues: slices.Clone(b.queues)}
	switch i, found := b.search(name); {
	case depth > 0:
		child := &next.children[path%(1<<branchBits)]
		*child = (*child).put(name, q, path>>branchBits, depth-1)
	case found && q != nil:
		next.queues[i] = q
	case found:
		next.queues = slices.Delete(next.queues, i, i+1)
	case q != nil:
		next.queues = slices.Insert(next.queues, i, q)
	}
	if len(next.queues) == 0 && next.children == emptyBranch.children {
		return nil
	}
	return next
}

// All yields the queues, in no useful order.
func (s Queues) All() iter.Seq[*Queue] {
	return func(yield func(*Queue) bool) { s.root.walk(nil, yield) }
}

// Sorted returns the queues in the order of their names.
func (s Queues) Sorted() []*Queue { return sortQueues(s.All()) }

func sortQueues(queues iter.Seq[*Queue]) []*Queue {
	return slices.SortedFunc(queues, func(a, b *Queue) int { return cmp.Compare(a.Name, b.Name) })
}

// Where yields the queues whose own summaries match, and does not look at most others. If match holds for one queue,
// it must hold for the summary of any set with that queue.
func (s Queues) Where(match func(*Summary) bool) iter.Seq[*Queue] {
	return func(yield func(*Queue) bool) { s.root.walk(match, yield) }
}

func (b *branch) walk(match func(*Summary) bool, yield func(*Queue) bool) (goOn bool) {
	if b == nil || match != nil && !match(b.summarize()) {
		return true
	}
	for _, q := range b.queues {
		if (match == nil || len(b.queues) == 1 || match(new(Summary).addQueue(q))) && !yield(q) {
			return false
		}
	}
	return !slices.ContainsFunc(b.children[:], func(child *branch) bool { return !child.walk(match, yield) })
}

// Summary sums up the queues. The caller must not change it, and nobody may change a queue afterwards.
func (s Queues) Summary() *Summary { return s.root.orEmpty().summarize() }

func (b *branch) summarize() *Summary {
	if sum := b.summary.Load(); sum != nil {
		return sum
	}
	sum := new(Summary)
	for _, q := range b.queues {
		sum.addQueue(q)
	}
	for _, child := range b.children {
		if child != nil {
			sum.add(child.summarize())
		}
	}
	b.summary.Store(sum)
	return sum
}

// ChangesSince yields each queue that is not shared with old, as it was and as it is. One of the two may be nil.
func (s Queues) ChangesSince(old Queues) iter.Seq2[*Queue, *Queue] {
	return func(yield func(before, after *Queue) bool) { compare(old.root, s.root, yield) }
}

func compare(old, next *branch, yield func(before, after *Queue) bool) (goOn bool) {
	if old == next {
		return true
	}
	old, next = old.orEmpty(), next.orEmpty()
	for _, q := range old.queues {
		if next.find(q.Name) == nil && !yield(q, nil) {
			return false
		}
	}
	for _, q := range next.queues {
		if before := old.find(q.Name); before != q && !yield(before, q) {
			return false
		}
	}
	for i := range next.children {
		if !compare(old.children[i], next.children[i], yield) {
			return false
		}
	}
	return true
}

// Encoded returns the map that stands for s in BSON.
func (s Queues) Encoded() any {
	byName := map[string]*Queue{}
	for q := range s.All() {
		byName[q.Name] = q
	}
	return byName
}

// MarshalBSON encodes s.
func (s Queues) MarshalBSON() ([]byte, error) { return bsonproto.Marshal(s.Encoded()), nil }

// UnmarshalBSON decodes s from a document, or from a null, which has no bytes.
func (s *Queues) UnmarshalBSON(data []byte) error {
	var byName map[string]*Queue
	if len(data) > 0 {
		if err := bsonproto.Unmarshal(data, &byName); err != nil {
			return err
		}
	}
	maps.DeleteFunc(byName, func(_ string, q *Queue) bool { return q == nil })
	*s = Queues{}.With(slices.Collect(maps.Values(byName))...)
	return nil
}
