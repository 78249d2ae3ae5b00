package sequence

import "testing"

func TestLedgerCountsEachKindOfFault(t *testing.T) {
	for name, c := range map[string]struct {
		midway  bool
		numbers []int64
		want    Counts
	}{
		"whole":     {false, []int64{1, 2, 3}, Counts{Received: 3}},
		"lost":      {false, []int64{2, 5}, Counts{Received: 2, Skipped: 3}},
		"repeated":  {false, []int64{1, 1, 2}, Counts{Received: 2, OutOfOrder: 1}},
		"swapped":   {false, []int64{1, 3, 2}, Counts{Received: 2, Skipped: 1, OutOfOrder: 1}},
		"late join": {true, []int64{7, 8, 10}, Counts{Received: 3, Skipped: 1}},
	} {
		ledger, payload := Ledger{Midway: c.midway}, make([]byte, StampSize)
		for _, n := range c.numbers {
			Stamp(payload, 4, n)
			ledger.Note(payload)
		}
		if ledger.Counts != c.want {
			t.Errorf("%s: got %+v, want %+v", name, ledger.Counts, c.want)
		}
	}
}
