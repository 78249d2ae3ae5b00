package zmtp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
)

// Login is how the dialling side secures a connection. The zero value means no security.
type Login struct {
	// TLS, if set, encrypts the connection.
	TLS *tls.Config
	// Hello, if set, is from [PlainHello]. Without it the mechanism is NULL.
	Hello []byte
}

// PlainHello returns the body of the HELLO command that logs a user in. Its error is a [Refusal].
func PlainHello(user, secret string) ([]byte, error) {
	if max(len(user), len(secret)) > math.MaxUint8 {
		return nil, Refusal("wrong user or secret: neither can be longer than 255 bytes")
	}
	return appendShortString(appendShortString(nil, user), secret), nil
}

// Open runs the dialling side's handshake on socket, as a socket of the given type. It closes socket if
// that fails. If trying again will not help, the error is a [Refusal].
func Open(ctx context.Context, socket net.Conn, as SocketType, login Login, profile Profile) (*Conn, error) {
	metadata := appendProperty(nil, "Socket-Type", string(as))
	if profile.IsHost {
		metadata = appendProperty(metadata, memberProperty, "1")
	}
	c := newConn(socket, nil)
	if err := c.RunOrClose(ctx, func() error { return c.dialHandshake(login, metadata) }); err != nil {
		c.Close()
		return nil, err
	}
	c.SetProfile(profile)
	context.AfterFunc(c.life, func() { // The reader of a dialled connection does not say when it has finished.
		c.in.memory.Close()
		if s := c.in.secured; s != nil {
			s.in.memory.Close()
		}
	})
	return c, nil
}

// dialHandshake sends all of its side of the handshake at once, and then reads the server's.
func (c *Conn) dialHandshake(login Login, metadata []byte) error {
	mechanism, opening := Null, appendCommand(nil, "READY", metadata)
	if login.Hello != nil {
		mechanism, opening = Plain, appendCommand(appendCommand(nil, "HELLO", login.Hello), "INITIATE", metadata)
	}
	if login.TLS != nil {
		cipher, err := StartTLS(c.newCipherSocket(unthrottled{}), login.TLS)
		if err != nil {
			return err
		}
		c.useCipher(cipher)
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
	if mechanism == Plain {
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
// not the one that config expects, or has no security, is [ErrUntrusted].
func StartTLS(socket net.Conn, config *tls.Config) (net.Conn, error) {
	config.DynamicRecordSizingDisabled = true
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
