package roqtest_test

import (
	"bytes"
	"context"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/client/roqtest"
)

// TestShout tests a worker's handler through a real queue.
func TestShout(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), roqtest.Start(t).Client
	if err := c.CreateQueue(ctx, client.QueueConfig{Name: "jobs", Storage: &client.Storage{}}); err != nil {
		t.Fatal(err)
	}
	worker := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: "jobs", Name: "shout"}, MaxJobs: 1}
	ended := make(chan error, 1)
	go func() { ended <- c.Work(ctx, worker, shout) }()

	result, err := c.Call(ctx, "jobs", []byte("greeting"), []byte("hello"))
	if err != nil || string(result) != "HELLO" {
		t.Fatalf("got %q, %v", result, err)
	}
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
}

func shout(_ context.Context, job *client.Job) ([]byte, error) {
	return bytes.ToUpper(job.Payload), nil
}

func ExampleStart() {
	var t *testing.T // This is the argument of your test.

	broker := roqtest.Start(t)
	if err := broker.Client.CreateQueue(t.Context(), client.QueueConfig{Name: "orders"}); err != nil {
		t.Fatal(err)
	}
	t.Setenv("ROQ_GCM", broker.GCM) // The code under test can connect by itself.
}
