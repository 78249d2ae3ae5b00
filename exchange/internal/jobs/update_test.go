package jobs

import (
	"reflect"
	"slices"
	"testing"
)

var sample = Update{
	Delta: Delta{Cursor: 9, Put: []Job{{Offset: 3, Dead: true, Error: "e", CallID: "c", Copy: []byte("m")}}, Done: []int64{4}},
	Keeps: true, Summary: Summary{Jobs: 1, Bytes: 2, ScanFrom: 3, FirstPart: 4, FirstUncopied: 5}, Micros: 6,
	Kept: []Kept{
		{Offset: 7, Time: 8, Attempts: 1, Status: Dead, Parts: [parts]Part{{Size: 2, Bytes: []byte("no")}, {Size: 5, Entry: 4}}},
		{Offset: 6, Time: 9, Attempts: 2, Wait: 3, CallID: "c"},
	},
}

func TestAnUpdateKeepsItsBytes(t *testing.T) {
	const stored = "\x12\x02\x02" + "\x06\x00\x00\x00\x02\x02\x02\x02ecm" + "\x08" + "\x02\x04\x06\x08\x0a\x0c\x04" +
		"\x0e\x10\x02\x04\x00\x00" + "\x04\x00no" + "\x0a\x08" + "\x01\x02\x04\x00\x06\x02c" + "\x00\x00\x00\x00"
	if got := sample.Append(nil); string(got) != stored {
		t.Errorf("got %q", got)
	}
	if got, err := ParseUpdate([]byte(stored)); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %v", got, err)
	}
	for size := range len(stored) {
		if _, err := ParseUpdate([]byte(stored[:size])); err == nil {
			t.Errorf("its first %d bytes pass", size)
		}
	}
}

func FuzzParseUpdate(f *testing.F) {
	f.Add(sample.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		u, err := ParseUpdate(b)
		if err != nil {
			return
		}
		if again, err := ParseUpdate(u.Append(nil)); err != nil || !slices.Equal(again.Append(nil), u.Append(nil)) {
			t.Errorf("%+v came back as %+v, %v", u, again, err)
		}
	})
}
