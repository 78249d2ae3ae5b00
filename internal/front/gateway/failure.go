package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	codeTimeout     = "timeout"
	codeUnavailable = "unavailable"
)

// failureCodes gives a failure's code, by the first row whose cause it wraps, or whose reason a host has given.
var failureCodes = []struct {
	code   string
	cause  error
	reason bsonproto.Reason
	// inNoResult says that a socket without HELLO knows the code too.
	inNoResult bool
}{
	{code: "dead", cause: client.ErrJobDead, inNoResult: true},
	{code: "no-worker", cause: client.ErrNoWorker, inNoResult: true},
	{code: "several-groups", cause: client.ErrSeveralGroups, inNoResult: true},
	{code: "no-group", cause: client.ErrNoGroup, inNoResult: true},
	{code: "no-queue", cause: client.ErrNoQueue, inNoResult: true},
	{code: "full", cause: client.ErrNoRoom, inNoResult: true},
	{code: "refused", cause: client.ErrRefused, inNoResult: true},
	{code: "too-large", cause: client.ErrTooLarge, inNoResult: true},
	{code: "too-large", cause: zmtp.ErrTooLarge, inNoResult: true},
	{code: "malformed", cause: zmtp.ErrTooManyFrames, inNoResult: true},
	{code: "malformed", cause: errMalformed, inNoResult: true},
	{code: "busy", cause: errTooManyCalls, inNoResult: true},
	{code: "busy", cause: errNoCallMemory, inNoResult: true},
	{code: "acks-lost", cause: client.ErrAcksLost},
	{code: codeTimeout, cause: context.DeadlineExceeded, inNoResult: true},
	{code: "no-subscriber", cause: client.ErrNoSubscriber},
	{code: "no-message", cause: client.ErrNoMessage},
	{code: "exists", cause: client.ErrQueueExists},
	{code: "transient", cause: client.ErrTransient},
	{code: "not-keyed", cause: client.ErrNotKeyed},
	{code: "no-last-values", cause: client.ErrNoLastValues},
	{code: "job-lost", cause: errNoJob},
	{code: "job-lost", cause: client.ErrNotInFlight},
	{code: "displaced", cause: client.ErrDisplaced},
	{code: "busy", cause: errTooManySubscriptions},
	{code: "conflict", cause: errWorking},
	{code: "conflict", cause: errTagInUse},
	{code: codeUnavailable, cause: client.ErrQueueStopped},
	{code: "malformed", reason: client.ReasonInvalid},
	{code: "conflict", reason: client.ReasonConflict},
}

func codeOf(err error, inNoResult bool) string {
	for _, row := range failureCodes {
		matches := errors.Is(err, row.cause) || row.reason != "" && bsonproto.ReasonOf(err) == row.reason
		if matches && (row.inNoResult || !inNoResult) {
			return row.code
		}
	}
	return codeUnavailable
}

// callFailure returns the reason in a NORESULT.
func callFailure(err error) string { return codeOf(err, true) }

// failure is the JSON of an error, after HELLO.
type failure struct {
	Code    string `json:"code"`
	Error   string `json:"error"`
	InDoubt bool   `json:"in_doubt,omitempty"`
}

func failureOf(err error) failure {
	_, isMarked := errors.AsType[inDoubt](err)
	return failure{
		Code: codeOf(err, false), Error: err.Error(),
		InDoubt: isMarked || errors.Is(err, client.ErrInDoubt) || errors.Is(err, client.ErrOutcomeUnknown) ||
			errors.Is(err, client.ErrAcksLost) || bsonproto.ReasonOf(err) == client.ReasonPending,
	}
}

// untimedFailure is failureOf for what has no timeout of its own. If a wait has run out there, the queue was not available.
func untimedFailure(err error) failure {
	f := failureOf(err)
	if f.Code == codeTimeout {
		f.Code = codeUnavailable
	}
	return f
}

// inDoubt marks the error of something that may have taken effect all the same.
type inDoubt struct{ error }

func (e inDoubt) Unwrap() error { return e.error }

// malformed marks err, unless it is nil, as the sender's mistake.
func malformed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", errMalformed, err)
}
