package testkit_test

import (
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestASimulatedClusterKeepsAMessageThroughAPowerLoss(t *testing.T) {
	t.Parallel()
	for name, secure := range map[string]bool{"open": false, "secured": true} {
		t.Run(name, func(t *testing.T) {
			testkit.Simulate(t, testkit.Options{GCMs: 3, Secure: secure}, func(t *testing.T, cluster *testkit.Cluster) {
				must := func(err error) {
					t.Helper()
					if err != nil {
						t.Fatal(err)
					}
				}
				ctx, c := t.Context(), cluster.Client()
				must(c.CreateQueue(ctx, client.QueueConfig{Name: "q", Storage: &bsonproto.Storage{}}))
				pub, err := c.Publisher(ctx, "q")
				must(err)
				must(pub.Publish(ctx, []byte("key"), []byte("kept")))
				must(pub.Close())
				time.Sleep(10 * time.Minute)
				for i := range 3 {
					cluster.Node(i).Machine().CutPower(nil)
					cluster.Node(i).Kill()
				}
				for i := range 3 {
					cluster.Node(i).Start()
				}
				sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: "q", From: client.FromStart})
				must(err)
				for msg, err := range sub.Messages(ctx) {
					must(err)
					if string(msg.Payload) == "kept" {
						return
					}
				}
				t.Error("the message is lost")
			})
		})
	}
}
