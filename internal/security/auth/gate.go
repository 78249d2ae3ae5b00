package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync/atomic"
	"time"
)

// Gate authenticates a host's peers. It has the host's bundle, and the users that it knows. A nil Gate
// stands for a host without security, and only the methods that say so may be called on it.
type Gate struct {
	dir    string
	bundle atomic.Pointer[bundle]
	users  userTable
}

// OpenGate reads the bundle in dir. It knows no users until [Gate.SetUsers].
func OpenGate(dir string) (*Gate, error) {
	g := &Gate{dir: dir}
	if err := g.Reload(); err != nil {
		return nil, err
	}
	return g, nil
}

// Reload reads the bundle again, for the connections to come. If that fails, the old one stays.
func (g *Gate) Reload() error {
	b := new(bundle)
	if err := b.read(g.dir); err != nil {
		return fmt.Errorf("the host's bundle in %s: %w", g.dir, err)
	}
	g.bundle.Store(b)
	return nil
}

// Expiry returns when the host's certificate ends.
func (g *Gate) Expiry() time.Time { return g.bundle.Load().certificate.Leaf.NotAfter }

// FirstAdmin returns the user for a cluster that has none.
func (g *Gate) FirstAdmin() User { return g.bundle.Load().cluster.FirstAdmin }

// CurveKeys returns the cluster's key pair.
func (g *Gate) CurveKeys() (public, secret Key) {
	b := g.bundle.Load()
	return b.curvePublic, b.curveSecret
}

// ServerTLS returns the configuration of a port. With forHosts it asks for a certificate, which
// [Gate.ByCertificate] must then verify; a browser would answer that request with a dialogue.
func (g *Gate) ServerTLS(forHosts bool) *tls.Config {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, // A ticket would outlive a reload.
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &g.bundle.Load().certificate, nil },
	}
	if forHosts {
		config.ClientAuth = tls.RequestClientCert
	}
	return config
}

// ByCertificate returns the host that a chain names. The chain is a finished handshake's, and not empty.
func (g *Gate) ByCertificate(chain []*x509.Certificate) (*Caller, error) {
	if err := g.bundle.Load().checkHost(chain, x509.ExtKeyUsageClientAuth); err != nil {
		return nil, Refused("not a certificate of this cluster's hosts: %v", err)
	}
	return &Caller{name: "host " + chain[0].Subject.CommonName, trusted: true, valid: context.Background()}, nil
}

// HostCredentials returns what this host dials others with. A nil Gate has none.
func (g *Gate) HostCredentials() *Credentials {
	if g == nil {
		return nil
	}
	return &Credentials{host: g}
}

// UserCredentials returns what to dial with in the name of a user.
func (g *Gate) UserCredentials(user, secret string) *Credentials {
	b := g.bundle.Load()
	file := b.clusterOnly()
	file.User, file.Secret = user, secret
	return &Credentials{file: file, authorities: b.authorities}
}
