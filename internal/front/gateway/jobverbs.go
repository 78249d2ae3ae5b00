package gateway

import (
	"bytes"
	"errors"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// jobAnswer is what a socket says about one job: its outcome, or else that it extends the job.
type jobAnswer struct {
	id      string
	outcome outcome
	extends bool
}

// jobVerbs parses the messages that are about one job, whose ID is their first argument.
var jobVerbs = map[string]func(args [][]byte) (jobAnswer, error){
	"ACK": parseAck, "NACK": parseNack, "REJECT": parseReject, "RELEASE": parseRelease, "EXTEND": parseExtend,
}

func parseAck(args [][]byte) (a jobAnswer, _ error) {
	if len(args) < 1 || len(args) > 2 {
		return a, errors.New("ACK takes a job's ID, and perhaps a result")
	}
	a.id = string(args[0])
	if len(args) == 2 {
		a.outcome.result = bytes.Clone(args[1])
	}
	return a, nil
}

func parseNack(args [][]byte) (a jobAnswer, _ error) {
	if len(args) < 1 || len(args) > 3 {
		return a, errors.New("NACK takes a job's ID, and perhaps an error and a delay in milliseconds")
	}
	cause := jobError(args)
	if len(args) == 3 {
		delay, err := parseMillis("delay", args[2])
		if err != nil {
			return a, err
		}
		cause = client.RetryAfter(delay, cause)
	}
	return jobAnswer{id: string(args[0]), outcome: outcome{err: cause}}, nil
}

func parseReject(args [][]byte) (a jobAnswer, _ error) {
	if len(args) < 1 || len(args) > 2 {
		return a, errors.New("REJECT takes a job's ID, and perhaps an error")
	}
	return jobAnswer{id: string(args[0]), outcome: outcome{err: client.Permanent(jobError(args))}}, nil
}

// jobError returns the error that follows the job's ID in a NACK or a REJECT.
func jobError(args [][]byte) error {
	if len(args) < 2 || len(args[1]) == 0 {
		return errors.New("the worker gave no reason")
	}
	return errors.New(string(args[1][:min(len(args[1]), wire.MaxError)]))
}

func parseRelease(args [][]byte) (a jobAnswer, _ error) {
	if len(args) != 1 {
		return a, errors.New("RELEASE takes a job's ID")
	}
	return jobAnswer{id: string(args[0]), outcome: outcome{err: client.ErrNotStarted}}, nil
}

func parseExtend(args [][]byte) (a jobAnswer, _ error) {
	if len(args) != 1 {
		return a, errors.New("EXTEND takes a job's ID")
	}
	return jobAnswer{id: string(args[0]), extends: true}, nil
}
