package capture_test

import (
	"context"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/testkit"
)

// Each is too long to turn up in ciphertext by chance.
const (
	durableQueue   = "durable-payroll"
	transientQueue = "transient-gossip"
	userName       = "margarethe-of-accounts"
	messageKey     = "eu.key-of-a-message"
	goPayload      = "written by the Go client"
	gatewayPayload = "pushed through the gateway"
	plainPayload   = "straight to a plain port"
)

// useCluster sends something over every kind of connection, and returns what was private in it.
func useCluster(t *testing.T, secure bool) map[string]string {
	t.Helper()
	cluster := testkit.Start(t, testkit.Options{
		Hosts: 3, GCMs: 3, Processes: true, Secure: secure,
		Configure: func(_ int, o *settings.Options) { o.StatPeriod = time.Second },
	})
	private := map[string]string{
		"the durable queue's name": durableQueue, "the transient queue's name": transientQueue, "a message's key": messageKey,
		"the Go client's payload": goPayload, "the gateway's payload": gatewayPayload, "the plain port's payload": plainPayload,
	}
	// An open cluster has no users, but is sent a login all the same.
	user := testkit.User{CredentialsFile: auth.CredentialsFile{User: userName, Secret: auth.NewSecret()}}
	c := cluster.Client()
	if secure {
		adminPath := filepath.Join(cluster.SecurityDir(), pki.AdminFile)
		user = addUser(t, cluster, adminPath)
		c = cluster.ClientAs(user)
		noteSecrets(t, private, adminPath)
		noteSecrets(t, private, user.Path)
	}
	private["the user's name"], private["the user's secret"] = user.User, user.Secret

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var stockClients []*testkit.Process // They run side by side, since each waits for periodic broadcasts.
	for _, queue := range []client.QueueConfig{{Name: durableQueue, Storage: &bsonproto.Storage{Replicas: 3}}, {Name: transientQueue}} {
		must(t, cluster.Client().CreateQueue(ctx, queue))
		roundTrip(ctx, t, c, queue.Name)
		stockClients = append(stockClients, testkit.Spawn(t, exec.CommandContext(ctx, testkit.NeedPython(t, "zmq", "bson"), "testdata/stock.py", user.Path,
			cluster.Node(1).LookupAddr(), cluster.Node(2).GatewayAddr(), queue.Name, messageKey, gatewayPayload, plainPayload)))
	}
	for _, stock := range stockClients {
		if code := stock.Wait(); code != 0 {
			t.Fatalf("stock.py exited with %d", code)
		}
	}
	for _, path := range []string{"/api/queues", "/metrics"} {
		testkit.Eventually(t, path+" names the queue", func() bool {
			return strings.Contains(get(ctx, t, cluster.HTTPClient(), user, cluster.Node(0).URL()+path), durableQueue)
		})
	}
	return private
}

func addUser(t *testing.T, cluster *testkit.Cluster, adminPath string) testkit.User {
	t.Helper()
	user := testkit.User{Path: filepath.Join(t.TempDir(), "user.creds")}
	run(t, testkit.Command(t, "roqctl", "--gcm", cluster.GCM(), "--credentials", adminPath,
		"user", "add", userName, "--publish", "*", "--subscribe", "*", "--observe", "*", "--out", user.Path))
	must(t, auth.ReadJSON(user.Path, &user.CredentialsFile))
	return user
}

// noteSecrets adds all that proves or tells who holds a credentials file.
func noteSecrets(t *testing.T, private map[string]string, path string) {
	t.Helper()
	var file auth.CredentialsFile
	must(t, auth.ReadJSON(path, &file))
	private["the secret of "+file.User] = file.Secret
	private["the secret's hash of "+file.User] = auth.HashSecret(file.Secret)
	for kind, text := range map[string]string{"public": file.CurvePublicKey, "secret": file.CurveSecretKey} {
		key, err := auth.ParseKey(text)
		must(t, err)
		private["the "+kind+" key of "+file.User] = string(key[:])
		private["the "+kind+" key of "+file.User+" in Z85"] = text
	}
}

func roundTrip(ctx context.Context, t *testing.T, c *client.Client, queue string) {
	t.Helper()
	sub, err := c.Subscribe(ctx, queue, messageKey)
	must(t, err)
	defer sub.Close()
	pub, err := c.Publisher(ctx, queue)
	must(t, err)
	must(t, pub.Publish(ctx, []byte(messageKey), []byte(goPayload)))
	must(t, pub.Flush(ctx))
	for msg, err := range sub.Messages(ctx) {
		must(t, err)
		if string(msg.Payload) == goPayload {
			return
		}
	}
	t.Fatalf("nothing came through %s", queue)
}

func get(ctx context.Context, t *testing.T, via *http.Client, user testkit.User, url string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	must(t, err)
	request.SetBasicAuth(user.User, user.Secret)
	response, err := via.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return string(body)
}
