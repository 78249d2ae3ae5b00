package auth

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// CredentialsFile is the JSON that a user holds. Stock sockets need only its CURVE keys.
type CredentialsFile struct {
	User           string `json:"user"`
	Secret         string `json:"secret,omitempty"`
	CurvePublicKey string `json:"curve_public_key,omitempty"`
	CurveSecretKey string `json:"curve_secret_key,omitempty"`
	CurveServerKey string `json:"curve_server_key"`
	// Cluster is [Cluster.Name], and CA the authorities in PEM.
	Cluster string `json:"cluster"`
	CA      string `json:"ca"`
}

// Credentials prove to a cluster who dials it, and to the dialler that it is that cluster.
type Credentials struct {
	file        CredentialsFile
	authorities *x509.CertPool
	// host is set for a host, which shows its newest certificate and has no secret.
	host *Gate
}

// LoadCredentials reads a user's file, or a host's bundle if path is a directory.
func LoadCredentials(path string) (_ *Credentials, err error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		gate, err := OpenGate(path)
		return gate.HostCredentials(), err
	}
	c := new(Credentials)
	if err := ReadJSON(path, &c.file); err != nil {
		return nil, fmt.Errorf("credentials: %w", err)
	}
	if c.file.User == "" || c.file.Secret == "" || c.file.Cluster == "" {
		return nil, fmt.Errorf("credentials: %s needs a user, a secret and a cluster; a user with only a CURVE key is for stock sockets", path)
	}
	c.authorities, err = parseAuthorities([]byte(c.file.CA))
	if err != nil {
		return nil, fmt.Errorf("credentials: the ca in %s: %w", path, err)
	}
	return c, nil
}

// Login returns the user and its secret. Both are empty for a host.
func (c *Credentials) Login() (user, secret string) { return c.file.User, c.file.Secret }

// ClusterOnly returns the parts of a file that are the same for all users.
func (c *Credentials) ClusterOnly() CredentialsFile {
	if c.host != nil {
		return c.host.bundle.Load().clusterOnly()
	}
	return CredentialsFile{CurveServerKey: c.file.CurveServerKey, Cluster: c.file.Cluster, CA: c.file.CA}
}

// TLS returns the configuration for one connection to any of the cluster's hosts.
func (c *Credentials) TLS() *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS13, ServerName: c.file.Cluster, RootCAs: c.authorities}
	if c.host != nil {
		b := c.host.bundle.Load()
		config.ServerName, config.RootCAs, config.Certificates = b.cluster.Name, b.authorities, []tls.Certificate{b.certificate}
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := checkName(state.PeerCertificates[0], config.ServerName); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return config
}

func (b *bundle) clusterOnly() CredentialsFile {
	return CredentialsFile{CurveServerKey: b.curvePublic.Z85(), Cluster: b.cluster.Name, CA: string(b.caPEM)}
}
