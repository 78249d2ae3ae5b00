package gateway

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/front/relay"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	protocolVersion = 1
	// A link is given up after its timeout of silence, in which pingsPerTimeout pings fall, or more.
	defaultLinkTimeout, minLinkTimeout, maxLinkTimeout = 10 * time.Second, time.Second, 10 * time.Minute
	pingsPerTimeout                                    = 5
	maxPingInterval                                    = 2 * time.Second
	maxKey                                             = 32 << 10
)

// library serves a DEALER that has sent HELLO, as the libraries for Python and Node.js do.
type library struct {
	*dealer
	stopWatching func()
	// steps rises when the reader has got a message, and again when it has dealt with that. So it is even while the reader listens.
	steps atomic.Int64

	mu            sync.Mutex
	subscriptions map[string]*subscription // by tag
}

// taggedVerbs has the messages that begin with a tag. An error is answered with FAILED and that tag.
var taggedVerbs = map[string]func(l *library, ctx context.Context, tag []byte, args [][]byte) error{
	"SUBSCRIBE":    (*library).subscribe,
	"HANDLED":      (*library).handled,
	"COMMIT":       (*library).commit,
	"UNSUBSCRIBE":  (*library).unsubscribe,
	"KPIS":         (*library).watchKPIs,
	"WORK":         (*library).work,
	"ANSWER":       (*library).answerDetached,
	"CALL":         (*library).call,
	"GET":          (*library).getLast,
	"FORGET":       (*library).forgetLast,
	"CREATE-QUEUE": (*library).createQueue,
	"CREATE-GROUP": (*library).createGroup,
	"STATS":        (*library).stats,
}

type welcome struct {
	Version          int   `json:"version"`
	PingMillis       int64 `json:"ping_ms"`
	TimeoutMillis    int64 `json:"timeout_ms"`
	MaxPayload       int   `json:"max_payload"`
	MaxKey           int   `json:"max_key"`
	MaxUnanswered    int   `json:"max_unanswered"`
	MaxCalls         int   `json:"max_calls"`
	MaxSubscriptions int   `json:"max_subscriptions"`
	Window           int   `json:"window"`
}

// parseHello returns the link's timeout. A library of a later version learns from the welcome which one it gets.
func parseHello(args [][]byte) (time.Duration, error) {
	var hello struct {
		Version int    `json:"version"`
		Timeout millis `json:"timeout_ms"`
	}
	if err := decodeOnly(args, &hello); err != nil {
		return 0, err
	}
	timeout := cmp.Or(time.Duration(hello.Timeout), defaultLinkTimeout)
	if hello.Version < 1 || timeout < minLinkTimeout || timeout > maxLinkTimeout {
		return 0, fmt.Errorf("%w: HELLO needs a version of 1 or more, and may have a timeout_ms from %d to %d",
			errMalformed, minLinkTimeout.Milliseconds(), maxLinkTimeout.Milliseconds())
	}
	return timeout, nil
}

// serveLibrary answers a HELLO, and reads all that follows it. A bad HELLO ends the connection.
func (d *dealer) serveLibrary(ctx context.Context, hello [][]byte) error {
	l := &library{dealer: d, subscriptions: map[string]*subscription{}}
	timeout, err := parseHello(hello)
	if err != nil {
		l.fail(nil, failureOf(err))
		d.conn.Linger()
		return err
	}
	interval := min(timeout/pingsPerTimeout, maxPingInterval)
	l.reply("WELCOME", encode(welcome{
		Version: protocolVersion, PingMillis: interval.Milliseconds(), TimeoutMillis: timeout.Milliseconds(),
		MaxPayload: d.g.config.Server.Limits().Message, MaxKey: maxKey, MaxUnanswered: maxUnanswered, MaxCalls: maxCalls,
		MaxSubscriptions: maxSubscriptions, Window: windowMessages,
	}))
	d.library, l.stopWatching = l, l.watchLink(interval, timeout)
	for {
		frames, fault, err := d.receive()
		l.steps.Add(1)
		if err != nil {
			return err
		}
		l.execute(ctx, frames[0], frames[1:], fault)
		l.steps.Add(1)
	}
}

// watchLink closes the connection of a library that has fallen silent. While the reader is held up, by a queue or for
// want of memory, it cannot hear the pings, so they are answered unheard.
func (l *library) watchLink(interval, timeout time.Duration) (stop func()) {
	var seen int64
	var silence time.Duration
	return l.conn.StartPulse(interval, func() error {
		steps := l.steps.Load()
		switch {
		case steps%2 == 1 || steps == seen && l.g.config.Server.Memory().UnderPressure():
			silence = 0
			l.pong()
		case steps != seen:
			silence = 0
		default:
			silence += interval
		}
		seen = steps
		if silence < timeout {
			return nil
		}
		l.g.config.Log.Warn("the gateway gives up a library that has fallen silent", "peer", l.conn.RemoteAddr(), "timeout", timeout)
		l.conn.Interrupt()
		return context.DeadlineExceeded
	})
}

// pong never waits. A socket that is behind has enough to hear.
func (l *library) pong() {
	if l.conn.Pending() <= zmtp.BehindBytes {
		l.replyAtOnce("PONG")
	}
}

// end is called once all that was read has its answer.
func (l *library) end() {
	l.stopWatching()
	if l.g.stopping.Err() != nil && l.connected.Err() == nil && l.answerErr == nil {
		l.replyAtOnce("BYE")
	}
}

func (l *library) execute(ctx context.Context, verb []byte, args [][]byte, fault error) {
	switch string(verb) {
	case "SEND":
		l.send(ctx, args, fault)
	case "PING":
		l.pong()
	case "STOP":
		_ = l.stop(nil) // A WORK may have ended just before its STOP came.
	default:
		var tag []byte
		if len(args) > 0 && len(args[0]) <= maxTag {
			tag, args = bytes.Clone(args[0]), args[1:]
		}
		if err := l.executeTagged(ctx, string(verb), tag, args, fault); err != nil {
			l.fail(tag, failureOf(err))
		}
	}
}

func (l *library) executeTagged(ctx context.Context, verb string, tag []byte, args [][]byte, fault error) error {
	handle, parseAnswer := taggedVerbs[verb], jobVerbs[verb]
	switch {
	case handle == nil && parseAnswer == nil:
		return fmt.Errorf("%w: there is no verb %.32q after HELLO", errMalformed, verb)
	case len(tag) == 0:
		return fmt.Errorf("%w: %s needs a tag or an ID of 1 to %d bytes", errMalformed, verb, maxTag)
	case fault != nil && verb == "CALL":
		return l.discard(fault)
	case fault != nil:
		return fault
	case handle != nil:
		return handle(l, ctx, tag, args)
	}
	answer, err := parseAnswer(append([][]byte{tag}, args...))
	if err != nil {
		return malformed(err)
	}
	return l.jobs.take(answer)
}

// reply writes one message, once the socket has room. If the connection is broken, the reader finds out too.
func (l *library) reply(verb string, frames ...[]byte) {
	_ = replier{conn: l.conn}.send(l.connected, verb, frames...)
}

// replyAtOnce is reply without the wait, for a small message that the socket cannot cause without bound.
func (l *library) replyAtOnce(verb string, frames ...[]byte) {
	var out relay.Batch
	replier{}.add(&out, verb, frames...)
	_ = write(l.conn, &out) // If the connection is broken, the reader finds out too.
}

func (l *library) fail(tag []byte, f failure) { l.reply("FAILED", tag, encode(f)) }
