// Command consumer uses the client as a program in another module would. It prints one message.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/roq-go/roq/client"
)

func main() {
	ctx := context.Background()
	c, err := client.Connect(ctx, "127.0.0.1")
	must(err)
	defer c.Close()
	must(c.CreateQueue(ctx, client.QueueConfig{Name: "greetings"}))
	sub, err := c.Subscribe(ctx, "greetings", "eu.")
	must(err)
	pub, err := c.Publisher(ctx, "greetings")
	must(err)
	must(pub.Publish(ctx, []byte("eu.paris"), []byte("hello")))
	must(pub.Flush(ctx))
	for msg, err := range sub.Messages(ctx) {
		must(err)
		fmt.Printf("%s\n", msg.Payload)
		break
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
