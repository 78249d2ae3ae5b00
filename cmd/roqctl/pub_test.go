package main

import (
	"context"
	"errors"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestInterruptedPubGivesUpOnASilentHost(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, interruptPubToAFrozenHost)
}

func interruptPubToAFrozenHost(t *testing.T, cluster *testkit.Cluster) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	if err := cluster.Client().CreateQueue(ctx, client.QueueConfig{Name: "q"}); err != nil {
		t.Fatal(err)
	}
	p, err := cluster.Client().Publisher(ctx, "q")
	if err != nil {
		t.Fatal(err)
	}
	cluster.Node(0).Freeze()
	if err := p.Publish(ctx, []byte("k"), []byte("m")); err != nil {
		t.Fatal(err)
	}
	interrupt()
	err = finishPublishing(ctx, p)
	// Had it waited for the delivery timeout, that would be the cause.
	if failure, ok := errors.AsType[*client.DeliveryError](err); !ok || len(failure.InDoubt) != 1 || !errors.Is(err, client.ErrClosed) {
		t.Errorf("got error %v, want one aborted message in doubt", err)
	}
}
