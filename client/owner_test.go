package client_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
)

func TestAUserCannotTakeAnotherOnesPublisherID(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]*client.Storage{"transient": nil, "durable": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, ctx := testkit.Start(t, testkit.Options{Secure: true}), t.Context()
			c := cluster.Client()
			must(t, c.CreateQueue(ctx, client.QueueConfig{Name: queue, Storage: storage}))
			s, err := c.Subscribe(ctx, queue)
			must(t, err)
			p, err := c.Publisher(ctx, queue)
			must(t, err)
			must(t, errors.Join(p.Publish(ctx, nil, []byte("first")), p.Flush(ctx)))
			var id string
			for m, err := range s.Messages(ctx) {
				must(t, err)
				id = string(m.Publisher)
				break
			}

			credentials, err := auth.LoadCredentials(cluster.AddUser("other", client.Rights{Publish: []string{queue}}).Path)
			must(t, err)
			q := describe(t, c)
			conn, _, err := wire.Open(ctx, wire.Dialer{Credentials: credentials}, q.Host,
				wire.Hello{Service: wire.Publish, Queue: q.ID, Epoch: q.Exchanges[0].Epoch, Client: id, Next: 1000})
			must(t, err)
			defer conn.Close()
			frame := wire.BatchFrame{First: 1000}
			frame.Batch.Append(nil, []byte(id), []byte("other"))
			must(t, frame.Frame().Write(conn))
			expectNext(t, s, "other")

			must(t, errors.Join(p.Publish(ctx, nil, []byte("second")), p.Close()))
			expectNext(t, s, "second")
		})
	}
}

func TestAUserCannotTakeAnotherOnesResults(t *testing.T) {
	t.Parallel()
	cluster, c := withDurableQueue(t, testkit.Options{Secure: true})
	credentials, err := auth.LoadCredentials(cluster.AddUser("other", client.Rights{Publish: []string{queue}}).Path)
	must(t, err)
	q := describe(t, c)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	var worker sync.WaitGroup
	defer worker.Wait()
	defer cancel()
	worker.Go(func() {
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queue, Name: "g"}}
		if err := c.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) { return job.Publisher, nil }); err != nil {
			t.Error(err)
		}
	})
	frame, err := c.Call(ctx, queue, nil, nil)
	must(t, err)
	hello := wire.Hello{Service: wire.Results, Queue: q.ID, Epoch: q.Exchanges[0].Epoch, Client: strings.Split(string(frame), ":")[1]}
	if conn, _, err := wire.Open(ctx, wire.Dialer{Credentials: credentials}, q.Host, hello); err == nil {
		defer conn.Close()
		t.Error("another user was let in under the caller's ID")
	}
	_, err = c.Call(ctx, queue, nil, nil)
	must(t, err)
}
