package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/security/auth"
)

const (
	caLifetime   = 10 * 365 * 24 * time.Hour
	hostLifetime = 2 * 365 * 24 * time.Hour
	// clockSkew backdates certificates, for hosts whose clock is behind.
	clockSkew = time.Hour
)

// The types of PEM blocks.
const (
	certificateBlock = "CERTIFICATE"
	requestBlock     = "CERTIFICATE REQUEST"
	keyBlock         = "PRIVATE KEY"
)

// authority is the certificates that a cluster trusts, and the key of one of them if that was given.
type authority struct {
	trusted []*x509.Certificate
	key     crypto.PrivateKey
	// chain begins with the key's certificate, and goes up as far as the trusted ones do.
	chain []*x509.Certificate
}

func newAuthority(cluster string) (_ *authority, keyPEM []byte, _ error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return nil, nil, err
	}
	now, name := time.Now(), "CA of "+cluster
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name[:min(len(name), maxCommonName)]},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(caLifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	chain, err := x509.ParseCertificates(der)
	return &authority{trusted: chain, chain: chain, key: key}, keyPEM, err
}

// readAuthority takes the certificates in any order. Without a keyPath, the authority cannot sign.
func readAuthority(certPath, keyPath string) (*authority, error) {
	trusted, err := readCertificates(certPath)
	if err != nil {
		return nil, err
	}
	for _, certificate := range trusted {
		if !certificate.IsCA {
			return nil, fmt.Errorf("%s holds %q, which is no CA: give only the CA's certificate and its chain", certPath, certificate.Subject)
		}
	}
	if !slices.ContainsFunc(trusted, func(c *x509.Certificate) bool { return time.Now().Before(c.NotAfter) }) {
		return nil, fmt.Errorf("the CA in %s expired on %s: get a new one", certPath, trusted[0].NotAfter.Format(time.DateOnly))
	}
	a := &authority{trusted: trusted}
	if keyPath == "" {
		return a, nil
	}
	return a, a.readKey(keyPath)
}

func (a *authority) readKey(path string) error {
	keyPEM, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if bytes.Contains(keyPEM, []byte("ENCRYPTED")) {
		return fmt.Errorf("the key in %s is encrypted: decrypt it with 'openssl pkey', or leave it out to get signing requests", path)
	}
	for _, certificate := range a.trusted {
		var pair tls.Certificate
		pair, err = tls.X509KeyPair(encodeCertificates(certificate), keyPEM)
		if err == nil {
			a.key, a.chain = pair.PrivateKey, chainOf(certificate, a.trusted)
			return nil
		}
	}
	return fmt.Errorf("%s is not the CA's key: %w", path, err)
}

func chainOf(certificate *x509.Certificate, issuers []*x509.Certificate) []*x509.Certificate {
	for chain := []*x509.Certificate{certificate}; ; {
		i := slices.IndexFunc(issuers, func(issuer *x509.Certificate) bool {
			return !slices.ContainsFunc(chain, issuer.Equal) && chain[len(chain)-1].CheckSignatureFrom(issuer) == nil
		})
		if i < 0 {
			return chain
		}
		chain = append(chain, issuers[i])
	}
}

// sign returns a host's certificate and its intermediates. It ends no later than any above it.
func (a *authority) sign(request *x509.CertificateRequest, key crypto.PublicKey) ([]byte, error) {
	now := time.Now()
	template := &x509.Certificate{
		Subject: request.Subject, DNSNames: request.DNSNames, IPAddresses: request.IPAddresses,
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(hostLifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, ca := range a.chain {
		if ca.NotAfter.Before(template.NotAfter) {
			template.NotAfter = ca.NotAfter
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.chain[0], key, a.key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	top := len(a.chain) - 1
	chain := append([]*x509.Certificate{leaf}, a.chain[:top]...)
	return encodeCertificates(chain...), verify(chain, a.chain[top])
}

// verify finds now what a CA's limits would make peers find later.
func verify(chain []*x509.Certificate, root *x509.Certificate) error {
	roots := x509.NewCertPool()
	roots.AddCert(root)
	err := auth.VerifyChain(chain, roots, chain[0].ExtKeyUsage...)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.CANotAuthorizedForThisName {
		return fmt.Errorf("%w: the cluster's --name and the hosts must be names that the CA may sign", err)
	}
	if err != nil {
		return fmt.Errorf("the CA cannot sign for a host, which is a TLS server and a TLS client: %w", err)
	}
	return nil
}

func newKey() (_ crypto.Signer, keyPEM []byte, _ error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: keyBlock, Bytes: der}), err
}

func readHostKey(path string) (crypto.Signer, error) {
	blocks, err := readBlocks(path, keyBlock)
	if err != nil {
		return nil, err
	}
	key, err := x509.ParsePKCS8PrivateKey(blocks[0])
	signer, ok := key.(crypto.Signer)
	if err != nil || !ok {
		return nil, fmt.Errorf("%s is not the key that roqctl wrote", path)
	}
	return signer, nil
}

func readCertificates(path string) ([]*x509.Certificate, error) {
	blocks, err := readBlocks(path, certificateBlock)
	if err != nil {
		return nil, err
	}
	certificates, err := x509.ParseCertificates(slices.Concat(blocks...))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return certificates, nil
}

// readBlocks returns the PEM blocks of one type. It skips the others, so that a key which shares a file
// with its certificate is never passed on.
func readBlocks(path, blockType string) (blocks [][]byte, _ error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == blockType && len(block.Bytes) > 0 {
			blocks = append(blocks, block.Bytes)
		}
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("%s holds no %s in PEM", path, blockType)
	}
	return blocks, nil
}

func encodeCertificates(certificates ...*x509.Certificate) (text []byte) {
	for _, certificate := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: certificate.Raw})...)
	}
	return text
}

// serverAndClient is the extended key usage that a request asks for (RFC 5280, 4.2.1.12).
func serverAndClient() []pkix.Extension {
	usages, _ := asn1.Marshal([]asn1.ObjectIdentifier{{1, 3, 6, 1, 5, 5, 7, 3, 1}, {1, 3, 6, 1, 5, 5, 7, 3, 2}}) // These are valid.
	return []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 37}, Value: usages}}
}
