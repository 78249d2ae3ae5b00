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
)

const (
	exitDone    = 0
	exitFailed  = 1
	exitMisused = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)   // A second signal ends a command that is still flushing.
	signal.Ignore(syscall.SIGPIPE) // A closed pipe becomes a write error.
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, escaping: isTerminal(os.Stdout)}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// run carries out one command line, and returns its exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(args)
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
