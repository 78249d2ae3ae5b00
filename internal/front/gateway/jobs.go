package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/notify"
)

// jobs are those that one socket has been sent, and has not answered. The zero value has none.
type jobs struct {
	mu sync.Mutex
	// IDs start with a random stem: a socket that has reconnected may still answer an old one.
	stem  string
	count int64
	lent  map[string]loan
}

// loan carries a socket's answers to the handler of one job.
type loan struct {
	verdict  chan verdict
	extended notify.Signal
	// release is set once the job has timed out, and frees its slot.
	release context.CancelFunc
}

type verdict struct {
	result []byte
	err    error
}

func (j *jobs) lend() (id string, l loan) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lent == nil {
		j.stem, j.lent = ident.New(), map[string]loan{}
	}
	j.count++
	id, l = j.stem+"-"+strconv.FormatInt(j.count, 10), loan{verdict: make(chan verdict, 1), extended: notify.NewSignal()}
	j.lent[id] = l
	return id, l
}

// decide ends a loan. Only its first verdict counts.
func (j *jobs) decide(id string, v verdict) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	l, ok := j.lent[id]
	if !ok {
		return unknownJob(id)
	}
	if delete(j.lent, id); l.release != nil {
		l.release()
		return unknownJob(id)
	}
	l.verdict <- v
	return nil
}

// recall takes back a job that has timed out, unless its verdict has just come. The channel is closed
// when the socket answers it after all, or ctx ends.
func (j *jobs) recall(ctx context.Context, id string) (over <-chan struct{}, overdue bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	l, ok := j.lent[id]
	if !ok {
		return nil, false
	}
	ctx, l.release = context.WithCancel(ctx)
	j.lent[id] = l
	return ctx.Done(), true
}

func unknownJob(id string) error {
	return fmt.Errorf("this connection has no job %.64q: it was answered already, or has timed out and is sent again", id)
}

func (j *jobs) ack(args [][]byte) error {
	if len(args) < 1 || len(args) > 2 {
		return errors.New("ACK takes a job's ID, and perhaps a result")
	}
	var v verdict
	if len(args) == 2 {
		v.result = bytes.Clone(args[1])
	}
	return j.decide(string(args[0]), v)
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
	return j.decide(string(args[0]), verdict{err: cause})
}

func (j *jobs) extend(args [][]byte) error {
	if len(args) != 1 {
		return errors.New("EXTEND takes a job's ID")
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	l, ok := j.lent[string(args[0])]
	if !ok || l.release != nil {
		return unknownJob(string(args[0]))
	}
	l.extended.Notify()
	return nil
}
