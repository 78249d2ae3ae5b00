package testkit

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
)

// HTTPClient returns a client that trusts the cluster's HTTP ports. It does not log in, and keeps no connection.
func (c *Cluster) HTTPClient() *http.Client { return httpClient(c.ClientConfig()) }

// httpClient returns a client that dials and trusts as a RoQ client with this config would.
func httpClient(config client.Config) *http.Client {
	transport := &http.Transport{DisableKeepAlives: true}
	if config.Dial != nil {
		transport.DialContext = func(ctx context.Context, _, addr string) (net.Conn, error) { return config.Dial(ctx, addr) }
	}
	if config.Credentials != nil {
		transport.TLSClientConfig = (*auth.Credentials)(config.Credentials).TLS()
	}
	return &http.Client{Transport: transport}
}

// Get returns the body of a page, or an error unless its status is 200. It dials and trusts as via says.
func Get(ctx context.Context, via client.Config, url string) (string, error) {
	_, body, err := fetch(ctx, httpClient(via), http.MethodGet, url, User{})
	return body, err
}

// Get is like [Get] for a path on the node's HTTP port. In a secured cluster it logs in as the first admin.
func (n *Node) Get(ctx context.Context, path string) (string, error) {
	_, body, err := fetch(ctx, n.cluster.HTTPClient(), http.MethodGet, n.URL()+path, n.cluster.adminUser)
	return body, err
}

// probe returns the status of the node's reply, or 0 if none comes within a second.
func (n *Node) probe(via *http.Client, method, path string, user User) int {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	status, _, _ := fetch(ctx, via, method, n.URL()+path, user) // The status says enough.
	return status
}

// fetch sends one request, with a login unless the user is empty. A status other than 200 is also an error.
func fetch(ctx context.Context, via *http.Client, method, url string, user User) (status int, body string, _ error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return 0, "", err
	}
	if user.User != "" {
		request.SetBasicAuth(user.User, user.Secret)
	}
	response, err := via.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %.200s", method, url, response.Status, page)
	}
	return response.StatusCode, string(page), err
}
