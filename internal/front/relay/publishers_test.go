package relay_test

import (
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/testkit"
)

func TestPublishersAreBoundedAndCloseWhenIdle(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		ctx, c := t.Context(), cluster.Client()
		must(c.CreateQueue(ctx, client.QueueConfig{Name: "a"}))
		must(c.CreateQueue(ctx, client.QueueConfig{Name: "b"}))
		sub, err := c.Subscribe(ctx, "a")
		must(err)
		r := relay.New(relay.Config{
			Client: cluster.ClientConfig(), Log: slog.New(slog.DiscardHandler),
			OnFailure: func(queue string, failure *client.DeliveryError) { t.Errorf("queue %s: %v", queue, failure) },
		})
		defer func() {
			r.ClosePublishers(time.Second)
			must(r.Close())
		}()
		r.Publishers.SetLimit(1)

		const sent = 10
		for n := range sent {
			for _, queue := range []string{"a", "b"} {
				p, err := r.Publishers.Get(ctx, []byte(queue))
				must(err)
				_, err = p.Publish(ctx, client.Outgoing{Payload: []byte(strconv.Itoa(n))})
				must(err)
			}
			if open := r.Publishers.Open(); open != 1 {
				t.Fatalf("%d publishers are open", open)
			}
		}
		received := 0
		for m, err := range sub.Messages(ctx) {
			if err != nil || string(m.Payload) != strconv.Itoa(received) {
				t.Fatalf("message %d is %q, %v", received, m.Payload, err)
			}
			received++
			if received == sent {
				break
			}
		}
		time.Sleep(time.Minute + time.Second)
		if r.Publishers.Open() != 0 {
			t.Error("an idle publisher is still open")
		}
	})
}
