package server

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
	"golang.org/x/sync/semaphore"
)

// curveSlack is for what RoQ's own headers add to the largest payload.
const curveSlack = 128 << 10

// login runs the handshake until the peer has named its socket type, and returns who it is.
func (s *Server) login(ctx context.Context, c *zmtp.Accepted) (*auth.Caller, error) {
	if s.gate == nil {
		return auth.Anyone(), c.ReadUnsecured()
	}
	isTLS, err := c.IsTLS()
	if err != nil {
		return nil, err
	}
	identify := s.identifyByCurve
	if isTLS {
		identify = s.identifyByTLS
	}
	t := &throttle{ctx: ctx}
	caller, err := identify(c, t)
	t.Release()
	if errors.Is(err, bsonproto.ErrRefused) { // After any other error the peer gets no ERROR, and so tries again.
		return nil, c.Deny(err)
	}
	if err != nil {
		return nil, err
	}
	return caller, c.ReadMetadata()
}

// identifyByCurve knows a user by its CURVE key.
func (s *Server) identifyByCurve(c *zmtp.Accepted, t *throttle) (*auth.Caller, error) {
	mechanism, err := c.Greet(zmtp.Curve)
	if err != nil {
		return nil, err
	}
	if mechanism != zmtp.Curve {
		return nil, auth.Refused("this cluster is secured: give credentials, or CURVE keys on a stock socket")
	}
	t.limiter = s.clientHandshakes
	public, secret := s.gate.CurveKeys()
	key, err := c.ReadCurveKey(public, secret, max(s.limits.Message, s.limits.Request)+curveSlack, t)
	if err != nil {
		return nil, err
	}
	return s.gate.ByKey(key)
}

// identifyByTLS knows a host by its certificate, and a user by the secret that it sends inside TLS.
func (s *Server) identifyByTLS(c *zmtp.Accepted, t *throttle) (*auth.Caller, error) {
	chain, err := c.StartTLS(s.throttledTLS(t), t)
	if err != nil {
		return nil, err
	}
	var host *auth.Caller
	notHost := auth.Refused("this cluster is secured: give credentials")
	if len(chain) > 0 {
		host, notHost = s.gate.ByCertificate(chain) // This is costly, so it comes before the throttle's release.
	}
	t.Release()
	switch mechanism, err := c.Greet(zmtp.Plain); {
	case err != nil:
		return nil, err
	case mechanism == zmtp.Null:
		return host, notHost
	case mechanism != zmtp.Plain:
		return nil, auth.Refused("inside TLS the security mechanism is PLAIN")
	}
	user, secret, err := c.ReadPlainLogin()
	if err != nil {
		return nil, err
	}
	return s.gate.BySecret(user, secret)
}

// throttledTLS makes a handshake wait for a slot once its ClientHello is whole, before any arithmetic.
func (s *Server) throttledTLS(t *throttle) *tls.Config {
	config := s.gate.ServerTLS(true)
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		t.limiter = s.clientHandshakes
		if slices.Contains(hello.SupportedProtos, wire.HostALPN) {
			t.limiter = s.hostHandshakes
		}
		return nil, t.Acquire()
	}
	certificate := config.GetCertificate
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if t.limiter == s.clientHandshakes {
			t.limiter = nil // The slot is held until the signature is sent. The rest of a user's handshake is cheap.
		}
		return certificate(hello)
	}
	return config
}

// maxSlotWait leaves a handshake that gets a slot the time to finish. Without it, an overloaded
// process would compute only for peers that are about to give up.
const maxSlotWait = zmtp.HandshakeTimeout / 2

var errTooManyHandshakes = errors.New("too busy: too many handshakes are waiting")

// limiter bounds the handshakes that compute at one time, so that a storm of them leaves processors to
// the established traffic. Only one new handshake at a time may wait for a slot, so those that have
// begun finish before many more begin.
type limiter struct{ newcomer, slots *semaphore.Weighted }

func newLimiter(slots int) *limiter {
	return &limiter{newcomer: semaphore.NewWeighted(1), slots: semaphore.NewWeighted(int64(slots))}
}

// throttle is the [zmtp.Throttle] of one handshake.
type throttle struct {
	ctx context.Context
	// limiter is nil while the handshake's work is cheap. Held is the one of which it has a slot.
	limiter, held *limiter
	begun         bool
}

func (t *throttle) Acquire() error {
	if t.limiter == nil || t.held != nil {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(t.ctx, maxSlotWait, errTooManyHandshakes)
	defer cancel()
	if !t.begun {
		if t.limiter.newcomer.Acquire(ctx, 1) != nil {
			return context.Cause(ctx)
		}
		defer t.limiter.newcomer.Release(1)
	}
	if t.limiter.slots.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	t.held, t.begun = t.limiter, true
	return nil
}

func (t *throttle) Release() {
	if t.held != nil {
		t.held.slots.Release(1)
		t.held = nil
	}
}
