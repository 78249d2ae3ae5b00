package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// maxCalls is how many calls of one socket may wait. Further ones are refused, since a socket that was
	// no longer read could not answer the jobs that its own calls wait for.
	maxCalls = 1024
	// callSize is about the memory that a waiting call takes, most of it for its goroutine.
	callSize           = 16 << 10
	defaultCallTimeout = 30 * time.Second
)

var (
	errTooManyCalls = fmt.Errorf("%d calls of this socket are waiting: send it again when one has ended", maxCalls)
	errNoCallMemory = errors.New("the gateway has no memory for another call: send it again later, or see --max-memory")
	errResultUnread = errors.New("the job is done, but its result was dropped, because the socket does not read what it is sent")
	errCallCutShort = errors.New("the gateway has shut down before the result came, and the job may still run")
)

// callRequest is a CALL without its tag. Its key and payload lie in the connection's read buffer.
type callRequest struct {
	config       client.CallConfig
	timeout      time.Duration
	key, payload []byte
}

func parseCall(args [][]byte) (r callRequest, err error) {
	if len(args) < 2 {
		return r, fmt.Errorf("%w: CALL takes a tag, queue/key, payload, and perhaps options", errMalformed)
	}
	queue, key, err := splitTopic(args[0])
	if err != nil {
		return r, err
	}
	r = callRequest{config: client.CallConfig{Queue: string(queue)}, timeout: defaultCallTimeout, key: key, payload: args[1]}
	for _, arg := range args[2:] {
		switch name, value, _ := bytes.Cut(arg, []byte("=")); {
		case string(name) == "group" && len(value) > 0 && len(value) <= maxTag:
			r.config.Group = string(value)
		case string(name) == "timeout":
			r.timeout, err = parseMillis("timeout", value)
			if err == nil && r.timeout == 0 {
				err = errors.New("the timeout cannot be 0")
			}
		default:
			err = fmt.Errorf("bad option %.32q: CALL has group=NAME and timeout=MILLISECONDS", arg)
		}
		if err != nil {
			return r, malformed(err)
		}
	}
	return r, nil
}

func (d *dealer) call(ctx context.Context, to replier, args [][]byte, fault error) error {
	if len(args) == 0 || len(args[0]) > maxTag {
		return d.discard(fmt.Errorf("%w: CALL takes a tag of at most %d bytes, queue/key and payload", errMalformed, maxTag))
	}
	tag := bytes.Clone(args[0])
	r, err := parseCall(args[1:])
	d.callOrFail(ctx, r, cmp.Or(fault, err), func(out *relay.Batch, o outcome) {
		if o.err == nil {
			to.add(out, "RESULT", tag, o.result)
		} else {
			to.add(out, "NORESULT", tag, []byte(callFailure(o.err)), []byte(o.err.Error()))
		}
	})
	return nil
}

// callReply adds the answer to a call.
type callReply func(*relay.Batch, outcome)

// callOrFail starts a call, unless err says what is wrong with it. Either way it gets one reply.
func (d *dealer) callOrFail(ctx context.Context, r callRequest, err error, reply callReply) {
	if err == nil {
		err = d.checkPublishRight([]byte(r.config.Queue))
	}
	if err == nil {
		err = d.startCall(ctx, r, reply)
	}
	if err != nil {
		var out relay.Batch
		reply(&out, outcome{err: d.discard(err)})
		_ = flush(ctx, d.conn, &out) // If the connection is broken, the next read fails too.
	}
}

// startCall returns once the client has copied the job, so that a full queue holds the socket back, as for a PUB.
func (d *dealer) startCall(ctx context.Context, r callRequest, reply callReply) error {
	copied := make(chan struct{})
	countAndReply := func(out *relay.Batch, o outcome) {
		if o.err == nil {
			d.g.relay.Out.Add(1)
		}
		reply(out, o)
	}
	err := d.goCall(func() { d.answerCall(countAndReply, d.runCall(ctx, &r, sync.OnceFunc(func() { close(copied) }))) })
	if err == nil {
		<-copied
	}
	return err
}

// goCall runs a task that ends with answerCall, if the socket and the gateway have room for another.
func (d *dealer) goCall(task func()) error {
	lease := new(d.g.config.Server.Memory().Pool(memory.GatewayIn).Lease())
	switch {
	case d.g.stopping.Err() != nil:
		return relay.ErrStopping
	case d.calls.Load() >= maxCalls:
		return errTooManyCalls
	case !lease.TryOptional(callSize): // Calls may wait for long, so they must not take what the reading needs.
		return errNoCallMemory
	}
	d.calls.Add(1)
	d.goActive(func() {
		defer lease.Release()
		task()
	})
	return nil
}

// runCall calls copied as soon as it needs the request's key and payload no longer.
func (d *dealer) runCall(ctx context.Context, r *callRequest, copied func()) outcome {
	defer copied()
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	key, payload := r.key, r.payload
	r.key, r.payload = nil, nil // A large message's buffer must be freed while the call waits.
	var isSent bool
	r.config.OnSent = func() {
		isSent = true
		d.g.counts.in.Add(1)
		copied()
	}
	result, err := d.g.relay.Call(ctx, r.config, key, payload)
	if errors.Is(err, context.Canceled) { // The only socket that is left to be told is one at a shutdown.
		err = errCallCutShort
	}
	if isSent && err != nil && !relay.SettlesCall(err) {
		err = inDoubt{err}
	}
	return outcome{result, err}
}

// answerCall writes a call's outcome. The call counts toward maxCalls until just before that, so a socket
// that has read an answer may always send another call.
func (d *dealer) answerCall(reply callReply, o outcome) {
	var out relay.Batch
	defer out.Reset()
	held := d.g.config.Server.Memory().Pool(memory.GatewaySubscribe).Lease()
	held.Set(len(o.result))
	d.answering <- struct{}{} // Otherwise all waiting results would take the same room.
	defer func() { <-d.answering }()
	if o.err == nil {
		if err := d.awaitRoom(&out, o.result); err != nil {
			o.err = inDoubt{err}
		}
	}
	held.Release()
	reply(&out, o)
	if o.err != nil {
		<-d.answering                                          // The results behind this one must not wait for a socket that has stalled.
		_ = d.conn.AwaitPending(d.connected, zmtp.BehindBytes) // If the connection is broken, the reader finds out too.
		d.answering <- struct{}{}
	}
	d.calls.Add(-1)
	_ = write(d.conn, &out) // The same holds here.
}

// awaitRoom waits until a result may be added to out and written. The result exists only in memory, so
// it waits only for a socket that reads, and only while memory is not short.
func (d *dealer) awaitRoom(out *relay.Batch, result []byte) error {
	budget := d.g.config.Server.Memory()
	for !d.conn.HasRoom() {
		if d.conn.Stalled() || budget.UnderPressure() {
			return errResultUnread
		}
		if err := d.conn.AwaitProgress(d.connected, time.Second); err != nil {
			return err
		}
	}
	return d.g.relay.Reserve(d.connected, out, result, func() {})
}
