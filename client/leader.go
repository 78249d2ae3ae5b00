package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// replicaTimeout is how long one replica gets to answer. It grows by as much after every
	// searchesPerTimeout searches in which a replica timed out, so that a slow network works too.
	replicaTimeout     = 700 * time.Millisecond
	searchesPerTimeout = 4
	// extraHosts bounds the hosts that a search tries beyond the known replicas.
	extraHosts = 2
	// leaderTimeout ends a silent connection to a leader. The wait is made in timeoutSteps steps.
	leaderTimeout = 3 * wire.MaxSilence
	timeoutSteps  = 10
)

var errLeaderSilent = fmt.Errorf("it was silent for %v", leaderTimeout)

// leaderConnector is the [connector] of a durable Exchange. It finds the leader among the replicas,
// with no help from the GCM. A search is one call of connect: one pass over the replicas.
type leaderConnector struct {
	tracker *tracker
	// lastLeader is the host that last led the Exchange, and lastSilent the one that last timed out.
	lastLeader, lastSilent string
	// slowSearches counts the searches since the last success in which a replica timed out.
	slowSearches int
}

// candidates returns the hosts of x, the likeliest leader first. A host that has timed out comes last,
// since asking it takes long.
func (l *leaderConnector) candidates(x Exchange) []string {
	hosts := []string{l.lastLeader, x.Host}
	for _, replica := range x.Replicas {
		hosts = append(hosts, replica.Host)
	}
	if !slices.Contains(hosts, l.lastSilent) {
		l.lastSilent = ""
	}
	hosts = slices.DeleteFunc(hosts, func(host string) bool { return host == l.lastSilent })
	return slices.DeleteFunc(append(hosts, l.lastSilent), func(host string) bool { return host == "" })
}

// connect asks each replica at most once. A replica that names the leader has that host asked next.
func (l *leaderConnector) connect(ctx context.Context, x Exchange, hello wire.Hello) (*connection, error) {
	timeout := min(replicaTimeout*time.Duration(1+l.slowSearches/searchesPerTimeout), zmtp.HandshakeTimeout)
	var tried []string
	var refusal, lastErr error
	slow := false
	for hosts := l.candidates(x); len(hosts) > 0 && len(tried) <= len(x.Replicas)+extraHosts && ctx.Err() == nil; {
		host := hosts[0]
		hosts = hosts[1:]
		if slices.Contains(tried, host) {
			continue
		}
		tried = append(tried, host)
		began := time.Now()
		c, leader, err := l.tracker.connectExchange(ctx, x, host, timeout, hello)
		switch {
		case err == nil:
			*l = leaderConnector{tracker: l.tracker, lastLeader: host}
			return c, nil
		case isFinal(err):
			return nil, err
		case leader != "":
			hosts = slices.Insert(hosts, 0, leader)
		case isHostAnswer(err):
			refusal = err // A replica's own reason tells the user more than a failed dial.
		case time.Since(began) >= timeout:
			l.lastSilent, slow = host, true
		}
		lastErr = err
	}
	if slow {
		l.slowSearches++
	}
	if lastErr == nil {
		return nil, errors.Join(fmt.Errorf("no replica of Exchange %d was asked", x.ID), ctx.Err())
	}
	return nil, cmp.Or(refusal, lastErr)
}

// readFrame fails if the leader is silent for leaderTimeout. It waits in steps, so that a large frame
// which arrives slowly does not count as silence.
func (l *leaderConnector) readFrame(c *connection, limit int) (wire.Frame, error) {
	for silentSteps, buffered := 0, 0; silentSteps < timeoutSteps; silentSteps++ {
		c.SetReadDeadline(time.Now().Add(leaderTimeout / timeoutSteps))
		frame, err := wire.ReadFrame(c.Conn, limit)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return frame, err
		}
		if n := len(c.Buffered()); n > buffered {
			silentSteps, buffered = 0, n
		}
	}
	l.lastSilent = l.lastLeader
	return wire.Frame{}, errLeaderSilent
}
