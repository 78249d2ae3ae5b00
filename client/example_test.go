package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/roq-go/roq/client"
)

// This needs a roqd on this machine.
func Example() {
	ctx := context.Background()
	c, err := client.Connect(ctx, "127.0.0.1")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(roundTrip(ctx, c), c.Close()); err != nil {
		log.Fatal(err)
	}
}

func roundTrip(ctx context.Context, c *client.Client) error {
	if err := c.CreateQueue(ctx, client.QueueConfig{Name: "orders"}); err != nil && !errors.Is(err, client.ErrQueueExists) {
		return err
	}
	sub, err := c.Subscribe(ctx, "orders", "eu.")
	if err != nil {
		return err
	}
	pub, err := c.Publisher(ctx, "orders")
	if err != nil {
		return err
	}
	if err := errors.Join(pub.Publish(ctx, []byte("eu.paris"), []byte("two croissants")), pub.Flush(ctx)); err != nil {
		return err
	}
	for m, err := range sub.Messages(ctx) {
		fmt.Printf("%s: %s\n", m.Key, m.Payload)
		return err
	}
	return nil
}

// This needs a roqd on this machine.
func ExampleConfig() {
	ctx := context.Background()
	c, err := client.Config{
		GCMs:   "127.0.0.1",
		Logger: slog.Default(),
		OnConnection: func(e client.ConnectionEvent) {
			if e.Connected {
				fmt.Printf("%s: connected to %s\n", e.Queue, e.Host)
			} else if e.Cause != nil {
				fmt.Printf("%s: lost %s: %v\n", e.Queue, e.Host, e.Cause)
			}
		},
	}.Connect(ctx)
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(storeOrder(ctx, c), c.Close()); err != nil {
		log.Fatal(err)
	}
}

func storeOrder(ctx context.Context, c *client.Client) error {
	durable := client.QueueConfig{Name: "stored-orders", Storage: &client.Storage{}}
	if err := c.CreateQueue(ctx, durable); err != nil && !errors.Is(err, client.ErrQueueExists) {
		return err
	}
	pub, err := c.Publisher(ctx, durable.Name)
	if err != nil {
		return err
	}
	receipt, err := pub.PublishAsync(ctx, client.Outgoing{Key: []byte("eu.paris"), Payload: []byte("two croissants")})
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}
