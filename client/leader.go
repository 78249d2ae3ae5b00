package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// replicaPatience is how long one replica gets to answer. It grows by as much after every
	// roundsPerPatience searches that ran out of it, so that a slow network is not shut out.
	replicaPatience   = 700 * time.Millisecond
	roundsPerPatience = 4
	// leaderSilence ends a connection to a leader, which has then missed three pulses.
	leaderSilence = 3 * wire.PulseInterval
	silenceSteps  = 10
	// spareHints bounds the hosts that a search tries beyond the known replicas.
	spareHints = 2
)

var errSilent = fmt.Errorf("it was silent for %v", leaderSilence)

// redialPace is brisk for a durable queue, where the wait is for an election.
func redialPace(durable bool) backoff.Backoff {
	if durable {
		return backoff.Backoff{Min: 20 * time.Millisecond, Max: 200 * time.Millisecond}
	}
	return backoff.Reconnect()
}

// route finds the host that serves an Exchange, with no help from the GCM. One goroutine owns it.
type route struct {
	// good last led the Exchange, and silent last failed to answer.
	good, silent string
	slowRounds   int
}

// candidates returns the hosts of a durable Exchange, the likeliest leader first.
func (r *route) candidates(x Exchange) []string {
	hosts := []string{r.good, x.Host}
	for _, replica := range x.Replicas {
		hosts = append(hosts, replica.Host)
	}
	if !slices.Contains(hosts, r.silent) {
		r.silent = ""
	}
	hosts = slices.DeleteFunc(hosts, func(host string) bool { return host == r.silent })
	return slices.DeleteFunc(append(hosts, r.silent), func(host string) bool { return host == "" })
}

// open connects to x. For a durable one it asks each replica at most once, and follows their hints.
func (r *route) open(ctx context.Context, t *tracker, x Exchange, hello wire.Hello) (c *zmtp.Conn, welcome wire.Welcome, err error) {
	if !t.durable {
		return t.openExchange(ctx, x, x.Host, zmtp.HandshakeTimeout, hello)
	}
	patience := min(replicaPatience*time.Duration(1+r.slowRounds/roundsPerPatience), zmtp.HandshakeTimeout)
	var tried []string
	var refusal error
	slow := false
	for hosts := r.candidates(x); len(hosts) > 0 && len(tried) <= len(x.Replicas)+spareHints && ctx.Err() == nil; {
		host := hosts[0]
		if hosts = hosts[1:]; slices.Contains(tried, host) {
			continue
		}
		tried = append(tried, host)
		began := time.Now()
		c, welcome, err = t.openExchange(ctx, x, host, patience, hello)
		late := time.Since(began) >= patience
		switch _, refused := errors.AsType[*Failure](err); {
		case err == nil:
			*r = route{good: host}
			return c, welcome, nil
		case isFinal(err):
			return nil, welcome, err
		case welcome.Leader != "":
			hosts = slices.Insert(hosts, 0, welcome.Leader)
		case refused:
			refusal = err // it says more than a hint, or a failed dial
		case late:
			r.silent, slow = host, true
		}
	}
	if slow {
		r.slowRounds++
	}
	switch {
	case refusal != nil:
		err = refusal
	case err == nil:
		err = errors.Join(fmt.Errorf("no replica of Exchange %d was asked", x.ID), ctx.Err())
	}
	return nil, wire.Welcome{}, err
}

// lost notes why a connection ended. A frozen leader is asked last, since asking it takes long.
func (r *route) lost(err error) {
	if errors.Is(err, errSilent) {
		r.silent = r.good
	}
}

// readFrame returns an Exchange's next frame. From a durable one it waits in steps, so that a large
// frame which still trickles in is not taken for silence.
func readFrame(c *zmtp.Conn, limit int, durable bool) (wire.Header, []byte, error) {
	if !durable {
		return wire.Read(c, limit)
	}
	for silent, had := 0, 0; silent < silenceSteps; silent++ {
		c.SetReadDeadline(time.Now().Add(leaderSilence / silenceSteps))
		h, body, err := wire.Read(c, limit)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return h, body, err
		}
		if has := len(c.Buffered()); has > had {
			silent, had = 0, has
		}
	}
	return wire.Header{}, nil, errSilent
}
