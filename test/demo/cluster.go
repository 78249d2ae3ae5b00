package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/transport/address"
)

// These offsets keep all ports above a real roqd's, and below those of outgoing connections.
const (
	firstOffset  = 5_000
	offsets      = 19_000
	bindAttempts = 20
)

// cluster is the demo's hosts, all inside this process. The first also runs the GCM.
type cluster struct {
	gcm    string
	names  []string
	client *client.Client
	undo   []func() error // to be called in reverse
}

// start returns when all hosts are up. Call stop even if it fails.
func (c *cluster) start(ctx context.Context) (err error) {
	for range hostCount {
		if err := c.addHost(); err != nil {
			return err
		}
	}
	if c.client, err = client.Connect(ctx, c.gcm); err != nil {
		return err
	}
	c.undo = append(c.undo, c.client.Close)
	fmt.Printf("%d hosts are starting. To look for yourself: roqctl --gcm %s stats %s\n", hostCount, c.gcm, queue)
	return awaitHosts(ctx, c.client, hostCount, bsonproto.HostUp)
}

func (c *cluster) addHost() error {
	dir, err := os.MkdirTemp("", "roq-demo-")
	if err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return os.RemoveAll(dir) })
	options := daemon.Defaults()
	options.DataDir = dir
	if c.gcm != "" {
		options.GCM = c.gcm
	}
	n, err := bindFreePorts(&options)
	if err != nil {
		return err
	}
	if c.gcm == "" {
		c.gcm = address.Join(options.Listen, options.LookupPort+options.PortOffset)
	}
	c.names = append(c.names, options.HostName())

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- n.Run(ctx) }()
	c.undo = append(c.undo, func() error { cancel(); return <-done })
	return nil
}

// bindFreePorts tries port offsets until one is free, and leaves that one in options.
func bindFreePorts(options *daemon.Options) (n *daemon.Node, err error) {
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	for range bindAttempts {
		options.PortOffset = firstOffset + rand.IntN(offsets)
		if n, err = daemon.New(*options, daemon.System(), log); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return n, err
}

func (c *cluster) stop() (err error) {
	for _, undo := range slices.Backward(c.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

func awaitHosts(ctx context.Context, c *client.Client, n int, state bsonproto.HostState) error {
	return await(ctx, fmt.Sprintf("%d of the hosts are %s", n, state), func() (bool, error) {
		hosts, err := c.Hosts(ctx)
		return len(slices.DeleteFunc(hosts, func(h bsonproto.Host) bool { return h.State != state })) == n, err
	})
}
