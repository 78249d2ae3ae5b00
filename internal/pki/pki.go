// Package pki writes what a secured cluster needs: a CA, a bundle for each host, and the first
// admin's credentials. Package auth reads them.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/auth"
)

// The files beside the bundles.
const (
	AdminFile = "admin.creds"
	caKeyFile = "ca.key"
)

const (
	caLifetime   = 10 * 365 * 24 * time.Hour
	hostLifetime = 2 * 365 * 24 * time.Hour
	// clockSkew backdates certificates, for hosts whose clock is behind.
	clockSkew = time.Hour
)

// Options describe a new cluster.
type Options struct {
	// Hosts each get a bundle, in a directory of their name.
	Hosts []string
}

// Init fills dir.
func Init(dir string, o Options) error {
	secret, adminKey, serverKey := auth.NewSecret(), auth.NewSecretKey(), auth.NewSecretKey()
	cluster := auth.Cluster{
		Name: strings.ToLower(rand.Text()[:12]) + ".roq.internal", CurveSecretKey: serverKey.Z85(),
		FirstAdmin: auth.User{
			Name: "admin", Rights: bsonproto.Rights{Admin: []string{auth.WholeCluster}},
			SecretHash: auth.HashSecret(secret), CurveKey: adminKey.Public().Z85(),
		},
	}
	caPEM, caKey, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "CA of " + cluster.Name}, NotAfter: time.Now().Add(caLifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return err
	}
	admin := auth.CredentialsFile{
		User: "admin", Secret: secret, CurvePublicKey: adminKey.Public().Z85(), CurveSecretKey: adminKey.Z85(),
		CurveServerKey: serverKey.Public().Z85(), Cluster: cluster.Name, CA: string(caPEM),
	}
	err = writeAll(dir, map[string][]byte{auth.CAFile: caPEM, caKeyFile: caKey, auth.ClusterFile: asJSON(cluster), AdminFile: asJSON(admin)})
	for _, host := range o.Hosts {
		if err == nil {
			err = AddHost(dir, host)
		}
	}
	return err
}

// AddHost writes a bundle for one more host into a directory that [Init] filled.
func AddHost(dir, host string) error {
	var cluster auth.Cluster
	if err := auth.ReadJSON(filepath.Join(dir, auth.ClusterFile), &cluster); err != nil {
		return err
	}
	caPEM, err := os.ReadFile(filepath.Join(dir, auth.CAFile))
	if err != nil {
		return err
	}
	ca, err := tls.LoadX509KeyPair(filepath.Join(dir, auth.CAFile), filepath.Join(dir, caKeyFile))
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, NotAfter: time.Now().Add(hostLifetime), DNSNames: []string{cluster.Name},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = append(template.DNSNames, host)
	}
	cert, key, err := issue(template, &ca)
	if err != nil {
		return err
	}
	return writeAll(filepath.Join(dir, host), map[string][]byte{
		auth.CAFile: caPEM, auth.CertFile: cert, auth.KeyFile: key, auth.ClusterFile: asJSON(cluster),
	})
}

// issue makes a key and its certificate, which signs itself if ca is nil.
func issue(template *x509.Certificate, ca *tls.Certificate) (certPEM, keyPEM []byte, _ error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if template.NotBefore = time.Now().Add(-clockSkew); ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	der, keyErr := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), errors.Join(certErr, keyErr)
}

func asJSON(v any) []byte {
	data, _ := json.MarshalIndent(v, "", "  ") // these types hold only strings
	return append(data, '\n')
}

func writeAll(dir string, files map[string][]byte) error {
	errs := []error{os.MkdirAll(dir, 0o700)}
	for name, data := range files {
		errs = append(errs, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return errors.Join(errs...)
}
