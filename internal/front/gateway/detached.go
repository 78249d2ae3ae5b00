package gateway

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/security/auth"
)

// This file lets jobs outlast their gateway. One that stops detaches them, and any other takes their answers.

// plainAnswerTimeout is how long the answer of a socket without HELLO waits for its queue, since that socket never sends it again.
const plainAnswerTimeout = time.Minute

// detach keeps a job in flight that a shutdown would fail.
func (w *worker) detach(job *client.Job, id string) {
	at := time.Now()
	if err := job.Detach(); err != nil {
		w.d.g.config.Log.Debug("a running job fails with its gateway", "peer", w.d.conn.RemoteAddr(), "cause", err)
		return
	}
	w.to.noteDetached(detachedJob{id, job.Token(), at})
}

// idSuffix gives the ID all that the next gateway needs, since a socket without HELLO is not told of a shutdown.
func (plainWork) idSuffix(group client.GroupConfig, job *client.Job) string {
	if token := job.Token(); token != "" {
		return "/" + group.Queue + "/" + group.Name + "/" + token
	}
	return ""
}

func (*libraryWork) idSuffix(client.GroupConfig, *client.Job) string { return "" }

// answerPlain takes an answer from a socket without HELLO, which may have got the job on an earlier connection.
func (d *dealer) answerPlain(ctx context.Context, a jobAnswer) error {
	if d.jobs.hasIssued(a.id) || strings.Count(a.id, "/") != 3 {
		return d.jobs.take(a)
	}
	id, parts := a.id, strings.Split(a.id, "/")
	a.id = parts[3]
	ctx, cancel := context.WithTimeout(ctx, plainAnswerTimeout)
	defer cancel()
	for pause := backoff.Reconnect(); ; {
		_, err := d.passOn(ctx, parts[1], parts[2], a)
		switch {
		case err == nil:
			return nil
		case bsonproto.ReasonOf(err) == client.ReasonInvalid:
			return unknownJob(id)
		case untimedFailure(err).Code != codeUnavailable || d.g.stopping.Err() != nil || !pause.Wait(ctx):
			return noJob(id, err)
		}
	}
}

type detachedJob struct {
	id, token string
	at        time.Time
}

type detachedInfo struct {
	Token         string `json:"token"`
	TimeoutMillis int64  `json:"timeout_ms"`
}

func (to *libraryWork) noteDetached(job detachedJob) {
	to.mu.Lock()
	defer to.mu.Unlock()
	to.detached = append(to.detached, job)
}

func (to *libraryWork) reportDetached() {
	to.mu.Lock()
	defer to.mu.Unlock()
	jobs := map[string]detachedInfo{}
	for _, job := range to.detached {
		jobs[job.id] = detachedInfo{job.token, max(to.group.AckTimeoutMillis-time.Since(job.at).Milliseconds(), 0)}
	}
	if len(jobs) > 0 {
		to.l.replyAtOnce("DETACHED", to.tag, encode(jobs))
	}
}

func (l *library) answerDetached(ctx context.Context, tag []byte, args [][]byte) error {
	queue, group, answer, err := parseDetachedAnswer(args)
	if err != nil {
		return err
	}
	if l.g.stopping.Err() != nil {
		return relay.ErrStopping
	}
	settings, err := l.passOn(ctx, queue, group, answer)
	if err != nil {
		return doubtIfCutShort(err)
	}
	l.reply("OK", tag, encode(groupInfo{AckTimeoutMillis: settings.AckTimeoutMillis, Ordered: settings.Ordered}))
	return nil
}

func parseDetachedAnswer(args [][]byte) (queue, group string, answer jobAnswer, _ error) {
	if len(args) < 2 || jobVerbs[string(args[1])] == nil {
		return "", "", answer, fmt.Errorf("%w: ANSWER takes queue/group, and then an ACK, NACK, REJECT, RELEASE or EXTEND", errMalformed)
	}
	queueName, groupName, err := splitTopic(args[0])
	if err != nil {
		return "", "", answer, err
	}
	answer, err = jobVerbs[string(args[1])](args[2:])
	return string(queueName), string(groupName), answer, malformed(err)
}

// passOn gives an answer to the job's Exchange, and returns the group's settings. It holds up the reading, so that a socket
// has one result in memory at most.
func (d *dealer) passOn(ctx context.Context, queue, name string, a jobAnswer) (group client.Group, _ error) {
	if err := d.mayUse(auth.Subscribe, queue); err != nil {
		return group, err
	}
	ctx, cancel := context.WithTimeout(ctx, finishTimeout) // A shutdown waits no longer than that.
	defer cancel()
	c, err := d.g.relay.Client(ctx)
	if err != nil {
		return group, err
	}
	q, err := c.Queue(ctx, queue)
	if err != nil {
		return group, err
	}
	i := slices.IndexFunc(q.Groups, func(g client.Group) bool { return g.Name == name })
	if i < 0 {
		return group, fmt.Errorf("group %.64q: %w", name, client.ErrNoGroup)
	}
	switch group = q.Groups[i]; {
	case a.extends:
		return group, c.ExtendJob(ctx, queue, name, a.id)
	case a.outcome.err != nil:
		return group, c.NackJob(ctx, queue, name, a.id, a.outcome.err)
	case group.Results != "":
		if err := d.mayUse(auth.Publish, group.Results); err != nil {
			return group, err
		}
	}
	return group, c.AckJob(ctx, queue, name, a.id, a.outcome.result)
}
