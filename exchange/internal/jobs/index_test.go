package jobs

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"
)

func TestTheIndexAgreesWithAMap(t *testing.T) {
	random, x, dues := rand.New(rand.NewPCG(1, 1)), new(index), map[int64]int64{}
	for step := range 30_000 {
		offset := 1 + random.Int64N(8*pageEntries)
		if _, has := dues[offset]; has != (x.find(offset) != nil) {
			t.Fatalf("step %d: the index is wrong about %d", step, offset)
		} else if growing := step/5000%2 == 0; growing && random.IntN(4) > 0 {
			dues[offset] = random.Int64N(1000)
			x.insert(offset).due = dues[offset]
		} else if has {
			delete(dues, offset)
			x.remove(offset)
		}
		if step%100 != 99 {
			continue
		}
		var got []int64
		for e := range x.after(offset, func(t *totals) bool { return t.due < 10 }) {
			if e.due < 10 {
				got = append(got, e.offset)
			}
		}
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(dues)), func(o int64) bool { return o <= offset || dues[o] >= 10 })
		if !slices.Equal(got, want) || x.len != int64(len(dues)) || x.totals().count[Waiting] != x.len {
			t.Fatalf("step %d: got %v of %d, want %v of %d", step, got, x.len, want, len(dues))
		}
	}
}

func TestAnEntryIsAsSmallAsTheManualSays(t *testing.T) {
	if size := unsafe.Sizeof(entry{}); size > 64 {
		t.Errorf("it has %d bytes", size)
	}
}
