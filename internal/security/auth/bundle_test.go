package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

const clusterName = "one.roq.internal"

// sign makes a certificate that is good for an hour, and signs itself if ca is nil.
func sign(t *testing.T, template *x509.Certificate, ca *tls.Certificate, change func(*x509.Certificate)) *tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	change(template)
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, public, ca.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return &tls.Certificate{Leaf: leaf, PrivateKey: private}
}

func asItIs(*x509.Certificate) {}

func newCA(t *testing.T) *tls.Certificate {
	return sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: "CA"}, IsCA: true, BasicConstraintsValid: true}, nil, asItIs)
}

func newHost(t *testing.T, ca *tls.Certificate, change func(*x509.Certificate)) *tls.Certificate {
	return sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "a"}, DNSNames: []string{clusterName},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, ca, change)
}

func writeBundle(t *testing.T, dir string, ca, host *tls.Certificate) string {
	key, err := x509.MarshalPKCS8PrivateKey(host.PrivateKey)
	must(t, err)
	cluster, err := json.Marshal(Cluster{Name: clusterName, CurveSecretKey: Key{1}.Z85(), FirstAdmin: newUser("admin", 0)})
	must(t, err)
	for name, data := range map[string][]byte{
		CAFile:      pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Leaf.Raw}),
		CertFile:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: host.Leaf.Raw}),
		KeyFile:     pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		ClusterFile: cluster,
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func TestOnlyTheClustersCertificatesMakeAHost(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	gate, err := OpenGate(writeBundle(t, t.TempDir(), ca, newHost(t, ca, asItIs)))
	must(t, err)
	peer, err := gate.ByCertificate([]*x509.Certificate{newHost(t, ca, asItIs).Leaf})
	must(t, err)
	must(t, peer.Check(Host, WholeCluster))

	for name, c := range map[string]struct {
		host *tls.Certificate
		want string
	}{
		"another CA":   {newHost(t, newCA(t), asItIs), "unknown authority"},
		"another name": {newHost(t, ca, func(c *x509.Certificate) { c.DNSNames[0] = "two.roq.internal" }), "lacks the DNS name"},
		"wildcard":     {newHost(t, ca, func(c *x509.Certificate) { c.DNSNames[0] = "*.roq.internal" }), "lacks the DNS name"},
		"server only":  {newHost(t, ca, func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[:1] }), "key usage"},
		"expired":      {newHost(t, ca, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }), "expired"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := OpenGate(writeBundle(t, t.TempDir(), ca, c.host))
			wantError(t, err, c.want)
			_, err = gate.ByCertificate([]*x509.Certificate{c.host.Leaf})
			wantError(t, err, c.want)
			if !errors.Is(err, bsonproto.ErrRefused) {
				t.Errorf("%v is no refusal", err)
			}
		})
	}

	wildcard := newHost(t, ca, func(c *x509.Certificate) { c.DNSNames[0] = "*.roq.internal" })
	dialling := gate.UserCredentials("ann", "secret").TLS()
	wantError(t, dialling.VerifyConnection(tls.ConnectionState{PeerCertificates: []*x509.Certificate{wildcard.Leaf}}), "lacks the DNS name")
}

func TestReloadTakesOnlyAWholeBundle(t *testing.T) {
	t.Parallel()
	ca, dir := newCA(t), t.TempDir()
	gate, err := OpenGate(writeBundle(t, dir, ca, newHost(t, ca, asItIs)))
	must(t, err)
	serving, dialling := gate.ServerTLS(true), gate.HostCredentials()
	renewed := newHost(t, ca, asItIs)
	showsRenewed := func() {
		t.Helper()
		served, err := serving.GetCertificate(nil)
		must(t, err)
		if !served.Leaf.Equal(renewed.Leaf) || !dialling.TLS().Certificates[0].Leaf.Equal(renewed.Leaf) {
			t.Error("the gate shows another certificate than the renewed one")
		}
	}
	for _, file := range []string{CAFile, CertFile, KeyFile, ClusterFile} {
		writeBundle(t, dir, ca, renewed)
		must(t, gate.Reload())
		showsRenewed()
		must(t, os.WriteFile(filepath.Join(dir, file), []byte("top secret"), 0o600))
		err := gate.Reload()
		wantError(t, err, file)
		if err != nil && strings.Contains(err.Error(), "top secret") {
			t.Errorf("the error quotes the file: %v", err)
		}
		showsRenewed()
	}
}
