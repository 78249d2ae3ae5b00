package gateway

import (
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxCachedRights bounds the queues for which one connection's right to publish is cached.
const maxCachedRights = 256

// checkPublishRight caches where the connection may publish. That cannot go stale: a user's rights never
// change, and its connections are closed when it is removed.
func (s *sender) checkPublishRight(queue []byte) error {
	if refusal, known := s.refusals[string(queue)]; known {
		return refusal
	}
	name := string(queue)
	if err := checkQueue(name); err != nil {
		return err
	}
	if s.refusals == nil || len(s.refusals) >= maxCachedRights {
		s.refusals = map[string]error{}
	}
	s.refusals[name] = s.caller.Check(auth.Publish, name)
	return s.refusals[name]
}

// checkRight must pass before the gateway's client, which may do everything, reads a queue for a
// connection. A refusal is counted and logged, since a SUB socket cannot be told.
func (g *Gateway) checkRight(c *zmtp.Conn, need auth.Need, queue string) error {
	err := server.Caller(c).Check(need, queue)
	if err != nil {
		g.counts.refusedReads.Add(1)
		g.config.Log.Warn("the gateway refuses to read a queue for a socket", "peer", c.RemoteAddr(), "cause", err)
	}
	return err
}
