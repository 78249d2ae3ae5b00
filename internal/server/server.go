// Package server admits the peers of a roqd's ports: it logs them in, checks their rights, and
// bounds their number and their memory.
package server

import (
	"context"
	"log/slog"
	"runtime"
	"sync/atomic"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Limits bound what the peers of one process can make it hold.
type Limits struct {
	// Connections is the soft limit, past which a newcomer is told "too busy". An eighth more, and
	// at least 64, are the hard limit, past which it is closed at once.
	Connections int
	// Message bounds a message's payload, and Request a control request, in bytes.
	Message int
	Request int
	// PendingPerPeer and PendingTotal bound the bytes that wait for subscribers.
	PendingPerPeer int64
	PendingTotal   int64
	// Memory bounds the whole process, and so all its buffers together.
	Memory int64
}

// DefaultLimits returns the limits that suit most machines.
func DefaultLimits() Limits {
	return Limits{Connections: 16384, Message: 16 << 20, Request: 1 << 20, PendingPerPeer: zmtp.DefaultPerPeer, PendingTotal: 1 << 30, Memory: 4 << 30}
}

func (l Limits) hardConnections() int64 { return int64(l.Connections + max(l.Connections/8, 64)) }

// Server holds the limits and counts that all ports of a process share.
type Server struct {
	limits  Limits
	network zmtp.Network
	buffers zmtp.BufferLimits
	gate    *auth.Gate
	stop    context.CancelFunc
	log     *slog.Logger
	// Hosts have a limiter of their own, so that their handshakes do not queue behind those of clients.
	clientHandshakes, hostHandshakes *limiter

	// open counts all connections, and admitted those that count against the soft limit.
	open, admitted                            atomic.Int64
	busy, overLimit, faulty, refused, evicted atomic.Int64
}

// New returns a server without ports.
func New(limits Limits, log *slog.Logger) *Server {
	all := memory.NewBudget(limits.Memory, int64(limits.Message))
	serving, stop := context.WithCancel(context.Background())
	return &Server{
		limits: limits, network: zmtp.TCP{}, stop: stop, log: log,
		clientHandshakes: newLimiter(max(1, runtime.GOMAXPROCS(0)/2)), hostHandshakes: newLimiter(1),
		buffers: zmtp.BufferLimits{
			PerPeer: limits.PendingPerPeer, Total: limits.PendingTotal, Memory: all, Handshakes: all.Pool(memory.Incoming), Serving: serving,
		},
	}
}

// Secure makes every port ask who its peers are, unless gate is nil. It must come before Listen.
func (s *Server) Secure(gate *auth.Gate) { s.gate = gate }

// UseNetwork puts another network in the place of TCP. It must come before Listen and Dialer.
func (s *Server) UseNetwork(network zmtp.Network) { s.network = network }

// Gate returns what Secure was given, which is nil on a server without security.
func (s *Server) Gate() *auth.Gate { return s.gate }

// Dialer returns the dialer with which this process reaches the other parts of its cluster.
func (s *Server) Dialer() wire.Dialer {
	return wire.Dialer{Socket: s.network.Dial, Member: true, Credentials: s.gate.HostCredentials(), Memory: s.Memory().Pool(memory.HostTraffic)}
}

// Limits returns the limits that the server was made with.
func (s *Server) Limits() Limits { return s.limits }

// Memory returns the budget that all buffers of the process draw on.
func (s *Server) Memory() *memory.Budget { return s.buffers.Memory }

// Pending returns the bytes that wait for all peers.
func (s *Server) Pending() int64 { return s.buffers.Pending() }

// Interrupt wakes the connections that wait for memory, and fails every later wait.
func (s *Server) Interrupt() { s.stop() }

// Counts are the open connections, and those that were turned away: as too busy, at a hard limit,
// for bad input, for a failed login or a missing right, and to free memory.
type Counts struct{ Open, Busy, OverLimit, Faulty, Refused, Evicted int64 }

// Counts returns the figures as they are now.
func (s *Server) Counts() Counts {
	return Counts{
		Open: s.open.Load(), Busy: s.busy.Load(), OverLimit: s.overLimit.Load(), Faulty: s.faulty.Load(), Refused: s.refused.Load(),
		Evicted: s.evicted.Load(),
	}
}
