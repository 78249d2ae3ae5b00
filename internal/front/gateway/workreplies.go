package gateway

import (
	"context"
	"strconv"
	"sync"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/message/framing"
)

// workReplier tells a socket what becomes of its WORK. A failed write needs no handling, since the reader finds the
// connection broken too.
type workReplier interface {
	ready(ctx context.Context)
	groupChanged(group client.Group)
	values(ctx context.Context, frames [][]byte)
	idSuffix(group client.GroupConfig, job *client.Job) string
	addJob(out *relay.Batch, queue, id string, job *client.Job)
	jobLost(ctx context.Context, id string)
	// noteDetached is called for each job that a shutdown detaches, and reportDetached once that is stored.
	noteDetached(job detachedJob)
	reportDetached()
	ended(ctx context.Context, err error)
}

// plainWork is the workReplier of a socket without HELLO.
type plainWork struct{ replier }

func (to plainWork) ready(ctx context.Context) { _ = to.send(ctx, "READY") }
func (to plainWork) values(ctx context.Context, frames [][]byte) {
	_ = to.send(ctx, "VALUES", frames...)
}
func (plainWork) groupChanged(client.Group)       {}
func (plainWork) jobLost(context.Context, string) {}
func (plainWork) noteDetached(detachedJob)        {}
func (plainWork) reportDetached()                 {}

func (to plainWork) addJob(out *relay.Batch, queue, id string, job *client.Job) {
	to.begin(out, "JOB", true)
	out.Bytes = framing.AppendFrame(out.Bytes, []byte(id), true)
	out.AddMessage(queue, job.Key, job.Payload, true)
	out.Add([]byte(strconv.Itoa(job.Attempt)))
}

func (to plainWork) ended(ctx context.Context, err error) {
	if err != nil {
		_ = to.send(ctx, "ERROR", []byte(err.Error()))
	} else {
		_ = to.send(ctx, "STOPPED")
	}
}

// libraryWork is the workReplier after HELLO.
type libraryWork struct {
	l   *library
	tag []byte

	// The client gives the group before it is ready, and the socket must get its OK first.
	mu       sync.Mutex
	isReady  bool
	group    groupInfo
	detached []detachedJob
}

type groupInfo struct {
	AckTimeoutMillis int64 `json:"ack_timeout_ms"`
	Ordered          bool  `json:"ordered"`
	storesResults    bool
}

type jobInfo struct {
	Job              string `json:"job"`
	Attempt          int    `json:"attempt"`
	AckTimeoutMillis int64  `json:"ack_timeout_ms"`
	WantsResult      bool   `json:"wants_result"`
	messageInfo
}

func (to *libraryWork) ready(context.Context) {
	to.mu.Lock()
	defer to.mu.Unlock()
	to.isReady = true
	to.l.replyAtOnce("OK", to.tag, emptyObject)
	to.l.replyAtOnce("GROUP", to.tag, encode(to.group))
}

func (to *libraryWork) groupChanged(group client.Group) {
	to.mu.Lock()
	defer to.mu.Unlock()
	to.group = groupInfo{group.AckTimeoutMillis, group.Ordered, group.Results != ""}
	if to.isReady {
		to.l.replyAtOnce("GROUP", to.tag, encode(to.group))
	}
}

func (to *libraryWork) values(ctx context.Context, frames [][]byte) {
	_ = replier{conn: to.l.conn}.send(ctx, "VALUES", append([][]byte{to.tag}, frames...)...)
}

func (to *libraryWork) addJob(out *relay.Batch, _, id string, job *client.Job) {
	to.mu.Lock()
	info := jobInfo{id, job.Attempt, to.group.AckTimeoutMillis, job.HasCaller() || to.group.storesResults, infoOf(job.Message)}
	to.mu.Unlock()
	replier{}.add(out, "JOB", to.tag, job.Key, job.Payload, encode(info))
}

func (to *libraryWork) jobLost(_ context.Context, id string) {
	to.l.replyAtOnce("FAILED", []byte(id), encode(failureOf(unknownJob(id))))
}

func (to *libraryWork) ended(ctx context.Context, err error) {
	if plain := (replier{conn: to.l.conn}); err != nil {
		_ = plain.send(ctx, "FAILED", to.tag, encode(untimedFailure(err)))
	} else {
		_ = plain.send(ctx, "STOPPED", to.tag)
	}
}
