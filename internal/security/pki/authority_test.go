package pki_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
)

// ownCA is an operator's CA.
type ownCA struct {
	certificate *x509.Certificate
	key         crypto.Signer
	cert, keyed *pem.Block
}

// newCA makes a root with an RSA key, or below a parent an intermediate with an ECDSA key. Each key is
// in its older format.
func newCA(t *testing.T, parent *ownCA, change func(*x509.Certificate)) *ownCA {
	t.Helper()
	ca := &ownCA{certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	if change != nil {
		change(ca.certificate)
	}
	if parent == nil {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		must(t, err)
		parent, ca.key, ca.keyed = ca, key, &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}
	} else {
		key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
		must(t, err)
		der, err := x509.MarshalECPrivateKey(key)
		must(t, err)
		ca.key, ca.keyed = key, &pem.Block{Type: "EC PRIVATE KEY", Bytes: der}
	}
	der, err := x509.CreateCertificate(rand.Reader, ca.certificate, parent.certificate, ca.key.Public(), parent.key)
	must(t, err)
	ca.cert = &pem.Block{Type: "CERTIFICATE", Bytes: der}
	ca.certificate, err = x509.ParseCertificate(der)
	must(t, err)
	return ca
}

func pemFile(t *testing.T, blocks ...*pem.Block) string {
	t.Helper()
	var text []byte
	for _, block := range blocks {
		text = append(text, pem.EncodeToMemory(block)...)
	}
	path := filepath.Join(t.TempDir(), "own.pem")
	must(t, os.WriteFile(path, text, 0o600))
	return path
}

func TestAnOperatorsCASigns(t *testing.T) {
	t.Parallel()
	root := newCA(t, nil, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(time.Hour) })
	middle := newCA(t, root, nil)
	for signer, file := range map[*ownCA]string{
		root:   pemFile(t, root.keyed, root.cert),
		middle: pemFile(t, root.cert, middle.cert, middle.keyed),
	} {
		dir, d := initDir(t, pki.Options{Hosts: []string{"a"}, CACert: file, CAKey: file})
		must(t, d.Add("b"))
		for name, text := range contents(t, dir) {
			if strings.Contains(text, signer.keyed.Type) {
				t.Errorf("%s holds the CA's key", name)
			}
		}
		for _, host := range []string{"a", "b"} {
			// The certificate's own file must lead to the root.
			must(t, os.Rename(pemFile(t, root.cert), filepath.Join(dir, host, auth.CAFile)))
			certificate := opened(t, dir, host)
			must(t, certificate.CheckSignatureFrom(signer.certificate))
			if !certificate.NotAfter.Equal(root.certificate.NotAfter) {
				t.Errorf("the certificate ends at %v, and its root at %v", certificate.NotAfter, root.certificate.NotAfter)
			}
		}
	}
}

func TestAnUnfitCAIsRefused(t *testing.T) {
	t.Parallel()
	root := newCA(t, nil, nil)
	initWith := func(cert, key *pem.Block) error {
		return pki.Init(t.TempDir(), pki.Options{Hosts: []string{"a.example.com"}, CACert: pemFile(t, cert), CAKey: pemFile(t, key)})
	}
	for part, change := range map[string]func(*x509.Certificate){
		"is no CA":   func(c *x509.Certificate) { c.IsCA = false },
		"expired on": func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) },
		"--name":     func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"example.com"} },
		"TLS client": func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} },
	} {
		ca := newCA(t, root, change)
		wantError(t, initWith(ca.cert, ca.keyed), part)
	}
	wantError(t, initWith(root.cert, newCA(t, root, nil).keyed), "not the CA's key")
	wantError(t, initWith(root.keyed, root.keyed), "no CERTIFICATE")
	wantError(t, initWith(root.cert, &pem.Block{Type: "ENCRYPTED PRIVATE KEY"}), "encrypted")
}

func TestASignedRequestCompletesABundle(t *testing.T) {
	t.Parallel()
	ca := newCA(t, nil, nil)
	dir, d := initDir(t, pki.Options{Hosts: []string{"10.0.0.1"}, CACert: pemFile(t, ca.cert)})
	bundles, err := d.Bundles("10.0.0.1")
	must(t, err)
	request, err := x509.ParseCertificateRequest(firstBlock(t, bundles[0].Request))
	must(t, err)
	must(t, request.CheckSignature())
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: request.Subject, NotAfter: ca.certificate.NotAfter, ExtraExtensions: request.Extensions,
	}, ca.certificate, request.PublicKey, ca.key)
	must(t, err)
	must(t, os.Rename(pemFile(t, &pem.Block{Type: "CERTIFICATE", Bytes: der}), filepath.Join(bundles[0].Dir, auth.CertFile)))

	must(t, d.Renew("10.0.0.1")) // which must leave the certificate in use alone
	c := opened(t, dir, "10.0.0.1")
	if got := fmt.Sprint(c.DNSNames, c.IPAddresses, len(c.ExtKeyUsage)); got != "[roq.example.com] [10.0.0.1] 2" {
		t.Errorf("got the names and usages %s", got)
	}
}
