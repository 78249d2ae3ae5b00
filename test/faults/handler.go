package faults

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// A job's behaviour is what its handler does with it, which follows from its message.
type behaviour int

const (
	healthy   behaviour = iota
	slow                // It takes slowJob, and so is often running when a fault strikes.
	flaky               // Its first one to three attempts fail.
	poison              // Every attempt fails.
	hopeless            // It fails for good at once.
	givenBack           // The first time, it is given back unstarted.
)

const (
	slowJob = 300 * time.Millisecond
	// errorPrefix tells a handler's error from one that roqd has written.
	errorPrefix = "job "
)

func (m message) behaviour() behaviour {
	if m.Publisher == bulkPublisher {
		switch {
		case m.Number == 3: // It has nine units, and retention soon passes it.
			return poison
		case m.Number%(2*largeEvery) == 1:
			return flaky
		}
	}
	switch n := m.Number + 7*m.Publisher; {
	case n%200 == 30:
		return poison
	case n%200 == 40:
		return hopeless
	case n%25 == 1:
		return flaky
	case n%50 == 2:
		return givenBack
	case n%25 == 3:
		return slow
	}
	return healthy
}

// resultOf returns how a run of the job ends.
func (m message) resultOf(attempt int, firstRun bool) result {
	switch b := m.behaviour(); {
	case b == poison, b == flaky && attempt <= 1+m.Number%3:
		return failed
	case b == hopeless:
		return failedForGood
	case b == givenBack && firstRun:
		return notStarted
	}
	return succeeded
}

// errorText differs for each job and attempt. For a third of the jobs, it is as long as an error can be.
func (m message) errorText(attempt int) string {
	text := fmt.Sprintf("%s%s attempt %d. ", errorPrefix, m.label(), attempt)
	if m.Number%3 == 0 {
		return strings.Repeat(text, wire.MaxError/len(text)+1)[:wire.MaxError]
	}
	return text
}

// answer returns what the handler does, to end the run with its result.
func (r run) answer() error {
	switch r.Result {
	case succeeded:
		return nil
	case notStarted:
		return client.ErrNotStarted
	case failedForGood:
		return client.Permanent(errors.New(r.errorText(r.Attempt)))
	default:
		return errors.New(r.errorText(r.Attempt))
	}
}
