package web

import (
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/roq-go/roq/client"
)

func TestAPageOfTheLargestJobsEndsEarlyAndKeepsNoneOfThem(t *testing.T) {
	t.Parallel()
	const size = 16 << 20
	var frames []weak.Pointer[byte]
	page, err := readPage(func(yield func(client.DeadJob, error) bool) {
		for offset := range int64(maxPreviews) {
			frame := make([]byte, size)
			frame[0] = 0xff // Bytes that are not text would be shared, where text is copied.
			frames = append(frames, weak.Make(&frame[0]))
			if !yield(client.DeadJob{Message: client.Message{Key: frame[:1], Payload: frame}, Exchange: 1, Offset: offset + 1}, nil) {
				return
			}
		}
	}, maxPreviews)
	runtime.GC()
	if slices.ContainsFunc(frames, func(frame weak.Pointer[byte]) bool { return frame.Value() != nil }) {
		t.Error("the page keeps a whole job in memory")
	}
	if err != nil || len(page.Jobs) != 2 || page.Next != "1:2" || page.Jobs[0].Size != size || len(page.Jobs[0].PayloadBase64) != shownBytes {
		t.Errorf("got %d jobs, next %q and the error %v", len(page.Jobs), page.Next, err)
	}
}
