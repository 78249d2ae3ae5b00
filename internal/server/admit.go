package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

var errBusy = errors.New("too busy: the connection limit is reached")

// handle runs one connection from its first byte to its end, and counts and logs why it ended.
func (s *Server) handle(ctx context.Context, socket net.Conn, service *Service) {
	c := zmtp.Accept(socket, &s.buffers)
	err := c.RunOrClose(ctx, func() error { return s.serve(ctx, c, service) })
	c.Release()
	s.NoteEnd(service.Name, c.RemoteAddr(), cmp.Or(c.DisconnectCause(err), err))
}

// NoteEnd counts and logs why a connection has ended, unless the peer has just left.
func (s *Server) NoteEnd(port, peer string, err error) {
	switch {
	case errors.Is(err, zmtp.ErrOverTotal):
		s.overLimit.Add(1)
	case errors.Is(err, zmtp.ErrMemoryNeeded):
		s.evicted.Add(1)
	case errors.Is(err, bsonproto.ErrRefused) || errors.As(err, new(zmtp.Refusal)):
		s.refused.Add(1)
	case err == nil || zmtp.IsHangUp(err):
		return
	case errors.Is(err, errBusy) || errors.Is(err, errTooManyHandshakes) || bsonproto.ReasonOf(err) == bsonproto.ReasonUnavailable:
		s.busy.Add(1)
	default:
		s.faulty.Add(1)
	}
	s.log.Warn("closed a connection", "port", port, "peer", peer, "cause", err)
}

// serve logs the peer in, and runs its connection for as long as the login and the rights that it uses last.
func (s *Server) serve(ctx context.Context, c *zmtp.Accepted, service *Service) error {
	c.SetReadDeadline(time.Now().Add(zmtp.HandshakeTimeout))
	caller, err := s.login(ctx, c)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("no ZMTP handshake within %v", zmtp.HandshakeTimeout)
	}
	if err != nil {
		return err
	}
	p := &peer{conn: c.Conn, caller: caller, maxRequest: s.limits.Request}
	c.Attachment = p
	stopWatching := p.watch()
	err = s.serveCaller(ctx, c, service)
	return cmp.Or(stopWatching(), err)
}

// serveCaller hands the connection to the service, if its caller has the right and it fits the limit.
func (s *Server) serveCaller(ctx context.Context, c *zmtp.Accepted, service *Service) error {
	if err := service.authorize(c); err != nil {
		return err
	}
	member := c.ClaimsMember() && Caller(c.Conn).May(auth.Host, auth.WholeCluster)
	c.SetProfile(s.profile(service.Role, member))

	admitted := s.admit(member)
	defer func() {
		if admitted {
			s.admitted.Add(-1)
		}
	}()
	if !admitted && !slices.Contains(zmtp.Requesters, c.Peer()) {
		return errBusy // Without our READY, a PUSH socket keeps its messages for its next try.
	}
	if err := c.Ready(); err != nil {
		return err
	}
	admitted = admitted || s.replyBusy(c, service)
	if !admitted {
		return errBusy
	}
	c.SetReadDeadline(time.Time{})
	isStock := service.Role != HostPort || c.Peer() == zmtp.Req
	if isStock && !member && !slices.Contains(zmtp.Subscribers, c.Peer()) { // A subscriber is always read.
		defer c.AnswerPings()()
	}
	return service.Serve(ctx, c.Conn)
}

// authorize refuses a peer of the wrong socket type, or without the right.
func (s *Service) authorize(c *zmtp.Accepted) error {
	if !slices.Contains(s.Peers, c.Peer()) {
		return c.Refuse(fmt.Errorf("the %s port takes %v sockets, not %.32q", s.Name, s.Peers, c.Peer()))
	}
	need := s.Need
	if s.NeedOf != nil {
		need = s.NeedOf(c.Peer())
	}
	if err := Require(c.Conn, need, s.Queue); err != nil {
		return c.Deny(err)
	}
	return nil
}

// profile chooses the pools of memory for a connection.
func (s *Server) profile(role Role, member bool) zmtp.Profile {
	pool := s.Memory().Pool
	p := zmtp.Profile{In: pool(memory.Incoming), Out: pool(memory.Outgoing), IsHost: member, GoClient: role == HostPort}
	switch {
	case member:
		p.In, p.Out = pool(memory.HostTraffic), pool(memory.HostTraffic)
	case role == GatewayPort:
		p.In, p.Out, p.Source = pool(memory.GatewayIn), pool(memory.GatewayOut), pool(memory.GatewaySubscribe)
	}
	return p
}

// admit counts a connection against the soft limit, if there is room. There always is for a member of the cluster.
func (s *Server) admit(member bool) bool {
	if s.admitted.Add(1) <= int64(s.limits.Connections) || member {
		return true
	}
	s.admitted.Add(-1)
	return false
}

// replyBusy answers requests as too busy, until the peer pauses or there is room for it. Closing right
// behind the reply would swallow a prompt retry, and leave a REQ socket waiting for ever.
func (s *Server) replyBusy(c *zmtp.Accepted, service *Service) (admitted bool) {
	const pause = 35 * time.Millisecond
	for c.AwaitInput() == nil {
		if s.admit(false) {
			return true
		}
		c.SetReadDeadline(time.Now().Add(zmtp.HandshakeTimeout))
		request, err := c.ReceiveRequest(s.limits.Request, func(error) []byte { return service.Busy })
		if err != nil || request.Reply(service.busyReply(c.Peer(), request.Body)...) != nil {
			return false
		}
		c.SetReadDeadline(time.Now().Add(pause))
	}
	return false
}
