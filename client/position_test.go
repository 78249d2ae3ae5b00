package client

import (
	"testing"
	"time"
)

func TestAPositionSurvivesAsText(t *testing.T) {
	t.Parallel()
	p := Position{queue: "ab12", floorEpoch: 1, offsets: map[int64]int64{1: offsetFinished, 2: 500, 3: offsetFinished, 5: 7, 6: offsetFinished}}
	p.histories = map[int64]int64{1: 9, 5: 71}
	p = p.compact()
	const text = "ab12/3/2:500/5:7:1z/6:-1"
	var read Position
	if err := read.UnmarshalText([]byte(p.String())); err != nil || read.String() != text {
		t.Fatalf("got %q and %v, want %q", read, err, text)
	}
	for epoch, want := range map[int64]int64{1: offsetFinished, 2: 500, 3: offsetFinished, 4: 0, 5: 7, 6: offsetFinished, 7: 0} {
		if got := read.offset(epoch); got != want {
			t.Errorf("epoch %d is at %d, want %d", epoch, got, want)
		}
	}
	for _, bad := range []string{"ab12", "/1", "ab12/x", "ab12/-1", "ab12/1/1", "ab12/1/0:1", "ab12/1/1:-2", "ab12/1/1:2:", "ab12/1/1:2:0", "ab12/1/1:2:3:4", "ab12/1/1:2/1:3"} {
		if read.UnmarshalText([]byte(bad)) == nil {
			t.Errorf("took %q", bad)
		}
	}
	if err := read.UnmarshalText(nil); err != nil || read.origin().check(Queue{}) != nil {
		t.Errorf("the empty text does not mean now: %v", err)
	}
	if FromTime(time.Time{}).origin().check(Queue{}) == nil {
		t.Error("a transient queue took a time to start from")
	}
}
