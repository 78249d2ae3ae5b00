package zmtp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/security/auth"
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
	return Limits{Connections: 16384, Message: 16 << 20, Request: 1 << 20, PendingPerPeer: 64 << 20, PendingTotal: 1 << 30, Memory: 4 << 30}
}

func (l Limits) hardConnections() int64 { return int64(l.Connections + max(l.Connections/8, 64)) }

// Service is what a port does with its peers.
type Service struct {
	// Name is for the log.
	Name string
	// Peers are the socket types that it serves. Others are refused.
	Peers []SocketType
	// Need is what a peer must meet, for Queue, before it is served. NeedOf, if set, chooses that by its type.
	Need   auth.Need
	NeedOf func(SocketType) auth.Need
	Queue  string
	// Serve owns a connection until it returns. When ctx ends, or the user is removed, the
	// connection is closed. A refusal that it returns counts as one.
	Serve func(ctx context.Context, c *Conn) error
	// Busy is the reply to a request that arrives past the soft connection limit.
	Busy []byte
	// Role says which pools of memory its connections draw on.
	Role Role
}

// Role is the place of a port on a message's way.
type Role int

// The roles.
const (
	StockPort   Role = iota // for stock sockets, with nothing between them and the queue
	HostPort                // for RoQ's Go client, and other hosts
	GatewayPort             // for stock sockets, with a Go client behind it
)

// Server holds the limits and counts that all ports of a process share.
type Server struct {
	network  Network
	budget   budget
	gate     *auth.Gate
	lanes    lanes
	stop     context.CancelFunc
	log      *slog.Logger
	open     atomic.Int64
	admitted atomic.Int64

	busy, overLimit, faulty, refused, evicted atomic.Int64
}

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

// Pending returns the bytes that wait for all peers.
func (s *Server) Pending() int64 { return s.budget.pending.Load() }

// Memory returns the budget that all buffers of the process draw on.
func (s *Server) Memory() *memory.Budget { return s.budget.memory }

// NewServer returns a server without ports.
func NewServer(limits Limits, log *slog.Logger) *Server {
	s := &Server{network: TCP{}, log: log, lanes: newLanes()}
	s.budget.limits = limits
	s.budget.memory = memory.NewBudget(limits.Memory, int64(limits.Message))
	s.budget.serving, s.stop = context.WithCancel(context.Background())
	return s
}

// Secure makes every port ask who its peers are, unless gate is nil. It must come before Listen.
func (s *Server) Secure(gate *auth.Gate) { s.gate = gate }

// UseNetwork puts another network in the place of TCP. It must come before Listen and Dialer.
func (s *Server) UseNetwork(network Network) { s.network = network }

// Gate returns nil on a server without security.
func (s *Server) Gate() *auth.Gate { return s.gate }

// Dialer returns the dialer with which this process reaches the other parts of its cluster.
func (s *Server) Dialer() Dialer {
	return Dialer{Socket: s.network.Dial, Member: true, Credentials: s.gate.HostCredentials(), Memory: s.budget.pool(memory.Hosts)}
}

// Limits returns the limits that the server was made with.
func (s *Server) Limits() Limits { return s.budget.limits }

// Interrupt wakes the connections that wait for memory, and fails every later wait.
func (s *Server) Interrupt() { s.stop() }

var errBusy = errors.New("too busy: the connection limit is reached")

func (s *Server) handle(ctx context.Context, socket net.Conn, service *Service) {
	c := newConn(socket, &s.budget)
	err := c.Within(ctx, func() error { return s.serve(ctx, c, service) })
	c.Close()
	c.in.release()
	if cause := c.CutOff(err); cause != nil {
		err = cause
	}
	switch {
	case errors.Is(c.out.err, ErrOverTotal): // Close has waited for the writer
		err = ErrOverTotal
		s.overLimit.Add(1)
	case errors.Is(c.out.err, ErrMemoryNeeded):
		err = ErrMemoryNeeded
		s.evicted.Add(1)
	case isRefusal(err):
		s.refused.Add(1)
	case err == nil || IsHangUp(err):
		return
	case errors.Is(err, errBusy) || errors.Is(err, errCrowded) || isUnavailable(err):
		s.busy.Add(1)
	default:
		s.faulty.Add(1)
	}
	s.log.Warn("closed a connection", "port", service.Name, "peer", c.RemoteAddr(), "cause", err)
}

func isUnavailable(err error) bool {
	failure, ok := errors.AsType[*bsonproto.Failure](err)
	return ok && failure.Reason == bsonproto.ReasonUnavailable
}

// hear runs the handshake up to our READY, and refuses a peer that the service is not for.
func (s *Server) hear(c *Conn, service *Service) error {
	c.SetReadDeadline(time.Now().Add(HandshakeTimeout))
	hear := (*Conn).hearPeer
	if s.gate != nil {
		hear = s.hearSecured
	}
	if err := hear(c); err != nil {
		if isTimeout(err) {
			return fmt.Errorf("no ZMTP handshake within %v", HandshakeTimeout)
		}
		return err
	}
	if !slices.Contains(service.Peers, c.peer) {
		return c.refuse(fmt.Errorf("the %s port takes %v sockets, not %.32q", service.Name, service.Peers, c.peer))
	}
	need := service.Need
	if service.NeedOf != nil {
		need = service.NeedOf(c.peer)
	}
	if err := c.caller.Check(need, service.Queue); err != nil {
		return c.refuse(err)
	}
	c.member = c.member && c.caller.May(auth.Host, auth.WholeCluster)
	return nil
}

func (s *Server) serve(ctx context.Context, c *Conn, service *Service) error {
	if err := s.hear(c, service); err != nil {
		return err
	}
	s.assignPools(c, service.Role)
	defer context.AfterFunc(c.caller.Valid(), c.interrupt)()
	admitted := s.admit(c)
	defer func() {
		if admitted {
			s.admitted.Add(-1)
		}
	}()
	if !admitted && !slices.Contains(Requesters, c.peer) {
		return errBusy // before our READY, so a PUSH socket still holds its messages for the next try
	}
	if err := c.welcome(); err != nil {
		return err
	}
	if !admitted {
		if admitted = s.turnAway(c, service.Busy); !admitted {
			return errBusy
		}
	}
	c.SetReadDeadline(time.Time{})
	if service.Role != HostPort && !c.member && !slices.Contains(Subscribers, c.peer) { // A subscriber is always read.
		defer c.answerPings()()
	}
	return service.Serve(context.WithValue(ctx, callerKey{}, c.caller), c)
}

func (s *Server) assignPools(c *Conn, role Role) {
	pool := s.budget.pool
	switch {
	case c.member:
		c.drawOn(pool(memory.Hosts), pool(memory.Hosts), nil)
	case role == GatewayPort:
		c.drawOn(pool(memory.GatewayIn), pool(memory.GatewayOut), pool(memory.GatewaySubscribe))
	default:
		c.drawOn(pool(memory.Incoming), pool(memory.Outgoing), nil)
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.out.goClient = role == HostPort
}

func (s *Server) admit(c *Conn) bool {
	if s.admitted.Add(1) <= int64(s.budget.limits.Connections) || c.member {
		return true
	}
	s.admitted.Add(-1)
	return false
}

// turnAway answers requests with busy, until the peer pauses or there is room for it. Closing right
// behind the reply would swallow a prompt retry, and leave a REQ socket waiting for ever.
func (s *Server) turnAway(c *Conn, busy []byte) (admitted bool) {
	const pause = 35 * time.Millisecond
	for {
		if _, err := c.peek(1); err != nil {
			return false
		}
		if s.admit(c) {
			return true
		}
		c.SetReadDeadline(time.Now().Add(HandshakeTimeout))
		request, err := c.ReceiveRequest(s.budget.limits.Request, func(error) []byte { return busy })
		if err != nil || request.Reply(busy) != nil {
			return false
		}
		c.SetReadDeadline(time.Now().Add(pause))
	}
}
