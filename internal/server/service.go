package server

import (
	"context"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Service is what a port does with its peers.
type Service struct {
	// Name is for the log.
	Name string
	// Peers are the socket types that it serves. Others are refused.
	Peers []zmtp.SocketType
	// Need is the right that a peer must have on Queue. NeedOf, if set, chooses it by the socket type instead.
	Need   auth.Need
	NeedOf func(zmtp.SocketType) auth.Need
	Queue  string
	// Serve owns a connection until it returns. When ctx ends, or the peer loses its login or the right, the
	// connection is closed. If it returns a refusal, that is counted in [Counts].
	Serve func(ctx context.Context, c *zmtp.Conn) error
	// Busy is the reply to a request that arrives past the soft connection limit.
	Busy []byte
	// BusyFor, if set, returns the reply for a peer that could not read Busy, and nil for any other.
	BusyFor func(peer zmtp.SocketType, request [][]byte) [][]byte
	// Role says which pools of memory count its connections.
	Role Role
}

func (s *Service) busyReply(peer zmtp.SocketType, request [][]byte) [][]byte {
	if s.BusyFor != nil {
		if reply := s.BusyFor(peer, request); reply != nil {
			return reply
		}
	}
	return [][]byte{s.Busy}
}

// Role is the place of a port on a message's way.
type Role int

// The roles.
const (
	PlainPort   Role = iota // for ZeroMQ sockets, with nothing between them and the queue
	HostPort                // for RoQ's Go client, and other hosts
	GatewayPort             // for ZeroMQ sockets, with a Go client behind it
)

// Answering returns a service that calls [Answer] for each peer. Busy is [Service.Busy].
func (s *Server) Answering(name string, answer func(context.Context, []byte) []byte, refusal func(error) []byte, busy []byte) Service {
	serve := func(ctx context.Context, c *zmtp.Conn) error {
		return Answer(c, func(request []byte) []byte { return answer(ctx, request) }, refusal)
	}
	return Service{Name: name, Peers: zmtp.Requesters, Serve: serve, Busy: busy}
}

// Answer replies to each one-frame request on c with one frame, until the connection fails. Refusal
// makes the reply to any other request.
func Answer(c *zmtp.Conn, answer func(request []byte) []byte, refusal func(error) []byte) error {
	for {
		request, err := c.ReceiveRequest(peerOf(c).maxRequest, refusal)
		if err != nil {
			return err
		}
		var reply []byte
		if body, err := request.Single(); err != nil {
			reply = refusal(err)
		} else {
			reply = answer(body)
		}
		if err := request.Reply(reply); err != nil {
			return err
		}
	}
}
