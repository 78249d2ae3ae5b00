package commitlog

import "testing"

// Not parallel: it takes the whole process's budget.
func TestTailsStayWithinTheirBoundsAtTheExpenseOfIdleLogs(t *testing.T) {
	data := make([]byte, 1<<20)
	tails := make([]tail, 20)
	for i := range tails {
		for index := range uint64(12) {
			tails[i].add([]Entry{{Index: index + 1, Data: data}})
		}
		if kept := len(tails[i].entries); kept != 7 || allTails.bytes > maxAllTailsBytes {
			t.Fatalf("tail %d keeps %d entries, and all keep %d bytes", i, kept, allTails.bytes)
		}
	}
	if len(tails[0].entries) != 0 {
		t.Fatal("the longest idle tail was not released")
	}
	for i := range tails {
		tails[i].dropOutside(0, 0)
	}
	if allTails.bytes != 0 {
		t.Fatalf("%d bytes stay accounted for", allTails.bytes)
	}
}
