package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/notify"
)

// jobs holds the jobs that one socket has been sent, and has not answered. The zero value has none.
type jobs struct {
	mu sync.Mutex
	// idPrefix is random, because a socket that has reconnected may still answer a job of its old connection.
	idPrefix string
	count    int64
	inFlight map[string]*jobInFlight // by ID
}

// jobInFlight carries a socket's answers to the handler of one job.
type jobInFlight struct {
	outcome  chan outcome
	extended notify.Signal
	timedOut bool
}

// outcome is what a job's handler returns.
type outcome struct {
	result []byte
	err    error
}

func (j *jobs) add() (id string, job *jobInFlight) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.inFlight == nil {
		j.idPrefix, j.inFlight = ident.New(), map[string]*jobInFlight{}
	}
	j.count++
	id = j.idPrefix + "-" + strconv.FormatInt(j.count, 10)
	j.inFlight[id] = &jobInFlight{outcome: make(chan outcome, 1), extended: notify.NewSignal()}
	return id, j.inFlight[id]
}

// finish passes a job's first outcome to its handler. It fails for a later one, and for a job that has timed out.
func (j *jobs) finish(id string, o outcome) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	job, ok := j.inFlight[id]
	if ok {
		delete(j.inFlight, id)
		job.outcome <- o
	}
	if !ok || job.timedOut {
		return unknownJob(id)
	}
	return nil
}

// timeOut marks a job as timed out. It reports false if the job has just been finished.
func (j *jobs) timeOut(id string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	job, ok := j.inFlight[id]
	if ok {
		job.timedOut = true
	}
	return ok
}

func unknownJob(id string) error {
	return fmt.Errorf("this connection has no job %.64q: it was answered already, or has timed out and is sent again", id)
}

func (j *jobs) ack(args [][]byte) error {
	if len(args) < 1 || len(args) > 2 {
		return errors.New("ACK takes a job's ID, and perhaps a result")
	}
	var o outcome
	if len(args) == 2 {
		o.result = bytes.Clone(args[1])
	}
	return j.finish(string(args[0]), o)
}

func (j *jobs) nack(args [][]byte) error {
	if len(args) < 1 || len(args) > 3 {
		return errors.New("NACK takes a job's ID, and perhaps an error and a delay in milliseconds")
	}
	cause := errors.New("the worker gave no reason")
	if len(args) > 1 && len(args[1]) > 0 {
		cause = errors.New(string(args[1]))
	}
	if len(args) == 3 {
		millis, err := strconv.ParseUint(string(args[2]), 10, 32)
		if err != nil {
			return fmt.Errorf("the delay must be a number of milliseconds, under 49 days, not %.32q", args[2])
		}
		cause = client.RetryAfter(time.Duration(millis)*time.Millisecond, cause)
	}
	return j.finish(string(args[0]), outcome{err: cause})
}

func (j *jobs) extend(args [][]byte) error {
	if len(args) != 1 {
		return errors.New("EXTEND takes a job's ID")
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	job, ok := j.inFlight[string(args[0])]
	if !ok || job.timedOut {
		return unknownJob(string(args[0]))
	}
	job.extended.Notify()
	return nil
}
