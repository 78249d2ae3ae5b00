package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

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
