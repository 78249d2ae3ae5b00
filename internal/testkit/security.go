package testkit

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
)

// bundleHost names the one bundle that all nodes share.
const bundleHost = "127.0.0.1"

// User is a user of a secured cluster, with a secret and CURVE keys.
type User struct {
	auth.CredentialsFile
	// Path is its credentials file.
	Path string
}

// secure makes the cluster's CA, and returns the nodes' bundle.
func (c *Cluster) secure() (bundle string) {
	c.t.Helper()
	c.securityDir = filepath.Join(c.t.TempDir(), "security")
	c.must(pki.Init(c.securityDir, pki.Options{Hosts: []string{bundleHost}}))
	c.admin = c.credentials(c.Admin())
	return filepath.Join(c.securityDir, bundleHost)
}

// SecurityDir returns what "roqctl security init" would have made, with admin.creds and ca.pem.
func (c *Cluster) SecurityDir() string {
	c.t.Helper()
	if c.securityDir == "" {
		c.t.Fatal("the cluster has no security: set Options.Secure")
	}
	return c.securityDir
}

// Admin returns the first admin.
func (c *Cluster) Admin() User {
	c.t.Helper()
	admin := User{Path: filepath.Join(c.SecurityDir(), pki.AdminFile)}
	c.must(auth.ReadJSON(admin.Path, &admin.CredentialsFile))
	return admin
}

// AddUser adds a user, and waits until the nodes that are ready know it.
func (c *Cluster) AddUser(name string, rights bsonproto.Rights) User {
	c.t.Helper()
	user, key := c.Admin(), auth.NewSecretKey()
	user.User, user.Secret, user.Path = name, auth.NewSecret(), filepath.Join(c.t.TempDir(), name+".creds")
	user.CurvePublicKey, user.CurveSecretKey = key.Public().Z85(), key.Z85()
	file, err := json.Marshal(user.CredentialsFile)
	c.must(err)
	c.must(os.WriteFile(user.Path, file, 0o600))

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	c.must(c.Client().AddUser(ctx, client.UserConfig{Name: name, Rights: rights, Secret: user.Secret, CurveKey: user.CurvePublicKey}))
	for _, n := range c.nodes {
		if n.current != nil && !n.frozen {
			Eventually(c.t, n.Name()+" knows "+name, func() bool { return n.knows(user) || !n.IsReady() })
		}
	}
	return user
}

func (n *Node) knows(user User) bool {
	request, err := http.NewRequest(http.MethodHead, n.URL()+"/", nil)
	n.cluster.must(err)
	request.SetBasicAuth(user.User, user.Secret)
	status := n.probe(request)
	return status == http.StatusOK || status == http.StatusForbidden
}

// ClientAs returns a new client of a user, which is closed with the cluster.
func (c *Cluster) ClientAs(user User) *client.Client {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.connect(c.credentials(user))
}

// HTTPClient returns a client that trusts the cluster's HTTP ports. It logs in as nobody, and keeps no connection.
func (c *Cluster) HTTPClient() *http.Client {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return c.Dial(ctx, addr) }}
	if c.admin != nil {
		transport.TLSClientConfig = (*auth.Credentials)(c.admin).TLS()
	}
	return &http.Client{Transport: transport}
}

func (c *Cluster) credentials(user User) *client.Credentials {
	c.t.Helper()
	credentials, err := client.LoadCredentials(user.Path)
	c.must(err)
	return credentials
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
