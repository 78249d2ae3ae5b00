package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/roq-go/roq/client"
)

const (
	// snapshotTimeout is how soon a GCM that has gone silent shows as an outage.
	snapshotTimeout = 5 * time.Second
	// quitKeys includes Ctrl-C, which a raw terminal does not turn into a signal.
	quitKeys = "qQ\x03"
)

func (a *app) topCommand() *cobra.Command {
	var count uint
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch the hosts, the busiest queues, their groups and the latest events",
		Long: `Watch the hosts, the busiest queues, their groups and the latest events. Press q or Ctrl-C to quit.

Without a terminal, or with --json or --count, it prints one snapshot a second.`,
		Example: "  roqctl top\n  roqctl top --count 1 --json | jq -r '.queues[0].name'",
		RunE: a.streaming(func(ctx context.Context, c *client.Client, _ []string) error {
			if screen, ok := terminalOf(a.stdout); ok && !a.json && count == 0 {
				return a.liveTop(ctx, c, screen)
			}
			return a.printSnapshots(ctx, c, count)
		}),
	}
	cmd.Flags().UintVarP(&count, "count", "n", 0, "exit after `N` snapshots")
	return cmd
}

// eachSnapshot calls show every second, until it returns false or ctx ends. It fails only with a refusal.
func eachSnapshot(ctx context.Context, c *client.Client, show func(snapshot) bool) error {
	var last snapshot
	for range everySecond(ctx) {
		switch next, err := takeSnapshot(ctx, c); {
		case errors.Is(err, client.ErrRefused):
			return err
		case err != nil:
			last.Error = err.Error()
		default:
			last = next
		}
		if ctx.Err() != nil || !show(last) {
			break
		}
	}
	return nil
}

func takeSnapshot(ctx context.Context, c *client.Client) (snapshot, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, snapshotTimeout, fmt.Errorf("no GCM answered within %v", snapshotTimeout))
	defer cancel()
	hosts, err := c.Hosts(ctx)
	if err != nil {
		return snapshot{}, err
	}
	queues, err := c.Queues(ctx)
	if err != nil {
		return snapshot{}, err
	}
	stats, err := c.AllStats(ctx)
	if err != nil {
		return snapshot{}, err
	}
	events, err := c.Events(ctx)
	return snapshot{Time: time.Now(), Hosts: hosts, Queues: busiestFirst(queues, stats), Events: newestFirst(events)}, err
}

func (a *app) printSnapshots(ctx context.Context, c *client.Client, count uint) (err error) {
	var shown uint
	refusal := eachSnapshot(ctx, c, func(s snapshot) bool {
		err = a.print(s, strings.Join(s.render(unlimited, unlimited), "\n")+"\n\n")
		shown++
		return err == nil && shown != count
	})
	return errors.Join(err, refusal)
}

// liveTop takes the terminal over, and gives it back as it was.
func (a *app) liveTop(ctx context.Context, c *client.Client, screen int) (err error) {
	ctx, quit := context.WithCancel(ctx)
	var workers sync.WaitGroup
	var refusal error
	defer func() {
		workers.Wait()
		err = errors.Join(err, refusal)
	}()
	defer quit()
	if keyboard, ok := terminalOf(a.stdin); ok {
		before, rawErr := term.MakeRaw(keyboard)
		if rawErr != nil {
			return fmt.Errorf("cannot read keys from the terminal: %w", rawErr)
		}
		defer func() { err = errors.Join(err, term.Restore(keyboard, before)) }()
		workers.Go(func() { awaitQuitKey(interruptible(ctx, a.stdin)); quit() })
	}
	// Another goroutine takes the snapshots, so that keys and resizing work while a GCM is silent.
	snapshots := make(chan snapshot)
	workers.Go(func() {
		defer quit()
		refusal = eachSnapshot(ctx, c, func(s snapshot) bool {
			select {
			case snapshots <- s:
			case <-ctx.Done():
			}
			return true
		})
	})
	if err := a.write(enterScreen); err != nil {
		return err
	}
	return errors.Join(a.redraw(ctx, screen, snapshots), a.write(leaveScreen))
}

// awaitQuitKey returns at one of the quitKeys, or when the keyboard cannot be read.
func awaitQuitKey(keyboard io.Reader) {
	for key := make([]byte, 1); !strings.Contains(quitKeys, string(key)); {
		if _, err := keyboard.Read(key); err != nil {
			return
		}
	}
}

// redraw paints the screen for each snapshot, and each new size of the window.
func (a *app) redraw(ctx context.Context, screen int, snapshots <-chan snapshot) error {
	resized := make(chan os.Signal, 1)
	notifyOfResize(resized)
	defer signal.Stop(resized)
	for shown := (snapshot{}); ; {
		select {
		case shown = <-snapshots:
		case <-resized:
		case <-ctx.Done():
			return nil
		}
		width, height, err := term.GetSize(screen)
		if err != nil || width == 0 || height == 0 {
			width, height = 80, 24 // A serial line has no size.
		}
		rows := make([]string, height)
		copy(rows, shown.render(width, height))
		if err := a.write(cursorHome + eraseLine + strings.Join(rows, "\r\n"+eraseLine)); err != nil {
			return err
		}
	}
}
