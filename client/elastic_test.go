package client_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// This is the experiment of RoQ's paper (EQS) with time compressed, and then the way back.
func TestAQueueGrowsAndShrinksWithItsPublishers(t *testing.T) {
	t.Parallel()
	const publishers, limit, most = 16, 4, 4
	subscribers := 20
	if testing.Short() {
		subscribers = 2
	}
	simulateQueue(t, testkit.Options{Hosts: 3}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		must(t, c.SetRules(t.Context(), queue, client.Rules{
			Name: "eqs", Queue: &client.QueueRule{Producers: limit}, Max: most, CooldownMillis: 500,
		}))
		var readers []*reader
		for range subscribers {
			readers = append(readers, subscribe(t, c, client.SubscriberConfig{}).start(t))
		}

		began := time.Now()
		var writers []*writer
		for id := range int64(publishers) {
			w := newWriter(t, c, id, "k", 5000).stream(t, 2, 50*time.Millisecond)
			writers = append(writers, w)
			readers[0].awaitFlow(t, w)
			awaitExchanges(t, c, (len(writers)+limit-1)/limit)
		}
		testkit.Eventually(t, "the publishers are spread evenly", func() bool {
			return !slices.ContainsFunc(describe(t, c).Exchanges, func(x client.Exchange) bool { return countOn(x, writers) != limit })
		})
		t.Logf("grew to %d Exchanges in %v", most, time.Since(began))

		// Two stay to the end, on different Exchanges, so that the queue cannot shrink without a move.
		apart := slices.IndexFunc(writers, func(w *writer) bool { return w.Stats().Exchange != writers[0].Stats().Exchange })
		writers[1], writers[apart] = writers[apart], writers[1]
		began = time.Now()
		for i, w := range writers[2:] {
			finish(t, w)
			readers[0].awaitFlow(t, writers[i+3:]...)
		}
		awaitExchanges(t, c, 1)
		t.Logf("shrank to 1 Exchange in %v", time.Since(began))
		readers[0].awaitFlow(t, writers[:2]...)
		finish(t, writers[:2]...)
		for _, r := range readers {
			r.expectAll(t, writers...)
		}
		t.Logf("each of %d subscribers got %d messages, through %d moves", subscribers, sentBy(writers), movesOf(writers))

		for _, kind := range []client.EventKind{client.EventScaleOut, client.EventScaleIn} {
			texts := eventTexts(t, c, kind)
			t.Logf("%s:\n%s", kind, strings.Join(texts, "\n"))
			if len(texts) != most-1 || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(text, "publishers") }) {
				t.Errorf("want %d events of the kind %s, each of which gives the publishers as its reason", most-1, kind)
			}
		}
		if len(eventTexts(t, c, client.EventMove)) == 0 {
			t.Error("no move was recorded")
		}
	})
}

func countOn(x client.Exchange, writers []*writer) (count int) {
	for _, w := range writers {
		if w.Stats().Exchange == x.ID {
			count++
		}
	}
	return count
}

func movesOf(writers []*writer) (sum int64) {
	for _, w := range writers {
		sum += w.Stats().Moves
	}
	return sum
}
