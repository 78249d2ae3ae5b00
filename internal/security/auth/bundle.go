package auth

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// The files of a host's bundle.
const (
	CAFile      = "ca.pem"
	CertFile    = "host.pem"
	KeyFile     = "host.key"
	ClusterFile = "cluster.json"
)

// Cluster is what all bundles of a cluster share, in their [ClusterFile].
type Cluster struct {
	// Name is a DNS name that only the certificates of this cluster's hosts carry. It is what peers
	// verify, so hosts may change address, and the CA may sign for others too.
	Name string `json:"name"`
	// CurveSecretKey is the same on all hosts, since stock sockets pin one key while Exchanges move.
	CurveSecretKey string `json:"curve_secret_key"`
	// FirstAdmin is added to a cluster that has no users.
	FirstAdmin User `json:"first_admin"`
}

// bundle is a host's directory, read and checked.
type bundle struct {
	cluster                  Cluster
	curveSecret, curvePublic Key
	caPEM                    []byte
	authorities              *x509.CertPool
	certificate              tls.Certificate
}

func (b *bundle) read(dir string) (err error) {
	if err := ReadJSON(filepath.Join(dir, ClusterFile), &b.cluster); err != nil {
		return err
	}
	b.curveSecret, err = ParseKey(b.cluster.CurveSecretKey)
	if err != nil {
		return fmt.Errorf("%s: %w", ClusterFile, err)
	}
	b.curvePublic = b.curveSecret.Public()
	if err := b.cluster.FirstAdmin.Check(); err != nil {
		return fmt.Errorf("%s: first_admin: %w", ClusterFile, err)
	}
	b.caPEM, err = os.ReadFile(filepath.Join(dir, CAFile))
	if err != nil {
		return err
	}
	b.authorities, err = parseAuthorities(b.caPEM)
	if err != nil {
		return fmt.Errorf("%s: %w", CAFile, err)
	}
	b.certificate, err = tls.LoadX509KeyPair(filepath.Join(dir, CertFile), filepath.Join(dir, KeyFile))
	if err != nil {
		return fmt.Errorf("%s and %s: %w", CertFile, KeyFile, err)
	}
	chain, err := x509.ParseCertificates(slices.Concat(b.certificate.Certificate...))
	if err == nil {
		err = b.checkHost(chain, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", CertFile, err)
	}
	return nil
}

// checkHost says why a chain is not that of one of the cluster's hosts.
func (b *bundle) checkHost(chain []*x509.Certificate, usages ...x509.ExtKeyUsage) error {
	return cmp.Or(VerifyChain(chain, b.authorities, usages...), checkName(chain[0], b.cluster.Name))
}

// VerifyChain checks that a certificate, followed by its intermediates, is good for each of the usages.
func VerifyChain(chain []*x509.Certificate, roots *x509.CertPool, usages ...x509.ExtKeyUsage) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	for _, usage := range usages {
		options.KeyUsages = []x509.ExtKeyUsage{usage}
		if _, err := chain[0].Verify(options); err != nil {
			return err
		}
	}
	return nil
}

// checkName looks for the cluster's exact name. It allows no wildcard, which the CA may have given to anyone.
func checkName(certificate *x509.Certificate, cluster string) error {
	if !slices.Contains(certificate.DNSNames, cluster) {
		return fmt.Errorf("the certificate lacks the DNS name %q, which marks the cluster's hosts", cluster)
	}
	return nil
}

func parseAuthorities(text []byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(bytes.TrimPrefix(text, []byte(byteOrderMark))) {
		return nil, errors.New("it holds no certificate in PEM")
	}
	return pool, nil
}

const byteOrderMark = "\uFEFF"

// ReadJSON reads a file that holds secrets, so its errors quote nothing of it.
func ReadJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if json.Unmarshal(bytes.TrimPrefix(data, []byte(byteOrderMark)), into) != nil {
		return fmt.Errorf("%s is not the JSON that roqctl wrote", path)
	}
	return nil
}
