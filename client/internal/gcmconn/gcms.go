package gcmconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-zeromq/zmq4"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	lookupTimeout = time.Second
	// scoutAfter is how long LookupOnce waits for one GCM before it sees whether the next answers.
	scoutAfter  = 500 * time.Millisecond
	readTimeout = 5 * time.Second
	// changeTimeout leaves time for the answer to a change that took its full ten seconds.
	changeTimeout = 12 * time.Second
	// retryLimit is how long a call goes on asking GCMs that are too busy, or too slow.
	retryLimit = 3 * time.Second
)

// GCMs sends each request to the first GCM that can answer it, starting with the last one that did.
// A failure of the request or of the login is final, and is a [*bsonproto.Failure]. Calls may
// be concurrent, and do not wait for each other.
type GCMs struct {
	addrs    []string // are those of the lookup ports
	dialer   wire.Dialer
	lastGood atomic.Int64
	pool     pool
}

// NewGCMs takes the "host:port" of at least one lookup port. It dials nothing yet.
func NewGCMs(addrs []string, dialer wire.Dialer) *GCMs {
	return &GCMs{addrs: addrs, dialer: dialer, pool: pool{idle: map[string][]*conn{}}}
}

// Close closes the idle connections. Calls in progress end with their contexts.
func (g *GCMs) Close() { g.pool.close() }

// Reach returns nil if a GCM answers.
func (g *GCMs) Reach(ctx context.Context) error {
	err := g.Lookup(ctx, bsonproto.Header{Cmd: bsonproto.CmdDescribe}, new(bsonproto.DescribeReply))
	// When no GCM has ever been trusted, the fault is most likely in the credentials.
	if cause := findCause(err, zmtp.ErrUntrusted); cause != nil {
		return auth.Refused("%v", cause)
	}
	return err
}

// Lookup asks the lookup port.
func (g *GCMs) Lookup(ctx context.Context, request, reply any) error {
	return g.failOver(ctx, func(gcm string) error { return g.ask(ctx, gcm, lookupTimeout, request, reply) })
}

// LookupOnce is Lookup for a caller that can do without the answer: it asks each GCM only once, and passes over
// a slow one if the next answers. A secured handshake with a silent host would otherwise outlast a failover.
func (g *GCMs) LookupOnce(ctx context.Context, request, reply any) error {
	untried := len(g.addrs)
	return g.tryEach(ctx, func(gcm string) error {
		untried--
		if untried == 0 {
			return g.ask(ctx, gcm, lookupTimeout, request, reply)
		}
		ctx, passOver := context.WithCancelCause(ctx)
		var scout sync.WaitGroup
		defer scout.Wait()
		defer passOver(nil)
		scout.Go(func() {
			if clock.Sleep(ctx, scoutAfter) == nil && g.nextAnswers(ctx, gcm) {
				passOver(fmt.Errorf("%w within %v", errNoAnswer, scoutAfter))
			}
		})
		return g.ask(ctx, gcm, lookupTimeout, request, reply)
	})
}

// nextAnswers reports whether the GCM after this one answers.
func (g *GCMs) nextAnswers(ctx context.Context, gcm string) bool {
	next := (slices.Index(g.addrs, gcm) + 1) % len(g.addrs)
	return g.ask(ctx, g.addrs[next], lookupTimeout, bsonproto.Header{Cmd: bsonproto.CmdDescribe}, new(bsonproto.DescribeReply)) == nil
}

// Read sends the admin port a request that changes nothing, and so may be repeated.
func (g *GCMs) Read(ctx context.Context, request, reply any) error {
	return g.withAdminPort(ctx, request, func(admin string) error { return g.ask(ctx, admin, readTimeout, request, reply) })
}

// Change sends the admin port a request that must not be carried out twice. It takes a fresh
// connection, because a stale one could not be told from a lost reply.
func (g *GCMs) Change(ctx context.Context, request any) error {
	return g.withAdminPort(ctx, request, func(admin string) error {
		c, err := dial(ctx, admin, zmq4.Req, g.dialer)
		if err != nil {
			return err
		}
		defer c.close()
		ctx, cancel := withTimeout(ctx, changeTimeout)
		defer cancel()
		err = call(ctx, c, request, new(bsonproto.Reply))
		if isAnswer(err) {
			return err
		}
		return fmt.Errorf("%w: no reply from %s (%w); see whether the change was made before you repeat it",
			ErrOutcomeUnknown, admin, err)
	})
}

// Topology subscribes to the topology broadcast.
func (g *GCMs) Topology(ctx context.Context) (feed *Feed, err error) {
	err = g.withPorts(ctx, func(machine string, ports bsonproto.DescribeReply) (err error) {
		feed, err = OpenFeed(ctx, address.Join(machine, ports.TopologyPort), g.dialer)
		return err
	})
	return feed, err
}

// failOver repeats tryEach for as long as a GCM is too busy or too slow, up to retryLimit.
func (g *GCMs) failOver(ctx context.Context, attempt func(gcm string) error) error {
	pause, start := backoff.Reconnect(), time.Now()
	for {
		err := g.tryEach(ctx, attempt)
		overloaded := bsonproto.ReasonOf(err) == bsonproto.ReasonBusy || findCause(err, errNoAnswer) != nil
		if !overloaded || time.Since(start) > retryLimit {
			return err
		}
		if !pause.Wait(ctx) {
			return context.Cause(ctx)
		}
	}
}

// tryEach calls attempt for one GCM after another, until one gives a final answer.
func (g *GCMs) tryEach(ctx context.Context, attempt func(gcm string) error) error {
	var retryable error // A GCM's "not now" says more than the silence of the others.
	silent := &noGCMError{addrs: g.addrs}
	first := int(g.lastGood.Load())
	for n := range g.addrs {
		i := (first + n) % len(g.addrs)
		err := attempt(g.addrs[i])
		switch {
		case errors.Is(err, ErrOutcomeUnknown):
			return err
		case IsRetryable(err):
			if bsonproto.ReasonOf(retryable) != bsonproto.ReasonBusy {
				retryable = err
			}
		case isAnswer(err):
			g.lastGood.Store(int64(i))
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		default:
			silent.causes = append(silent.causes, err)
		}
	}
	return cmp.Or[error](retryable, silent)
}

// withPorts is failOver for an attempt that needs a GCM's other ports. It asks for them every time,
// since a restart may change them.
func (g *GCMs) withPorts(ctx context.Context, attempt func(machine string, ports bsonproto.DescribeReply) error) error {
	return g.failOver(ctx, func(gcm string) error {
		var ports bsonproto.DescribeReply
		if err := g.ask(ctx, gcm, lookupTimeout, bsonproto.Header{Cmd: bsonproto.CmdDescribe}, &ports); err != nil {
			return err
		}
		return attempt(address.Machine(gcm), ports)
	})
}

// withAdminPort is failOver for a request to the admin port. A GCM that is older than the request counts
// as unavailable, so that the next one is tried.
func (g *GCMs) withAdminPort(ctx context.Context, request any, attempt func(admin string) error) error {
	return g.withPorts(ctx, func(machine string, ports bsonproto.DescribeReply) error {
		var header bsonproto.Header
		if err := bsonproto.Unmarshal(bsonproto.Marshal(request), &header); err != nil {
			return err
		}
		admin, has := address.Join(machine, ports.AdminPort), level.Of(ports.Level)
		if needed := max(level.OfCommand(header.Cmd), level.Needed(request)); needed > has {
			return bsonproto.Failf(bsonproto.ReasonUnavailable, "this needs level %d, and the GCM at %s runs a version of level %d: upgrade it",
				needed, admin, has)
		}
		return attempt(admin)
	})
}

// ask sends a request that may be repeated. If an idle connection fails it, a fresh one is tried.
// The timeout is for the answer: a dial has its own.
func (g *GCMs) ask(ctx context.Context, addr string, timeout time.Duration, request, reply any) error {
	askOn := func(c *conn) (timedOut bool, err error) {
		ctx, cancel := withTimeout(ctx, timeout)
		defer cancel()
		err = call(ctx, c, request, reply)
		if isAnswer(err) && bsonproto.ReasonOf(err) != bsonproto.ReasonBusy {
			g.pool.put(addr, c)
		} else {
			c.close()
		}
		return ctx.Err() != nil, err
	}
	if c := g.pool.get(addr); c != nil {
		if timedOut, err := askOn(c); isAnswer(err) || timedOut {
			return err
		}
	}
	c, err := dial(ctx, addr, zmq4.Req, g.dialer)
	if err != nil {
		return err
	}
	_, err = askOn(c)
	return err
}

// call makes one request, and decodes a successful answer into reply.
func call(ctx context.Context, c *conn, request, reply any) error {
	data, err := c.roundTrip(ctx, bsonproto.Marshal(request))
	if err != nil {
		return err
	}
	const absent = -1
	status := bsonproto.Reply{Result: absent}
	if err := bsonproto.Unmarshal(data, &status); err != nil {
		return fmt.Errorf("unreadable reply: %w", err)
	}
	if status.Result == absent {
		return errors.New("unreadable reply: it has no RESULT")
	}
	if err := status.Err(); err != nil {
		return err
	}
	if err := bsonproto.Unmarshal(data, reply); err != nil {
		return fmt.Errorf("unreadable reply: %w", err)
	}
	return nil
}

// The ways in which a request gets no answer.
var (
	ErrNoGCM          = errors.New("no GCM answers")
	ErrOutcomeUnknown = errors.New("the outcome is unknown")
)

var errNoAnswer = errors.New("no answer")

// findCause returns what went wrong at one of the GCMs, if none has answered and that matches target.
func findCause(err, target error) error {
	if silent, ok := errors.AsType[*noGCMError](err); ok {
		for _, cause := range silent.causes {
			if errors.Is(cause, target) {
				return cause
			}
		}
	}
	return nil
}

// noGCMError is an [ErrNoGCM] that names the addresses and what went wrong at them.
type noGCMError struct {
	addrs  []string
	causes []error
}

func (e *noGCMError) Error() string {
	text := fmt.Sprintf("%v at %s: is roqd running?", ErrNoGCM, strings.Join(e.addrs, ", "))
	for _, cause := range e.causes {
		if !errors.Is(cause, syscall.ECONNREFUSED) { // "Is roqd running?" already says that.
			text += fmt.Sprintf(" (%v)", cause)
		}
	}
	return text
}

// Unwrap leaves the causes out: a dial that timed out would pass for the caller's own deadline.
func (e *noGCMError) Unwrap() error { return ErrNoGCM }

// IsRetryable reports whether a GCM answered that it did nothing, and may do better later.
func IsRetryable(err error) bool {
	reason := bsonproto.ReasonOf(err)
	return reason == bsonproto.ReasonBusy || reason == bsonproto.ReasonUnavailable
}

// isAnswer reports whether the server has answered, with success or with a failure.
func isAnswer(err error) bool { return err == nil || errors.As(err, new(*bsonproto.Failure)) }
