package dashboard_test

import (
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestAnEventSourceResumesANamedStreamAfterARestart(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	c := cluster.Client()
	createQueue(t, cluster, client.QueueConfig{Name: "orders", Storage: &client.Storage{}})
	publishJobs(t, c, "eu.1", "a\n\ndata: forged", "b")
	b := openBrowser(t, cluster.Node(0).URL()+"/healthz")
	evaluate[bool](b, `window.payloads = [];
		new EventSource("/api/queues/orders/stream?name=audit&from=start").onmessage = (e) => payloads.push(JSON.parse(e.data).payload);
		true`)
	b.await(`payloads.join() === "a\n\ndata: forged,b"`)

	cluster.Node(0).Stop()
	cluster.Node(0).Start()
	publishJobs(t, c, "eu.1", "c")
	b.await(`payloads.join() === "a\n\ndata: forged,b,c"`)
	names, err := c.Subscribers(t.Context(), "orders")
	if err != nil || len(names) != 1 || names[0].Lag != 1 {
		t.Errorf("only the last message should be unconfirmed: %+v, %v", names, err)
	}
}
