package client_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestAReceiptAloneReportsItsMessage(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ctx := t.Context()
		var givenUp []string
		p, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, OnFailure: func(e *client.DeliveryError) {
			for _, m := range slices.Concat(e.InDoubt, e.Unsent) {
				givenUp = append(givenUp, string(m.Payload))
			}
		}})
		must(t, err)
		publish := func(payload string) client.Receipt {
			t.Helper()
			receipt, err := p.PublishAsync(ctx, client.Outgoing{Payload: []byte(payload)})
			must(t, err)
			return receipt
		}
		first := publish("first")
		must(t, first.Wait(ctx))

		must(t, c.StopQueue(ctx, queue))
		lost := publish("with a receipt")
		must(t, p.Publish(ctx, nil, []byte("without")))
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		expectIs(t, lost.Wait(short), context.DeadlineExceeded)
		expectIs(t, lost.Wait(ctx), client.ErrDeliveryTimeout)

		must(t, c.StartQueue(ctx, queue))
		must(t, publish("last").Wait(ctx)) // The failure that no Flush has reported does not hold it back.
		failure, ok := errors.AsType[*client.DeliveryError](p.Close())
		if !ok || failure.First != 3 || len(failure.InDoubt)+len(failure.Unsent) != 1 {
			t.Errorf("Close reported %v, want only the message without a receipt", failure)
		}
		if want := []string{"with a receipt", "without"}; !slices.Equal(givenUp, want) {
			t.Errorf("OnFailure got %q, want %q", givenUp, want)
		}
		must(t, first.Wait(short)) // An outcome counts even when the context has ended.
		expectIs(t, lost.Wait(short), client.ErrQueueStopped)
		expectNext(t, from(t, c, client.FromStart), "first", "last")
	})
}

func TestAbortEndsABlockedCloseAndAllReceipts(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		ctx := t.Context()
		p, err := c.PublisherWith(ctx, client.PublisherConfig{Queue: queue, KeepTrying: true, BufferBytes: 1})
		must(t, err)
		must(t, c.StopQueue(ctx, queue))
		receipt, err := p.PublishAsync(ctx, client.Outgoing{})
		must(t, err)
		blocked := inBackground(func() error {
			_, err := p.PublishAsync(ctx, client.Outgoing{})
			return err
		})
		synctest.Wait()
		closed := inBackground(p.Close)
		expectIs(t, receive(t, blocked), client.ErrClosed)
		select {
		case <-receipt.Done():
			t.Fatal("the receipt is done, though the queue is stopped")
		case err := <-closed:
			t.Fatalf("Close did not wait, and returned %v", err)
		case <-time.After(2 * time.Minute):
		}
		must(t, errors.Join(p.Abort(), receive(t, closed)))
		expectIs(t, receipt.Wait(ctx), client.ErrClosed)
	})
}

func TestMessagesThatExpireDoNotKeepAPublisherFromTheNextLeader(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, threeGCMs, client.Storage{Replicas: 3}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		p, err := c.PublisherWith(t.Context(), client.PublisherConfig{Queue: queue, DeliveryTimeout: 300 * time.Millisecond})
		must(t, err)
		cluster.Network().SetDown(cluster.Node(0).Machine().Addr, true)
		var receipts []client.Receipt
		testkit.Eventually(t, "a message is confirmed", func() bool {
			receipt, err := p.PublishAsync(t.Context(), client.Outgoing{})
			must(t, err)
			receipts = append(receipts, receipt)
			return slices.ContainsFunc(receipts, func(r client.Receipt) bool { return r.Place().Offset > 0 })
		})
		expectIs(t, receipts[0].Wait(t.Context()), client.ErrDeliveryTimeout)
		must(t, p.Close())
	})
}
