// Command roqctl manages a RoQ cluster, and publishes and subscribes from a shell.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/interrupt"
)

const (
	exitDone    = 0
	exitFailed  = 1
	exitMisused = 2
)

func main() {
	if os.Args[0] == guardName {
		if err := runGuard(os.Stdin); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", guardName, err)
			os.Exit(exitFailed)
		}
		os.Exit(exitDone)
	}
	signal.Ignore(syscall.SIGPIPE) // A closed pipe becomes a write error.
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, escaping: isTerminal(os.Stdout)}
	os.Exit(a.run(interrupt.Context(), os.Args[1:]))
}

// run carries out one command line, and returns its exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(args)
	root.InitDefaultCompletionCmd()
	rejectUnknownCommands(root)
	cmd, err := root, applyEnvironment(root.PersistentFlags())
	if err == nil {
		cmd, err = root.ExecuteContextC(ctx)
	}
	if err == nil || errors.Is(err, errOutputClosed) {
		return exitDone
	}
	a.notef("roqctl: %v", err)
	if errors.Is(err, client.ErrRefused) {
		a.notef("%s", a.refusalAdvice())
	}
	if _, failed := errors.AsType[failure](err); failed {
		return exitFailed
	}
	a.notef("Run '%s --help' for usage.", cmd.CommandPath())
	return exitMisused
}

// notef writes a line for the person at the terminal.
func (a *app) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(a.stderr, escapeLines(fmt.Sprintf(format, args...))) // There is nowhere left to report a failure.
}

// failure is the error of a command that was used correctly. Any other error is a misuse.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// shownBy is the error of a change to something other than a queue. If the outcome is unknown, the
// user is told to check with this command.
type shownBy struct {
	error
	command string
}

func (s shownBy) Unwrap() error { return s.error }

// queueError is an error of the client that names its queue.
type queueError interface {
	error
	Queue() string
}

// failed marks err as a failure, and adds what to do next. A command that concerns a queue has its
// name first in args.
func failed(err error, args []string) error {
	if err == nil {
		return nil
	}
	queue := "NAME"
	if named, ok := errors.AsType[queueError](err); ok {
		queue = named.Queue()
	} else if len(args) > 0 {
		queue = args[0]
	}
	if next := advice(err, queue); next != "" {
		err = fmt.Errorf("%w\n%s", err, next)
	}
	return failure{err}
}

func (a *app) refusalAdvice() string {
	if a.credentials == "" {
		return "Give your credentials with --credentials FILE, or ROQ_CREDENTIALS."
	}
	return fmt.Sprintf("The credentials were those in %s. An admin sees the users and their rights with 'roqctl user list'.", a.credentials)
}

func advice(err error, queue string) string {
	shown, named := errors.AsType[shownBy](err)
	switch {
	case errors.Is(err, client.ErrOutcomeUnknown) && named:
		return fmt.Sprintf("Check with '%s'.", shown.command)
	case errors.Is(err, client.ErrOutcomeUnknown):
		return fmt.Sprintf("Check with 'roqctl queue show %s'.", queue)
	case errors.Is(err, client.ErrNoGCM):
		return "Start one with 'roqd', or name another with --gcm or ROQ_GCM."
	case errors.Is(err, client.ErrNoQueue):
		return fmt.Sprintf("See 'roqctl queue list', or make it with 'roqctl queue create %s'.", queue)
	case errors.Is(err, client.ErrNoGroup):
		return fmt.Sprintf("See 'roqctl group list %s'.", queue)
	case errors.Is(err, client.ErrNoSubscriber):
		return fmt.Sprintf("See 'roqctl subscriber list %s'.", queue)
	case errors.Is(err, client.ErrQueueExists):
		return fmt.Sprintf("Choose another name, or see 'roqctl queue show %s'.", queue)
	case errors.Is(err, client.ErrNoRoom):
		return fmt.Sprintf("'roqctl queue show %s' says what fills the queue, and 'roqctl queue set %[1]s --max-bytes SIZE' changes its limit.", queue)
	case errors.Is(err, client.ErrQueueStopped):
		return fmt.Sprintf("'roqctl queue start %s' starts it.", queue)
	}
	return ""
}
