package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

const ioBufferSize = 256 << 10

// interruptible returns a reader of r whose reads fail once ctx ends. A read of stdin cannot be
// cancelled, so the goroutine that is in one ends only with the process.
func interruptible(ctx context.Context, r io.Reader) io.ReadCloser {
	out, in := io.Pipe()
	stop := context.AfterFunc(ctx, func() { in.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer stop()
		_, err := io.Copy(in, r)
		in.CloseWithError(err)
	}()
	return out
}

// confirmDeletion asks before the messages of a durable queue are deleted, or only those of the
// Exchange with this ID if it is not 0. It asks even if the figures show no message, since they are a second old.
func (a *app) confirmDeletion(ctx context.Context, c *client.Client, queue client.Queue, id int) error {
	what := "queue " + queue.Name
	if id != 0 {
		what = fmt.Sprintf("Exchange %d of %s", id, what)
	}
	warning := "this deletes the stored messages of " + what
	if amount := storedIn(queue, storageStats(ctx, c, queue), id); amount != nil {
		warning += ", " + amount.String()
	}
	if isKeyed(queue) && (id == 0 || slices.ContainsFunc(queue.Keys.Homes, func(h client.KeyHome) bool { return h.Exchange == id })) {
		warning += ", and its keys' remembered IDs and last values"
	}
	return a.confirm(ctx, warning)
}

// confirmStorage asks before a change of settings that would delete stored messages, or might.
func (a *app) confirmStorage(ctx context.Context, c *client.Client, queue string, settings client.Storage) error {
	if a.yes || settings == (client.Storage{Replicas: settings.Replicas}) {
		return nil
	}
	deletes, err := c.PreviewStorage(ctx, queue, settings)
	if failure, ok := errors.AsType[*client.Failure](err); ok && failure.Reason == client.ReasonUnavailable {
		return a.confirm(ctx, fmt.Sprintf("this may delete stored messages of queue %s, which cannot be counted now: %v", queue, failure))
	}
	if err != nil || deletes == 0 {
		return err
	}
	q, err := c.Queue(ctx, queue)
	if err != nil {
		return err
	}
	return a.confirm(ctx, notation.RetentionWarning(q, deletes))
}

// confirm fails unless --yes was given, or the person at the terminal reads the warning and agrees.
func (a *app) confirm(ctx context.Context, warning string) error {
	if a.yes {
		return nil
	}
	if !isTerminal(a.stdin) {
		return fmt.Errorf("%s\nThere is no terminal to ask on: add --yes to go ahead", warning)
	}
	a.notef("warning: %s\nGo ahead? [y/N]", warning)
	stdin := interruptible(ctx, a.stdin)
	defer stdin.Close()
	lines := bufio.NewScanner(stdin)
	lines.Scan()
	if answer := strings.ToLower(strings.TrimSpace(lines.Text())); lines.Err() == nil && (answer == "y" || answer == "yes") {
		return nil
	}
	return errors.Join(errors.New("nothing was changed"), lines.Err())
}

// confirmAtTerminal is [app.confirm] for a command that scripts may run without --yes. It asks only if
// both its input and its output are a terminal.
func (a *app) confirmAtTerminal(ctx context.Context, warning string) error {
	if !isTerminal(a.stdin) || !isTerminal(a.stdout) {
		return nil
	}
	return a.confirm(ctx, warning)
}
