package gcmconn

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/roq-go/roq/bsonproto"
)

// The ways in which a request gets no answer.
var (
	ErrNoGCM          = errors.New("no GCM answers")
	ErrOutcomeUnknown = errors.New("the outcome is unknown")
)

var errNoAnswer = errors.New("no answer")

// isSlow reports whether a GCM that did not answer in time may be there all the same.
func isSlow(err error) bool {
	silent, ok := errors.AsType[*noGCMError](err)
	return ok && errors.Is(errors.Join(silent.causes...), errNoAnswer)
}

// noGCMError is an [ErrNoGCM] that names the addresses and what went wrong at them.
type noGCMError struct {
	addrs  []string
	causes []error
}

func (e *noGCMError) Error() string {
	text := fmt.Sprintf("%v at %s: is roqd running?", ErrNoGCM, strings.Join(e.addrs, ", "))
	for _, cause := range e.causes {
		if !errors.Is(cause, syscall.ECONNREFUSED) { // "Is roqd running?" already says that.
			text += fmt.Sprintf(" (%v)", cause)
		}
	}
	return text
}

// Unwrap leaves the causes out: a dial that timed out would pass for the caller's own deadline.
func (e *noGCMError) Unwrap() error { return ErrNoGCM }

// IsRetryable reports whether a GCM answered that it did nothing, and may do better later.
func IsRetryable(err error) bool {
	reason := bsonproto.ReasonOf(err)
	return reason == bsonproto.ReasonBusy || reason == bsonproto.ReasonUnavailable
}

// isFailureReply reports whether the server has answered, and with a failure.
func isFailureReply(err error) bool {
	_, ok := errors.AsType[*bsonproto.Failure](err)
	return ok
}
