package testkit

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
)

// sharedBundle names the one bundle that all nodes use, unless they are given addresses.
const sharedBundle = "127.0.0.1"

// User is a user of a secured cluster, with a secret and CURVE keys.
type User struct {
	auth.CredentialsFile
	// Path is its credentials file.
	Path string
}

// secure makes the cluster's CA, its first admin and the nodes' bundles.
func (c *Cluster) secure(addresses []string) {
	c.t.Helper()
	if len(addresses) == 0 {
		addresses = []string{sharedBundle}
	}
	dir := filepath.Join(c.t.TempDir(), "security")
	must(c.t, pki.Init(dir, pki.Options{Hosts: addresses}))
	for i, n := range c.nodes {
		n.options.Security, n.options.Insecure = filepath.Join(dir, addresses[i%len(addresses)]), false
	}
	c.adminUser.Path = filepath.Join(dir, pki.AdminFile)
	must(c.t, auth.ReadJSON(c.adminUser.Path, &c.adminUser.CredentialsFile))
	c.admin = c.Credentials(c.adminUser)
}

// SecurityDir returns what "roqctl security init" would have made, with admin.creds and ca.pem.
func (c *Cluster) SecurityDir() string { return filepath.Dir(c.Admin().Path) }

// Admin returns the first admin.
func (c *Cluster) Admin() User {
	c.t.Helper()
	if c.admin == nil {
		c.t.Fatalf("the cluster has no security: set Options.Secure")
	}
	return c.adminUser
}

// NewUser makes up a user, whose credentials file lasts until t ends. The cluster does not know it yet.
func (c *Cluster) NewUser(t T, name string) User {
	t.Helper()
	user, key := c.Admin(), auth.NewSecretKey()
	user.User, user.Secret, user.Path = name, auth.NewSecret(), filepath.Join(t.TempDir(), name+".creds")
	user.CurvePublicKey, user.CurveSecretKey = key.Public().Z85(), key.Z85()
	file, err := json.Marshal(user.CredentialsFile)
	must(t, err)
	must(t, os.WriteFile(user.Path, file, 0o600))
	return user
}

// AddUser adds a user, and waits until the nodes that are ready know it.
func (c *Cluster) AddUser(name string, rights bsonproto.Rights) User {
	c.t.Helper()
	user := c.NewUser(c.t, name)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	must(c.t, c.Client().AddUser(ctx, client.UserConfig{Name: name, Rights: rights, Secret: user.Secret, CurveKey: user.CurvePublicKey}))
	for _, n := range c.nodes {
		if n.isRunning() {
			Eventually(c.t, n.Name()+" knows "+name, func() bool { return n.knows(user) || !n.IsReady() })
		}
	}
	return user
}

func (n *Node) knows(user User) bool {
	status := n.probe(n.cluster.HTTPClient(), http.MethodHead, "/", user)
	return status == http.StatusOK || status == http.StatusForbidden
}

// ClientAs returns a new client of a user, which is closed with the cluster.
func (c *Cluster) ClientAs(user User) *client.Client {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.connect(c.Credentials(user))
}

// Credentials returns what a client needs to log in as user.
func (c *Cluster) Credentials(user User) *client.Credentials {
	c.t.Helper()
	credentials, err := client.LoadCredentials(user.Path)
	must(c.t, err)
	return credentials
}
