package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/roq-go/roq/internal/security/auth"
)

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
