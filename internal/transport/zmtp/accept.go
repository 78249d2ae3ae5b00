package zmtp

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"

	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/transport/curve"
)

// Accepted is a connection that a listener has accepted, with the steps of its side of the handshake:
//
//  1. StartTLS, if IsTLS.
//  2. Greet, which yields the peer's security mechanism.
//  3. ReadCurveKey or ReadPlainLogin, if the mechanism has a login.
//  4. ReadMetadata, after which the peer's socket type is known.
//  5. Ready, or at any earlier step Refuse or Deny.
//
// Greet and ReadMetadata are one step without security: ReadUnsecured. The caller sets the deadline.
type Accepted struct {
	*Conn
	mechanism Mechanism
}

// Accept wraps a socket, whose buffers then count against limits. The caller must call Release.
func Accept(socket net.Conn, limits *BufferLimits) *Accepted {
	c := newConn(socket, limits)
	c.tolerateZeroWindow()
	return &Accepted{Conn: c}
}

// Release closes the connection and frees its buffers. Nobody may read it any more.
func (a *Accepted) Release() {
	a.Close()
	a.in.release()
}

// AwaitInput returns once the peer has sent something that is not consumed yet.
func (a *Accepted) AwaitInput() error {
	_, err := a.peek(1)
	return err
}

// IsTLS waits for the peer's first byte, and reports whether it starts a TLS handshake.
func (a *Accepted) IsTLS() (bool, error) {
	first, err := a.peek(1)
	return err == nil && first[0] == tlsHandshake, err
}

// StartTLS runs the server's TLS handshake, and returns the peer's certificates, which are not verified.
func (a *Accepted) StartTLS(config *tls.Config, throttle Throttle) ([]*x509.Certificate, error) {
	config.DynamicRecordSizingDisabled = true
	cipher := tls.Server(a.newCipherSocket(throttle), config)
	if err := cipher.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	a.useCipher(cipher)
	return cipher.ConnectionState().PeerCertificates, nil
}

// Greet exchanges greetings, and returns the peer's mechanism. Our greeting names the one that is
// offered, so a PLAIN peer in the clear never sends its secret. Only a NULL peer is answered with its
// own mechanism, or it could not read an ERROR. Greet fails for ZMTP 2.0, which has no mechanisms.
func (a *Accepted) Greet(offered Mechanism) (_ Mechanism, err error) {
	if err := a.exchangeVersions(); err != nil {
		return "", err
	}
	if a.version2 {
		return "", Refusal("this cluster is secured, which ZMTP 2.0 cannot be: use libzmq 4 or later")
	}
	a.mechanism, err = a.readMechanism()
	if err != nil {
		return "", err
	}
	ours := greeting(Null)
	if a.mechanism != Null {
		ours = greeting(offered)
		ours[asServerAt] = 1
	}
	return a.mechanism, a.Write(ours[versionAt+1:])
}

// ReadCurveKey runs the CURVE handshake with the server's keys, and returns the public key that the
// peer has proved. MaxFrame bounds the frames that it may then send.
func (a *Accepted) ReadCurveKey(public, secret curve.Key, maxFrame int, throttle Throttle) (curve.Key, error) {
	a.out.writer.Wait() // The greeting must go first.
	cipher, err := curve.Accept(a.newCipherSocket(throttle), public, secret, maxFrame)
	if err != nil {
		return curve.Key{}, fmt.Errorf("CURVE handshake: %w", err)
	}
	a.curve = cipher
	return cipher.ClientKey, nil
}

// ReadPlainLogin reads the HELLO of the PLAIN mechanism (RFC 24). No error names the user, which may
// be a misplaced secret.
func (a *Accepted) ReadPlainLogin() (user, secret string, err error) {
	hello, err := a.readCommand("HELLO")
	if err != nil {
		return "", "", err
	}
	user, rest, hasUser := cutShortString(hello)
	secret, rest, hasSecret := cutShortString(rest)
	if !hasUser || !hasSecret || len(rest) > 0 {
		return "", "", fmt.Errorf("%w: HELLO is not a user and a secret", ErrMalformed)
	}
	return user, secret, nil
}

// ReadMetadata accepts the peer's login, and reads its socket type and other properties.
func (a *Accepted) ReadMetadata() error {
	switch a.mechanism {
	case Curve:
		return a.applyMetadata(a.curve.Metadata)
	case Plain:
		if err := a.Write(appendCommand(nil, "WELCOME", nil)); err != nil {
			return err
		}
		return a.readMetadata("INITIATE")
	}
	return a.readMetadata("READY")
}

// ReadUnsecured runs the handshake of a port without security, until the peer has named its socket type.
func (a *Accepted) ReadUnsecured() error {
	if err := a.exchangeVersions(); err != nil {
		return err
	}
	if a.version2 {
		return a.readVersion2Greeting()
	}
	if err := a.Write(greeting(Null)[versionAt+1:]); err != nil {
		return err
	}
	if err := a.expectMechanism(Null); err != nil {
		return err
	}
	return a.readMetadata("READY")
}

// ClaimsMember reports whether the peer's metadata says that it is a part of the cluster.
func (a *Accepted) ClaimsMember() bool { return a.claimsMember }

// Ready completes the handshake by naming the socket type that suits the peer.
func (a *Accepted) Ready() error {
	ours := counterparts[a.peer]
	metadata := appendProperty(nil, "Socket-Type", string(ours))
	if a.curve != nil {
		err := a.curve.Ready(metadata)
		a.useCipher(a.curve)
		return err
	}
	if !a.version2 {
		return a.Write(appendCommand(nil, "READY", metadata))
	}
	if err := a.Write(framing.AppendFrame([]byte{byte(slices.Index(version2Types, ours))}, nil, false)); err != nil {
		return err
	}
	_, err := a.next(new(Layout), maxMetadata) // This is the peer's identity, which is of no use here.
	return err
}

// Refuse ends the handshake for good: libzmq never reconnects after an ERROR. It returns reason.
func (a *Accepted) Refuse(reason error) error { return a.refuse(reason, reason.Error()) }

// Deny is Refuse for a failed login or a missing right. A CURVE peer is told ZAP's code for that, which
// makes libzmq raise its authentication event: it shows no other reason to its program.
func (a *Accepted) Deny(reason error) error {
	if a.curve != nil {
		return a.refuse(reason, "400")
	}
	return a.Refuse(reason)
}

// exchangeVersions stops after the major version, since a 2.0 peer would misread what follows.
func (a *Accepted) exchangeVersions() error {
	if err := a.Write(greeting(Null)[:versionAt+1]); err != nil {
		return err
	}
	theirs, err := a.peekSignature()
	a.version2 = err == nil && theirs[versionAt] < 3
	return err
}

func (a *Accepted) readVersion2Greeting() error {
	b, err := a.peek(versionAt + 2)
	if err != nil {
		return err
	}
	number := int(b[versionAt+1])
	a.Consume(versionAt + 2)
	a.peer = SocketType(fmt.Sprintf("number %d", number))
	if number < len(version2Types) {
		a.peer = version2Types[number]
	}
	return nil
}
