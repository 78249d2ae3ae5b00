package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/security/auth"
)

// This file has the requests after HELLO that get one answer each.

const (
	requestTimeout = time.Minute
	// maxFetching is how many last values the gateway fetches at once.
	maxFetching = 16
)

// reply is what follows the tag in an OK. A nil document is written as {}.
type reply struct {
	document   any
	payload    []byte
	hasPayload bool
}

// addReply adds an OK or a FAILED.
func addReply(out *relay.Batch, tag []byte, r reply, err error) {
	document := emptyObject
	if r.document != nil {
		document = encode(r.document)
	}
	switch {
	case err != nil:
		replier{}.add(out, "FAILED", tag, encode(failureOf(err)))
	case r.hasPayload:
		replier{}.add(out, "OK", tag, document, r.payload)
	default:
		replier{}.add(out, "OK", tag, document)
	}
}

// audit logs who has made a change, which the GCM takes for the host's. It returns the change's error, marked if the
// change was cut short.
func (l *library) audit(command, target string, err error) error {
	if err == nil {
		l.g.config.Log.Info(auth.ChangeLogged, "user", l.caller.Name(), "command", command, "target", target, "outcome", "done")
	}
	return doubtIfCutShort(err)
}

func doubtIfCutShort(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return inDoubt{err}
	}
	return err
}

// startRequest runs a request beside the reading, within the limits that calls have.
func (l *library) startRequest(ctx context.Context, tag []byte, run func(context.Context, *client.Client) (reply, error)) error {
	return l.goCall(func() {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		var r reply
		c, err := l.g.relay.Client(ctx)
		if err == nil {
			r, err = run(ctx, c)
		}
		if errors.Is(err, context.Canceled) { // The only socket that is left to be told is one at a shutdown.
			err = fmt.Errorf("the gateway has shut down before the answer came: %w", err)
		}
		l.answerCall(func(out *relay.Batch, o outcome) { addReply(out, tag, r, o.err) }, outcome{r.payload, err})
	})
}

func (l *library) call(ctx context.Context, tag []byte, args [][]byte) error {
	r, err := parseLibraryCall(args)
	l.callOrFail(ctx, r, err, func(out *relay.Batch, o outcome) {
		addReply(out, tag, reply{payload: o.result, hasPayload: true}, o.err)
	})
	return nil
}

func parseLibraryCall(args [][]byte) (r callRequest, err error) {
	var options struct {
		Group   string         `json:"group"`
		Timeout millis         `json:"timeout_ms"`
		Headers client.Headers `json:"headers"`
	}
	if err := decodeMessage(args, &options); err != nil {
		return r, err
	}
	r, err = parseCall(args[:2])
	r.config.Group, r.config.Headers, r.timeout = options.Group, options.Headers, cmp.Or(time.Duration(options.Timeout), r.timeout)
	return r, cmp.Or(err, malformed(options.Headers.Check()))
}

// checkKey reads the argument queue/key, if the socket's user has this right to the queue.
func (l *library) checkKey(need auth.Need, args [][]byte) (queue string, key []byte, _ error) {
	if len(args) != 1 {
		return "", nil, fmt.Errorf("%w: it must end with the frame queue/key", errMalformed)
	}
	name, key, err := splitTopic(args[0])
	if err != nil {
		return "", nil, err
	}
	if len(key) > maxKey {
		return "", nil, fmt.Errorf("%w: a key may have %d bytes, and this has %d", client.ErrTooLarge, maxKey, len(key))
	}
	return string(name), bytes.Clone(key), l.mayUse(need, string(name))
}

func (l *library) getLast(ctx context.Context, tag []byte, args [][]byte) error {
	queue, key, err := l.checkKey(auth.Subscribe, args)
	if err != nil {
		return err
	}
	return l.startRequest(ctx, tag, func(ctx context.Context, c *client.Client) (reply, error) {
		// A value may be large, and counts against the memory budget only once it has come.
		if err := l.g.fetching.Acquire(ctx, 1); err != nil {
			return reply{}, err
		}
		defer l.g.fetching.Release(1)
		m, err := c.Last(ctx, queue, key)
		return reply{infoOf(m), m.Payload, true}, err
	})
}

func (l *library) forgetLast(ctx context.Context, tag []byte, args [][]byte) error {
	queue, key, err := l.checkKey(auth.Publish, args)
	if err != nil {
		return err
	}
	return l.startRequest(ctx, tag, func(ctx context.Context, c *client.Client) (reply, error) {
		return reply{}, doubtIfCutShort(c.Forget(ctx, queue, key))
	})
}

func (l *library) createQueue(ctx context.Context, tag []byte, args [][]byte) error {
	var r struct {
		Name         string          `json:"name"`
		Host         string          `json:"host"`
		NoPlainPorts bool            `json:"no_plain_ports"`
		Storage      *client.Storage `json:"storage"`
		Keyed        *client.Keyed   `json:"keyed"`
		IfNotExists  bool            `json:"if_not_exists"`
	}
	if err := decodeOnly(args, &r); err != nil {
		return err
	}
	if err := l.mayUse(auth.Admin, r.Name); err != nil {
		return err
	}
	return l.startRequest(ctx, tag, func(ctx context.Context, c *client.Client) (reply, error) {
		if err := l.audit("create queue", r.Name, c.CreateQueue(ctx, client.QueueConfig(r))); err != nil {
			return reply{}, err
		}
		queue, err := c.Queue(ctx, r.Name)
		if err != nil {
			return reply{}, inDoubt{err}
		}
		return reply{document: queue}, nil
	})
}

// checkObserved reads the argument {queue}, if the socket's user may observe that queue.
func (l *library) checkObserved(args [][]byte) (string, error) {
	var r struct {
		Queue string `json:"queue"`
	}
	if err := decodeOnly(args, &r); err != nil {
		return "", err
	}
	return r.Queue, l.mayUse(auth.Observe, r.Queue)
}

func (l *library) stats(ctx context.Context, tag []byte, args [][]byte) error {
	queue, err := l.checkObserved(args)
	if err != nil {
		return err
	}
	return l.startRequest(ctx, tag, func(ctx context.Context, c *client.Client) (reply, error) {
		stats, err := c.Stats(ctx, queue)
		return reply{document: stats}, err
	})
}
