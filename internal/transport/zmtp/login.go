package zmtp

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/curve"
)

const (
	// tlsHandshake is the first byte that a TLS client sends.
	tlsHandshake = 0x16
	// hostProtocol, offered in ALPN, asks for the hosts' lane. It proves nothing and grants nothing else.
	hostProtocol = "roq-host"
	// curveSlack is for what RoQ's own headers add to the largest payload.
	curveSlack = 128 << 10
)

type callerKey struct{}

// CallerOf returns who is being served. It takes the context that a [Service] was given, or a child.
func CallerOf(ctx context.Context) *auth.Caller { return ctx.Value(callerKey{}).(*auth.Caller) }

// hearSecured is [Conn.hearPeer] for a secured server: it also finds out who the caller is.
func (s *Server) hearSecured(c *Conn) error {
	first, err := c.peek(1)
	if err != nil {
		return err
	}
	turn := &turn{life: c.life}
	defer turn.yield()
	if first[0] == tlsHandshake {
		return s.hearTLS(c, turn)
	}
	mechanism, err := c.hearMechanism(mechanismCurve)
	if err != nil {
		return err
	}
	if mechanism != mechanismCurve {
		return c.refuse(auth.Refused("this cluster is secured: give credentials, or CURVE keys on a stock socket"))
	}
	return s.hearCurve(c, turn)
}

// hearMechanism exchanges greetings. Ours names the mechanism that is offered, so a PLAIN peer in the
// clear never sends its secret. Only a NULL peer is answered in kind, or it could not read an ERROR.
func (c *Conn) hearMechanism(offered string) (string, error) {
	if err := c.exchangeVersions(); err != nil {
		return "", err
	}
	if c.version2 {
		return "", auth.Refused("this cluster is secured, which ZMTP 2.0 cannot be: use libzmq 4 or later")
	}
	mechanism, err := c.readMechanism()
	if err != nil {
		return "", err
	}
	if mechanism == mechanismNull {
		offered = mechanismNull
	}
	ours := greeting(offered)
	if offered != mechanismNull {
		ours[asServerAt] = 1
	}
	return mechanism, c.Write(ours[versionAt+1:])
}

func (s *Server) hearCurve(c *Conn, turn *turn) error {
	c.out.writer.Wait() // the greeting goes first
	turn.lane = s.lanes.clients
	public, secret := s.gate.CurveKeys()
	cipher, err := curve.Accept(c.newCarrier(turn), public, secret)
	turn.yield()
	if err != nil {
		return fmt.Errorf("CURVE handshake: %w", err)
	}
	cipher.SetLimit(max(s.Limits().Message, s.Limits().Request) + curveSlack)
	c.curve = cipher
	if err := c.identify(s.gate.ByKey(cipher.ClientKey())); err != nil {
		return err
	}
	return c.takeMetadata(cipher.Metadata())
}

func (s *Server) hearTLS(c *Conn, turn *turn) error {
	cipher := tls.Server(c.newCarrier(turn), s.configTLS(turn))
	if err := cipher.Handshake(); err != nil {
		return fmt.Errorf("TLS handshake: %w", err)
	}
	c.encrypt(cipher)
	var host *auth.Caller
	notHost := auth.Refused("this cluster is secured: give credentials")
	if chain := cipher.ConnectionState().PeerCertificates; len(chain) > 0 {
		host, notHost = s.gate.ByCertificate(chain)
	}
	turn.yield()
	mechanism, err := c.hearMechanism(mechanismPlain)
	switch {
	case err != nil:
		return err
	case mechanism == mechanismPlain:
		return s.hearPlain(c)
	case mechanism != mechanismNull:
		return c.refuse(auth.Refused("inside TLS the security mechanism is PLAIN"))
	}
	if err := c.identify(host, notHost); err != nil {
		return err
	}
	return c.readMetadata("READY")
}

// configTLS makes the handshake wait for its turn once the ClientHello is whole, before any arithmetic.
func (s *Server) configTLS(turn *turn) *tls.Config {
	config := s.gate.ServerTLS(true)
	config.DynamicRecordSizingDisabled = true
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		turn.lane = s.lanes.clients
		if slices.Contains(hello.SupportedProtos, hostProtocol) {
			turn.lane = s.lanes.hosts
		}
		return nil, turn.take()
	}
	certificate := config.GetCertificate
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if turn.lane == s.lanes.clients {
			turn.lane = nil // this turn ends with the signature, and a user's last flight is cheap
		}
		return certificate(hello)
	}
	return config
}

// hearPlain runs the PLAIN mechanism (RFC 24). No error names the user, which may be a misplaced secret.
func (s *Server) hearPlain(c *Conn) error {
	hello, err := c.readCommand("HELLO")
	if err != nil {
		return err
	}
	user, rest, hasUser := cutShortString(hello)
	secret, rest, hasSecret := cutShortString(rest)
	if !hasUser || !hasSecret || len(rest) > 0 {
		return fmt.Errorf("%w: HELLO is not a user and a secret", ErrMalformed)
	}
	if err := c.identify(s.gate.BySecret(user, secret)); err != nil {
		return err
	}
	if err := c.Write(appendCommand(nil, "WELCOME", nil)); err != nil {
		return err
	}
	return c.readMetadata("INITIATE")
}

// identify takes a gate's verdict. Only a final one earns an ERROR: after any other, the peer tries again.
func (c *Conn) identify(caller *auth.Caller, err error) error {
	if isRefusal(err) {
		return c.refuse(err)
	}
	c.caller = caller
	return err
}
