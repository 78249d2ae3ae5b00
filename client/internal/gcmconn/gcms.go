package gcmconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-zeromq/zmq4"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	lookupTimeout = time.Second
	readTimeout   = 5 * time.Second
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
	return &GCMs{addrs: addrs, dialer: dialer}
}

// Close closes the idle connections. Calls in progress end with their contexts.
func (g *GCMs) Close() { g.pool.close() }

// Reach returns nil if a GCM answers.
func (g *GCMs) Reach(ctx context.Context) error {
	err := g.failOver(ctx, func(gcm string) error {
		_, err := g.describe(ctx, gcm)
		return err
	})
	// When no GCM has ever been trusted, the fault is most likely in the credentials.
	if silent, ok := errors.AsType[*noGCMError](err); ok {
		for _, cause := range silent.causes {
			if errors.Is(cause, zmtp.ErrUntrusted) {
				return auth.Refused("%v", cause)
			}
		}
	}
	return err
}

// Lookup asks the lookup port.
func (g *GCMs) Lookup(ctx context.Context, request, reply any) error {
	return g.failOver(ctx, func(gcm string) error { return g.ask(ctx, gcm, lookupTimeout, request, reply) })
}

// LookupOnce is Lookup for a caller that can do without the answer: it asks each GCM only once.
func (g *GCMs) LookupOnce(ctx context.Context, request, reply any) error {
	return g.tryEach(ctx, func(gcm string) error { return g.ask(ctx, gcm, lookupTimeout, request, reply) })
}

// Read sends the admin port a request that changes nothing, and so may be repeated.
func (g *GCMs) Read(ctx context.Context, request, reply any) error {
	return g.failOver(ctx, func(gcm string) error {
		at, err := g.describe(ctx, gcm)
		if err := cmp.Or(err, at.checkLevel(request)); err != nil {
			return err
		}
		return g.ask(ctx, at.admin, readTimeout, request, reply)
	})
}

// Change sends the admin port a request that must not be carried out twice. It takes a fresh
// connection, because a stale one could not be told from a lost reply.
func (g *GCMs) Change(ctx context.Context, request any) error {
	return g.failOver(ctx, func(gcm string) error {
		at, err := g.describe(ctx, gcm)
		if err := cmp.Or(err, at.checkLevel(request)); err != nil {
			return err
		}
		c, err := dial(ctx, at.admin, zmq4.Req, g.dialer)
		if err != nil {
			return err
		}
		defer c.close()
		ctx, cancel := withTimeout(ctx, changeTimeout)
		defer cancel()
		err = call(ctx, c, request, new(bsonproto.Reply))
		if err == nil || isFailureReply(err) {
			return err
		}
		return fmt.Errorf("%w: no reply from %s (%w); see whether the change was made before you repeat it",
			ErrOutcomeUnknown, at.admin, err)
	})
}

// Topology subscribes to the topology broadcast.
func (g *GCMs) Topology(ctx context.Context) (feed *Feed, err error) {
	err = g.failOver(ctx, func(gcm string) error {
		at, err := g.describe(ctx, gcm)
		if err == nil {
			feed, err = OpenFeed(ctx, at.topology, g.dialer)
		}
		return err
	})
	return feed, err
}

// failOver repeats tryEach for as long as a GCM is too busy or too slow, up to retryLimit.
func (g *GCMs) failOver(ctx context.Context, attempt func(gcm string) error) error {
	pause, start := backoff.Reconnect(), time.Now()
	for {
		err := g.tryEach(ctx, attempt)
		if bsonproto.ReasonOf(err) != bsonproto.ReasonBusy && !isSlow(err) || time.Since(start) > retryLimit {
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
		case err == nil || isFailureReply(err):
			g.lastGood.Store(int64(i))
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		default:
			silent.causes = append(silent.causes, err)
		}
	}
	if retryable != nil {
		return retryable
	}
	return silent
}

// ports are the other addresses of one GCM, and the level of its version.
type ports struct {
	admin, topology string
	level           int
}

// checkLevel fails a request that is newer than the GCM as "unavailable", so that the next one is tried.
func (p ports) checkLevel(request any) error {
	var header bsonproto.Header
	if err := bsonproto.Unmarshal(bsonproto.Marshal(request), &header); err != nil {
		return err
	}
	if needed := max(level.OfCommand(header.Cmd), level.Needed(request)); needed > level.Of(p.level) {
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "this needs level %d, and the GCM at %s runs a version of level %d: upgrade it",
			needed, p.admin, level.Of(p.level))
	}
	return nil
}

// describe asks a GCM for its ports. It comes before every use of one, since a restart may change them.
func (g *GCMs) describe(ctx context.Context, gcm string) (ports, error) {
	var reply bsonproto.DescribeReply
	err := g.ask(ctx, gcm, lookupTimeout, bsonproto.Header{Cmd: bsonproto.CmdDescribe}, &reply)
	machine := address.Machine(gcm)
	return ports{admin: address.Join(machine, reply.AdminPort), topology: address.Join(machine, reply.TopologyPort), level: reply.Level}, err
}

// ask sends a request that may be repeated. If an idle connection fails it, a fresh one is tried.
// The timeout is for the answer: a dial has its own.
func (g *GCMs) ask(ctx context.Context, addr string, timeout time.Duration, request, reply any) error {
	askOn := func(c *conn) (timedOut bool, err error) {
		ctx, cancel := withTimeout(ctx, timeout)
		defer cancel()
		err = call(ctx, c, request, reply)
		if (err == nil || isFailureReply(err)) && bsonproto.ReasonOf(err) != bsonproto.ReasonBusy {
			g.pool.put(addr, c)
		} else {
			c.close()
		}
		return ctx.Err() != nil, err
	}
	if c := g.pool.get(addr); c != nil {
		if timedOut, err := askOn(c); err == nil || isFailureReply(err) || timedOut {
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
