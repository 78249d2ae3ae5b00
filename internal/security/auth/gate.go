package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
)

// Gate authenticates a host's peers. It has the host's bundle, and the users that it knows. A nil Gate
// stands for a host without security, and only the methods that say so may be called on it.
type Gate struct {
	dir    string
	bundle atomic.Pointer[bundle]
	clock  clock.Wall

	mu       sync.RWMutex // guards the users, which are those of the newest cluster state that the host has seen
	revision int64
	logins   map[credential]*login
	// sources says of each way in which users arrive whether it is up to date.
	sources map[string]bool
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

// UseClock sets the wall clock by which graces end. It must come before [Gate.SetUsers]. A nil Gate ignores it.
func (g *Gate) UseClock(wall clock.Wall) {
	if g != nil {
		g.clock = wall
	}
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

// SetCurrent says whether a source of users learns of changes as they are made. While none does, an
// unknown peer may be a new user, so it is told to ask again and is not refused. A nil Gate ignores it.
func (g *Gate) SetCurrent(source string, current bool) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.sources == nil {
		g.sources = map[string]bool{}
	}
	g.sources[source] = current
}

// Revision returns the revision of the users in force. It is 0 before the first, and for a nil Gate.
func (g *Gate) Revision() int64 {
	if g == nil {
		return 0
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.revision
}

// AwaitsUsers reports whether no user can be let in yet. A nil Gate awaits none.
func (g *Gate) AwaitsUsers() bool {
	if g == nil {
		return false
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	return len(g.logins) == 0
}

// BySecret returns the user with this name and secret. Its error is a [*bsonproto.Failure]: a
// refusal, or [bsonproto.ReasonUnavailable] while the users are not known or may be out of date.
func (g *Gate) BySecret(name, secret string) (*Caller, error) {
	// The time that a look-up takes could tell something of the stored hash, but nothing of the secret behind it.
	return g.logIn(secretOf(name, HashSecret(secret)), "wrong user or secret")
}

// ByKey returns the user with this CURVE public key, and fails like [Gate.BySecret].
func (g *Gate) ByKey(key Key) (*Caller, error) {
	return g.logIn(credential{curveKey: key.Z85()}, "no user has this CURVE key")
}

func (g *Gate) logIn(shown credential, ifUnknown string) (*Caller, error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	l := g.logins[shown]
	if l == nil {
		return nil, g.unknown(ifUnknown)
	}
	if err := context.Cause(l.caller.valid); err != nil {
		return nil, err
	}
	return l.caller, nil
}

// unknown returns the error for a login that matches no user.
func (g *Gate) unknown(why string) error {
	if len(g.logins) == 0 { // A secured cluster always has an admin.
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "this host has not heard of the cluster's users yet")
	}
	if len(g.sources) > 0 && !slices.Contains(slices.Collect(maps.Values(g.sources)), true) {
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "%s, as far as this host knows: it is out of touch with the GCMs", why)
	}
	return Refused("%s", why)
}
