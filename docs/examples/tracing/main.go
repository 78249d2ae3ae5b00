// Tracing shows a W3C traceparent on its way from a publisher, through a job, into the job's result.
//
//	go run ./docs/examples/tracing 127.0.0.1
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/roq-go/roq/client"
)

const (
	orders, invoices = "traced-orders", "traced-invoices"
	// A real service takes this from its tracing library, or from the HTTP request that it serves.
	traceparent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: tracing GCM")
	}
	if err := run(os.Args[1], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(gcm string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := client.Connect(ctx, gcm)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	for _, name := range []string{orders, invoices} {
		if err := c.CreateQueue(ctx, client.QueueConfig{Name: name, Storage: &client.Storage{}, IfNotExists: true}); err != nil {
			return err
		}
	}
	results, err := c.Subscribe(ctx, invoices)
	if err != nil {
		return err
	}
	if err := placeOrder(ctx, c, out); err != nil {
		return err
	}
	if err := billOneOrder(ctx, c, out); err != nil {
		return err
	}
	for result, err := range results.Messages(ctx) {
		if err == nil {
			_, err = fmt.Fprintf(out, "result    %s %s: %s\n", result.Header("traceparent"), result.Key, result.Payload)
		}
		return err
	}
	return ctx.Err()
}

func placeOrder(ctx context.Context, c *client.Client, out io.Writer) error {
	pub, err := c.Publisher(ctx, orders)
	if err != nil {
		return err
	}
	order := client.Outgoing{Key: []byte("eu.17.paid"), Payload: []byte("two croissants"), Headers: client.Headers{"traceparent": traceparent}}
	if _, err := pub.PublishAndWait(ctx, order); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "published %s %s: %s\n", traceparent, order.Key, order.Payload)
	return err
}

// billOneOrder does nothing to pass the header on: a job's headers follow it into its result.
func billOneOrder(ctx context.Context, c *client.Client, out io.Writer) error {
	billing := client.GroupConfig{Queue: orders, Name: "billing", Patterns: []string{"*.*.paid"}, Results: invoices}
	return c.Work(ctx, client.WorkerConfig{GroupConfig: billing, MaxJobs: 1}, func(_ context.Context, job *client.Job) ([]byte, error) {
		_, err := fmt.Fprintf(out, "job       %s %s: %s\n", job.Header("traceparent"), job.Key, job.Payload)
		return fmt.Appendf(nil, "an invoice for %s", job.Payload), err
	})
}
