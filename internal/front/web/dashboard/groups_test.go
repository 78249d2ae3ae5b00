package dashboard_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestADurableQueueShowsItsStorageAndGroups(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	c, ctx := cluster.Client(), t.Context()
	if err := c.CreateQueue(ctx, client.QueueConfig{Name: "orders", Storage: &client.Storage{}}); err != nil {
		t.Fatal(err)
	}
	b := openBrowser(t, cluster.Node(0).URL())
	b.see("#groups", "No groups")

	pub, err := c.Publisher(ctx, "orders")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{"poison", "poison", "a", "b", "c", "d"} {
		err = errors.Join(err, pub.Publish(ctx, []byte(key), []byte("job")))
	}
	if err := errors.Join(err, pub.Flush(ctx), pub.Close()); err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: "orders", Name: "mail", MaxAttempts: 1}}
		err := c.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
			if string(job.Key) == "poison" {
				return nil, errors.New("cannot digest")
			}
			<-ctx.Done()
			return nil, nil
		})
		if err != nil {
			t.Errorf("work: %v", err)
		}
	})

	b.await(`/^mail,3,1,2,1,\d+ s$/.test([...document.querySelectorAll("#groups td")].map((e) => e.textContent).join())`)
	b.see("#storage", "1 replica.")
	b.see("#storage", "Unfinished jobs are never dropped")
	b.see("#storage .badge", "voting")
	b.await(`document.querySelector("#storage td:nth-child(2)").textContent === "6"`)
	run(b, chromedp.EmulateViewport(1280, 1500))
	b.screenshot("durable")
}
