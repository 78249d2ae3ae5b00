package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/address"
)

// action is the body of a command that talks to the cluster.
type action func(ctx context.Context, c *client.Client, args []string) error

// replyingAction is the body of a command that prints one reply.
type replyingAction func(ctx context.Context, c *client.Client, args []string) (reply, error)

// reply is what a command prints: value under --json, and otherwise text, or else the note on stderr.
type reply struct {
	value      any
	text, note string
}

func replyf(value any, format string, args ...any) reply {
	return reply{value: value, text: fmt.Sprintf(format, args...)}
}

func listReply[T any](list []T, text, noteIfEmpty string) reply {
	if len(list) == 0 {
		return reply{value: list, note: noteIfEmpty}
	}
	return reply{value: list, text: text}
}

// withQueue makes an action that first looks up the queue that its first argument names.
func withQueue(do func(ctx context.Context, c *client.Client, queue client.Queue, args []string) error) action {
	return func(ctx context.Context, c *client.Client, args []string) error {
		queue, err := c.Queue(ctx, args[0])
		if err != nil {
			return err
		}
		return do(ctx, c, queue, args)
	}
}

func (a *app) connect(ctx context.Context) (*client.Client, error) {
	config := client.Config{GCMs: a.gcm, Logger: a.clientLog}
	if a.credentials != "" {
		var err error
		config.Credentials, err = client.LoadCredentials(a.credentials)
		if err != nil {
			return nil, fmt.Errorf("%w\nCheck --credentials or ROQ_CREDENTIALS", err)
		}
	}
	return config.Connect(ctx)
}

// connected runs do with a client. Whatever goes wrong from there on is a failure, not a misuse.
func (a *app) connected(do action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if _, err := address.ParseGCMs(a.gcm, address.LookupPort); err != nil {
			return err
		}
		c, err := a.connect(cmd.Context())
		if err == nil {
			err = errors.Join(do(cmd.Context(), c, args), c.Close())
		}
		return failed(err, args)
	}
}

// replying is like [app.connected], for a command that prints one reply if it succeeds.
func (a *app) replying(do replyingAction) func(*cobra.Command, []string) error {
	return a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		r, err := do(ctx, c, args)
		switch {
		case err != nil:
			return err
		case r.note != "" && !a.json:
			a.notef("%s", r.note)
			return nil
		}
		return a.print(r.value, r.text)
	})
}

// streaming is like [app.connected], for a command whose normal end is an interrupt.
func (a *app) streaming(do action) func(*cobra.Command, []string) error {
	run := a.connected(do)
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if ctx := cmd.Context(); ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
			return nil
		}
		return err
	}
}

// everySecond yields at once and then every second, until ctx ends.
func everySecond(ctx context.Context) func(yield func() bool) {
	return func(yield func() bool) {
		ticks := time.Tick(time.Second)
		for ctx.Err() == nil && yield() {
			select {
			case <-ticks:
			case <-ctx.Done():
			}
		}
	}
}
