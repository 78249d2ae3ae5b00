package gateway

import (
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// maxCachedRights bounds the queues for which one connection's right to publish is cached.
const maxCachedRights = 256

// forgetOldRights drops what was checked before the caller's rights last changed. A socket that loses the right
// to publish to one queue stays connected, since it may have messages for others on their way.
func (s *sender) forgetOldRights() {
	if changes := s.caller.Changes(); changes != s.rightsChanges {
		s.rightsChanges, s.refusals, s.last = changes, nil, nil
	}
}

// checkPublishRight caches where the connection may publish.
func (s *sender) checkPublishRight(queue []byte) error {
	s.forgetOldRights()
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
// connection. The connection ends if the right is lost.
func (g *Gateway) checkRight(c *zmtp.Conn, need auth.Need, queue string) error {
	return g.countRefusedRead(c, server.Require(c, need, queue))
}

// mayUse checks a queue's name, and the right of the socket's user that one request needs there.
func (d *dealer) mayUse(need auth.Need, queue string) error {
	if err := checkQueue(queue); err != nil {
		return err
	}
	return d.g.countRefusedRead(d.conn, d.caller.Check(need, queue))
}

// countRefusedRead counts and logs err unless it is nil, since a SUB socket cannot be told. It returns err.
func (g *Gateway) countRefusedRead(c *zmtp.Conn, err error) error {
	if err != nil {
		g.counts.refusedReads.Add(1)
		g.config.Log.Warn("the gateway refuses to read a queue for a socket", "peer", c.RemoteAddr(), "cause", err)
	}
	return err
}
