package gateway

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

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
	// finished is closed once outcome is set.
	finished chan struct{}
	outcome  outcome
	extended notify.Signal
	timedOut bool
	// number counts the socket's jobs up to this one.
	number int64
	// ordered says that the job must not time out while it may be waiting in the socket behind another.
	ordered bool
}

// outcome is what a job's handler returns.
type outcome struct {
	result []byte
	err    error
}

func (j *jobs) add(idSuffix string, ordered bool) (id string, job *jobInFlight) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.inFlight == nil {
		j.idPrefix, j.inFlight = ident.New(), map[string]*jobInFlight{}
	}
	j.count++
	id = j.idPrefix + "-" + strconv.FormatInt(j.count, 10) + idSuffix
	j.inFlight[id] = &jobInFlight{finished: make(chan struct{}), extended: notify.NewSignal(), number: j.count, ordered: ordered}
	return id, j.inFlight[id]
}

// hasIssued reports whether a job's ID is from this connection.
func (j *jobs) hasIssued(id string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.inFlight != nil && strings.HasPrefix(id, j.idPrefix)
}

// finish passes a job's first outcome to its handler. It fails for a later one, and for a job that has timed out.
func (j *jobs) finish(id string, o outcome) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	job, ok := j.inFlight[id]
	if ok {
		delete(j.inFlight, id)
		job.outcome = o
		close(job.finished)
		j.extendAfter(job)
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

// extendAll starts every job's ack timeout anew.
func (j *jobs) extendAll() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, job := range j.inFlight {
		job.extended.Notify()
	}
}

// errNoJob's words are part of the protocol: they tell a worker that it may go on.
var errNoJob = errors.New("this connection has no job")

func noJob(id string, cause error) error { return fmt.Errorf("%w %.512q: %w", errNoJob, id, cause) }

func unknownJob(id string) error {
	return noJob(id, errors.New("it was answered already or has timed out, or that is not a job's ID"))
}

// take passes on what the socket has said about a job.
func (j *jobs) take(a jobAnswer) error {
	if !a.extends {
		return j.finish(a.id, a.outcome)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	job, ok := j.inFlight[a.id]
	if !ok || job.timedOut {
		return unknownJob(a.id)
	}
	job.extended.Notify()
	j.extendAfter(job)
	return nil
}

// extendAfter extends an ordered group's jobs that were sent after one which the socket is busy with. If one of them timed
// out unread, the socket would later run it behind its key's next jobs. The caller holds the lock.
func (j *jobs) extendAfter(busy *jobInFlight) {
	if !busy.ordered {
		return
	}
	for _, job := range j.inFlight {
		if job.number > busy.number {
			job.extended.Notify()
		}
	}
}
