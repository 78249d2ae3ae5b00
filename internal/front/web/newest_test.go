package web

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/client"
)

func TestPagesBackwardsHaveEverySelectedMessageOnceAndInOrder(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		queue := client.Queue{Exchanges: []client.Exchange{{ID: 1}, {ID: 2}, {ID: 3}}}
		spans := map[int]*client.StoredSpan{}
		for _, x := range queue.Exchanges {
			deleted := rapid.Int64Range(0, 100).Draw(t, "deleted")
			spans[x.ID] = &client.StoredSpan{First: deleted + 1, Last: deleted}
		}
		var stored []client.Message
		var want []int64
		for i := range rapid.Int64Range(0, 80).Draw(t, "messages") {
			m := client.Message{Exchange: rapid.IntRange(1, 3).Draw(t, "exchange"), Time: time.Unix(i, 0)}
			spans[m.Exchange].Last++
			m.Offset, m.Key = spans[m.Exchange].Last, []byte(rapid.SampledFrom([]string{"selected", "other", "expired"}).Draw(t, "key"))
			if string(m.Key) != "expired" {
				stored = append(stored, m)
			}
			if string(m.Key) == "selected" {
				want = slices.Insert(want, 0, i)
			}
		}
		search := backwardSearch{
			read: func(r client.StoredRange, each func(client.Message) error) (client.StoredSpan, error) {
				for _, m := range stored {
					if m.Exchange == r.Exchange && m.Offset > r.After && m.Offset <= r.Last {
						_ = each(m) // It never fails.
					}
				}
				return client.StoredSpan{First: max(spans[r.Exchange].First, r.After+1), Last: spans[r.Exchange].Last}, nil
			},
			selected: func(key []byte) bool { return string(key) == "selected" },
			limit:    rapid.IntRange(1, 20).Draw(t, "limit"), bytesLeft: rapid.Int64Range(1, 1000).Draw(t, "bytes"),
			deadline: time.Now().Add(time.Hour),
		}

		var got []int64
		for before := ""; ; {
			cursors, cursorsErr := cursorsBefore(queue, before)
			page, err := new(search).page(cursors)
			if cursorsErr != nil || err != nil || len(page.Messages) > search.limit || before != "" && page.Next == before {
				t.Fatalf("before %q, got %d messages, next %q and the errors %v and %v", before, len(page.Messages), page.Next, cursorsErr, err)
			}
			for _, m := range page.Messages {
				got = append(got, m.Time.Unix())
			}
			if before = page.Next; before == "" {
				break
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}
