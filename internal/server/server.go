// Package server admits the peers of a roqd's ports: it logs them in, checks their rights, and
// bounds their number and their memory.
package server

import (
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// The types of the ports.
type (
	Server    = zmtp.Server
	Limits    = zmtp.Limits
	Service   = zmtp.Service
	Listener  = zmtp.Listener
	Listeners = zmtp.Listeners
	Broadcast = zmtp.Broadcast
)

// The roles of ports.
const (
	HostPort    = zmtp.HostPort
	GatewayPort = zmtp.GatewayPort
)

// The functions of the ports.
var (
	New           = zmtp.NewServer
	DefaultLimits = zmtp.DefaultLimits
	CallerOf      = zmtp.CallerOf
)

// Caller returns who is at the other end of a connection that a [Service] was given.
func Caller(c *zmtp.Conn) *auth.Caller { return c.Caller() }
