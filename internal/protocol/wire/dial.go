package wire

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// HostALPN is offered in a host's TLS handshake, so that it does not queue behind those of clients. It
// proves nothing, and grants nothing else.
const HostALPN = "roq-host"

// Dialer opens connections to RoQ's own ports.
type Dialer struct {
	// Member says that the caller is a part of the cluster, not a client. A secured server believes
	// that only of a host.
	Member bool
	// Credentials, if set, make the connection a secured one.
	Credentials *auth.Credentials
	// Memory, if set, is the pool that counts what the connection receives.
	Memory *memory.Pool
	// Socket, if set, opens the byte streams in place of [zmtp.TCP].
	Socket func(ctx context.Context, addr string) (net.Conn, error)
}

// Dial connects to addr and completes the handshake as a socket of the given type. If trying again
// will not help, the error matches bsonproto.ErrRefused.
func (d Dialer) Dial(ctx context.Context, addr string, as zmtp.SocketType) (*zmtp.Conn, error) {
	login, err := d.Login()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, zmtp.HandshakeTimeout)
	defer cancel()
	socket, err := d.OpenSocket(ctx, addr)
	if err != nil {
		return nil, err
	}
	profile := zmtp.Profile{In: d.Memory, IsHost: d.Member}
	if d.Member { // A client counts what it sends by itself.
		profile.Out = d.Memory
	}
	c, err := zmtp.Open(ctx, socket, as, login, profile)
	if err != nil {
		return nil, HandshakeError(addr, err)
	}
	return c, nil
}

// OpenSocket opens a byte stream, without any handshake.
func (d Dialer) OpenSocket(ctx context.Context, addr string) (net.Conn, error) {
	if d.Socket == nil {
		return zmtp.TCP{}.Dial(ctx, addr)
	}
	return d.Socket(ctx, addr)
}

// Login returns the credentials in the form that one handshake needs.
func (d Dialer) Login() (login zmtp.Login, err error) {
	if d.Credentials == nil {
		return login, nil
	}
	login.TLS = d.Credentials.TLS()
	if user, secret := d.Credentials.Login(); user != "" {
		login.Hello, err = zmtp.PlainHello(user, secret)
	} else {
		login.TLS.NextProtos = []string{HostALPN}
	}
	return login, withCode(err)
}

// HandshakeError describes a failed handshake with addr. After a refusal it matches bsonproto.ErrRefused.
func HandshakeError(addr string, err error) error {
	return fmt.Errorf("handshake with %s: %w", addr, withCode(err))
}

// withCode turns the transport's refusal into the protocol's, and leaves other errors alone.
func withCode(err error) error {
	if refusal, ok := errors.AsType[zmtp.Refusal](err); ok {
		return auth.Refused("%s", refusal)
	}
	return err
}
