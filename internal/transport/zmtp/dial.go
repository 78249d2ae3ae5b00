package zmtp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/security/auth"
)

// Dialer opens connections to RoQ's own ports.
type Dialer struct {
	// Member says that the caller is a part of the cluster, not a client. A secured server believes
	// that only of a host.
	Member bool
	// Credentials, if set, make the connection a secured one.
	Credentials *auth.Credentials
	// Memory, if set, is the pool that what the connection receives draws on.
	Memory *memory.Pool
	// Socket, if set, opens the byte streams in place of [TCP].
	Socket func(ctx context.Context, addr string) (net.Conn, error)
}

// OpenSocket opens a byte stream, without any handshake.
func (d Dialer) OpenSocket(ctx context.Context, addr string) (net.Conn, error) {
	if d.Socket == nil {
		return TCP{}.Dial(ctx, addr)
	}
	return d.Socket(ctx, addr)
}

// Dial connects to addr and completes the handshake as a socket of the given type. If trying again
// will not help, the error matches bsonproto.ErrRefused.
func (d Dialer) Dial(ctx context.Context, addr string, as SocketType) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	socket, err := d.OpenSocket(ctx, addr)
	if err != nil {
		return nil, err
	}
	c := newConn(socket, nil)
	if err := c.Within(ctx, func() error { return d.introduce(c, as) }); err != nil {
		c.Close()
		return nil, fmt.Errorf("handshake with %s: %w", addr, err)
	}
	if d.Memory != nil {
		d.count(c)
	}
	return c, nil
}

// count has the connection's buffers counted until it is closed. A client counts what it sends itself.
func (d Dialer) count(c *Conn) {
	var out *memory.Pool
	if d.Member {
		out = d.Memory
	}
	c.drawOn(d.Memory, out, nil)
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.member = d.Member
	context.AfterFunc(c.life, c.closeLeases)
}

// introduce runs the dialling side of a handshake. It says all that it has to say at once.
func (d Dialer) introduce(c *Conn, as SocketType) error {
	metadata := appendProperty(nil, "Socket-Type", string(as))
	if d.Member {
		metadata = appendProperty(metadata, memberProperty, "1")
	}
	hello, err := PlainHello(d.Credentials)
	if err != nil {
		return err
	}
	mechanism, opening := mechanismNull, appendCommand(nil, "READY", metadata)
	if hello != nil {
		mechanism, opening = mechanismPlain, appendCommand(appendCommand(nil, "HELLO", hello), "INITIATE", metadata)
	}
	if d.Credentials != nil {
		cipher, err := StartTLS(c.newCarrier(nil), d.Credentials)
		if err != nil {
			return err
		}
		c.encrypt(cipher)
	}
	if err := c.Write(greeting(mechanism), opening); err != nil {
		return err
	}
	if _, err := c.peekSignature(); err != nil {
		return err
	}
	if err := c.expectMechanism(mechanism); err != nil {
		return err
	}
	if hello != nil {
		if _, err := c.readCommand("WELCOME"); err != nil {
			return err
		}
	}
	return c.readMetadata("READY")
}

// ErrUntrusted means that a server did not prove to be of the cluster. Unlike a refusal, it says
// nothing about the caller or the other hosts, and a new certificate may cure it.
var ErrUntrusted = errors.New("the server is not trusted")

// StartTLS runs a client's TLS handshake, and the caller closes socket to end it. A server that is
// not of the credentials' cluster, or has no security, is [ErrUntrusted].
func StartTLS(socket net.Conn, credentials *auth.Credentials) (net.Conn, error) {
	config := credentials.TLS()
	config.DynamicRecordSizingDisabled = true
	if user, _ := credentials.Login(); user == "" {
		config.NextProtos = []string{hostProtocol}
	}
	cipher := tls.Client(socket, config)
	err := cipher.Handshake()
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, fmt.Errorf("%w: bad certificate: it is not of the cluster that the credentials are for, or must be renewed: %w", ErrUntrusted, bad.Err)
	}
	if other, ok := errors.AsType[tls.RecordHeaderError](err); ok && other.RecordHeader[0] == signatureStart {
		return nil, fmt.Errorf("%w: this cluster runs without security: leave the credentials out, or start roqd with --security", ErrUntrusted)
	}
	if err != nil {
		return nil, fmt.Errorf("TLS: %w", err)
	}
	return cipher, nil
}

// PlainHello returns the body of the HELLO command that logs a user in. It is nil for a host, and
// without credentials: both use the NULL mechanism.
func PlainHello(credentials *auth.Credentials) ([]byte, error) {
	if credentials == nil {
		return nil, nil
	}
	user, secret := credentials.Login()
	switch {
	case user == "":
		return nil, nil
	case max(len(user), len(secret)) > math.MaxUint8:
		return nil, auth.Refused("wrong user or secret: neither can be longer than %d bytes", math.MaxUint8)
	}
	return appendShortString(appendShortString(nil, user), secret), nil
}

// Refusal returns the error that the body of an ERROR command stands for.
func Refusal(body []byte) error {
	text, _, _ := cutShortString(body) // without a reason it is still a refusal
	return auth.Refused("the peer refused the connection: %s", printable(text))
}
