package main

import (
	"errors"
	"fmt"

	"github.com/roq-go/roq/client"
)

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

// failed marks err as a failure, and adds what to do next. A command that concerns a queue has its
// name first in args.
func failed(err error, args []string) error {
	if err == nil {
		return nil
	}
	queue := "NAME"
	if len(args) > 0 {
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
	case errors.Is(err, client.ErrJobDead):
		return fmt.Sprintf("See 'roqctl group dead list %s GROUP'.", queue)
	case errors.Is(err, client.ErrQueueExists):
		return fmt.Sprintf("Choose another name, or see 'roqctl queue show %s'.", queue)
	case errors.Is(err, client.ErrNoRoom):
		return fmt.Sprintf("At the queue's limit, raise it with 'roqctl queue set %s --max-bytes SIZE'. On a full disk, free space or lower it.", queue)
	case errors.Is(err, client.ErrQueueStopped):
		return fmt.Sprintf("'roqctl queue start %s' starts it.", queue)
	}
	return ""
}
