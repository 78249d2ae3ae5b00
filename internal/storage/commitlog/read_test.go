package commitlog_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

func TestReadIntoSaysWhenItUsesTheBuffer(t *testing.T) {
	t.Parallel()
	o := commitlog.Options{FS: faultfs.New(), SegmentBytes: 100_000}
	want := slices.Concat(run(1, 30, 1, 5000), run(31, 32, 1, 0), run(33, 34, 1, 60_000), run(35, 60, 1, 700))
	l := create(t, o)
	for _, e := range want {
		must(t, l.Append([]commitlog.Entry{e}))
	}
	buffer := make([]byte, 40_000)
	if _, used, err := l.ReadInto(buffer, 60, 61, len(buffer)); used || err != nil {
		t.Fatalf("an entry in memory used the buffer: %v, %v", used, err)
	}
	must(t, l.Close())
	l = open(t, o)
	defer func() { must(t, l.Close()) }()
	for first := range want {
		entries, used, err := l.ReadInto(buffer, uint64(first+1), 61, len(buffer))
		must(t, err)
		isIntact := func() bool {
			return slices.EqualFunc(entries, want[first:first+len(entries)], func(a, b commitlog.Entry) bool { return bytes.Equal(a.Data, b.Data) })
		}
		if len(entries) == 0 || !isIntact() || first == 0 && (!used || len(entries) != 7) {
			t.Fatalf("from entry %d came %d wrong ones, and used is %v", first+1, len(entries), used)
		}
		copy(buffer, bytes.Repeat([]byte{0xee}, len(buffer)))
		if isIntact() == used {
			t.Fatalf("from entry %d, used is %v", first+1, used)
		}
	}
}
