package client_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/roq-go/roq/client"
)

// This needs a secured cluster, and an admin's credentials.
func ExampleConnectAs() {
	if err := addShop(context.Background(), os.Getenv("ROQ_GCM"), os.Getenv("ROQ_CREDENTIALS")); errors.Is(err, client.ErrRefused) {
		log.Fatal("trying again will not help: ", err)
	} else if err != nil {
		log.Fatal(err)
	}
}

func addShop(ctx context.Context, gcms, credentialsFile string) error {
	credentials, err := client.LoadCredentials(credentialsFile)
	if err != nil {
		return err
	}
	c, err := client.ConnectAs(ctx, gcms, credentials)
	if err != nil {
		return err
	}
	shop := client.UserConfig{Name: "shop", Rights: client.Rights{Publish: []string{"orders"}}, Secret: rand.Text()}
	err = c.AddUser(ctx, shop)
	if err == nil {
		fmt.Println("the shop's secret is", shop.Secret)
	}
	return errors.Join(err, c.Close())
}
