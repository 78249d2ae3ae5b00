// Package pki writes what a secured cluster needs: a CA, a bundle for each host, and the first
// admin's credentials. Package auth reads them.
package pki

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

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
