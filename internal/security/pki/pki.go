// Package pki writes what a secured cluster needs: a CA, a bundle for each host, and the first
// admin's credentials. Package auth reads them.
package pki

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
)

// The files beside the bundles.
const (
	AdminFile = "admin.creds"
	caKeyFile = "ca.key"
)

const firstAdmin = "admin"

// Options describe a new cluster.
type Options struct {
	// Hosts are each HOST or HOST:PORT, and each get a bundle in a directory of that name.
	Hosts []string
	// Name is the DNS name that marks the cluster's hosts. The default is a random one.
	Name string
	// CACert is the PEM file of a CA to use in place of a new one, with its chain. CAKey is that of its
	// key, which is not copied. Without the key, each bundle gets a request for the CA to sign.
	CACert, CAKey string
}

// Check finds what is wrong with o without reading a file.
func (o Options) Check() error {
	if name := strings.ToLower(o.Name); name != "" && (name == localhost || !isDNSName(name)) {
		return fmt.Errorf("invalid cluster name %.80q: use a DNS name that nothing else has, such as roq.example.com", o.Name)
	}
	if o.CAKey != "" && o.CACert == "" {
		return errors.New("a CA's key needs its certificate: add --ca-cert")
	}
	_, err := parseHosts(o.Hosts)
	return err
}

// Init fills dir, which it makes if need be. If it fails, it leaves dir as it was.
func Init(dir string, o Options) error {
	if err := o.Check(); err != nil {
		return err
	}
	content, err := newCluster(o)
	if err != nil {
		return err
	}
	if path := filepath.Join(dir, caKeyFile); o.CACert != "" && exists(path) {
		return existsError(path) // Open would take it for this CA's key.
	}
	existed := exists(dir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	err = content.create(dir)
	if err != nil && !existed {
		_ = os.Remove(dir) // It stays only if another run is filling it.
	}
	return err
}

func newCluster(o Options) (_ files, err error) {
	secret, adminKey, serverKey := auth.NewSecret(), auth.NewSecretKey(), auth.NewSecretKey()
	d := &Directory{cluster: auth.Cluster{
		Name: strings.ToLower(cmp.Or(o.Name, rand.Text()[:12]+".roq.internal")), CurveSecretKey: serverKey.Z85(),
		FirstAdmin: auth.User{
			Name: firstAdmin, Rights: bsonproto.Rights{Admin: []string{auth.WholeCluster}},
			SecretHash: auth.HashSecret(secret), CurveKey: adminKey.Public().Z85(),
		},
	}}
	content := files{auth.ClusterFile: asJSON(d.cluster)}
	if o.CACert == "" {
		d.ca, content[caKeyFile], err = newAuthority(d.cluster.Name)
	} else {
		d.ca, err = readAuthority(o.CACert, o.CAKey)
	}
	if err != nil {
		return nil, err
	}
	content[auth.CAFile] = encodeCertificates(d.ca.trusted...)
	content[AdminFile] = asJSON(auth.CredentialsFile{
		User: firstAdmin, Secret: secret, CurvePublicKey: adminKey.Public().Z85(), CurveSecretKey: adminKey.Z85(),
		CurveServerKey: serverKey.Public().Z85(), Cluster: d.cluster.Name, CA: string(content[auth.CAFile]),
	})
	return content, d.addBundles(content, o.Hosts)
}

// requestFile is in a bundle whose certificate must come from a CA elsewhere.
const requestFile = "host.csr"

// Directory is one that [Init] filled.
type Directory struct {
	path    string
	cluster auth.Cluster
	ca      *authority
}

// Bundle describes a host's bundle.
type Bundle struct {
	Host string `json:"host"`
	Dir  string `json:"dir"`
	// Expires is zero if the bundle has a Request, whose answer belongs in its [auth.CertFile].
	Expires time.Time `json:"expires,omitzero"`
	Request string    `json:"request,omitempty"`
}

// Open reads dir. It signs with the key in the file caKey, or else with its own if it has one.
func Open(dir, caKey string) (_ *Directory, err error) {
	d := &Directory{path: dir}
	if err := auth.ReadJSON(filepath.Join(dir, auth.ClusterFile), &d.cluster); err != nil {
		return nil, fmt.Errorf("%w: give the directory that 'roqctl security init' filled", err)
	}
	if info, err := os.Stat(filepath.Join(dir, auth.KeyFile)); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is a host's bundle: give the directory that 'roqctl security init' filled", dir)
	}
	if own := filepath.Join(dir, caKeyFile); caKey == "" && exists(own) {
		caKey = own
	}
	d.ca, err = readAuthority(filepath.Join(dir, auth.CAFile), caKey)
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Cluster returns the DNS name that marks the cluster's hosts.
func (d *Directory) Cluster() string { return d.cluster.Name }

// Add writes a bundle for all of the hosts or for none. It fails with [fs.ErrExist] if one has a bundle.
func (d *Directory) Add(hosts ...string) error {
	content := files{}
	if err := d.addBundles(content, hosts); err != nil {
		return err
	}
	return content.create(d.path)
}

func (d *Directory) addBundles(content files, names []string) error {
	hosts, err := parseHosts(names)
	if err != nil {
		return err
	}
	for _, h := range hosts {
		key, keyPEM, err := newKey()
		if err != nil {
			return err
		}
		content[filepath.Join(h.name, auth.KeyFile)] = keyPEM
		content[filepath.Join(h.name, auth.ClusterFile)] = asJSON(d.cluster)
		if err := d.certify(content, h, key); err != nil {
			return err
		}
	}
	return nil
}

// Renew gives bundles a new certificate, or a new request, and the directory's [auth.CAFile]. Each
// keeps its key, so a host that reloads at any moment finds a pair that matches.
func (d *Directory) Renew(names ...string) error {
	hosts, err := parseHosts(names)
	if err != nil {
		return err
	}
	content := files{}
	for _, h := range hosts {
		key, err := readHostKey(filepath.Join(d.path, h.name, auth.KeyFile))
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s has no bundle for %s: add it without --renew", d.path, h.name)
		} else if err != nil {
			return err
		}
		if err := d.certify(content, h, key); err != nil {
			return err
		}
	}
	if err := content.replace(d.path); err != nil || d.ca.key == nil {
		return err
	}
	for _, h := range hosts { // An earlier request is not needed any more.
		err = errors.Join(err, os.RemoveAll(filepath.Join(d.path, h.name, requestFile)))
	}
	return err
}

// certify adds the CA's certificates and the host's own, or else the request for that.
func (d *Directory) certify(content files, h host, key crypto.Signer) (err error) {
	content[filepath.Join(h.name, auth.CAFile)] = encodeCertificates(d.ca.trusted...)
	request := h.request(d.cluster.Name)
	if d.ca.key != nil {
		content[filepath.Join(h.name, auth.CertFile)], err = d.ca.sign(request, key.Public())
		return err
	}
	request.ExtraExtensions = serverAndClient()
	der, err := x509.CreateCertificateRequest(rand.Reader, request, key)
	content[filepath.Join(h.name, requestFile)] = pem.EncodeToMemory(&pem.Block{Type: requestBlock, Bytes: der})
	return err
}

// Bundles describes the bundles of these hosts.
func (d *Directory) Bundles(names ...string) ([]Bundle, error) {
	hosts, err := parseHosts(names)
	if err != nil {
		return nil, err
	}
	bundles := make([]Bundle, len(hosts))
	for i, h := range hosts {
		dir := filepath.Join(d.path, h.name)
		bundles[i] = Bundle{Host: h.name, Dir: dir}
		if request := filepath.Join(dir, requestFile); exists(request) {
			bundles[i].Request = request
			continue
		}
		chain, err := readCertificates(filepath.Join(dir, auth.CertFile))
		if err != nil {
			return nil, err
		}
		bundles[i].Expires = chain[0].NotAfter
	}
	return bundles, nil
}
