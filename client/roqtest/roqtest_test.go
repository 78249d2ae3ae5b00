package roqtest_test

import (
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/client/roqtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// roundTrip creates the queue "orders" and passes a message through it. It leaves everything open.
func roundTrip(t testing.TB, c *client.Client, storage *client.Storage) {
	t.Helper()
	ctx := t.Context()
	must(t, c.CreateQueue(ctx, client.QueueConfig{Name: "orders", Storage: storage}))
	sub, err := c.Subscribe(ctx, "orders")
	must(t, err)
	pub, err := c.Publisher(ctx, "orders")
	must(t, err)
	must(t, errors.Join(pub.Publish(ctx, []byte("eu"), []byte(t.Name())), pub.Flush(ctx)))
	for m, err := range sub.Messages(ctx) {
		if err != nil || string(m.Payload) != t.Name() {
			t.Fatalf("got %q, %v", m.Payload, err)
		}
		break
	}
}

func TestParallelBrokersAreApart(t *testing.T) {
	for name, storage := range map[string]*client.Storage{"a": nil, "b": nil, "c": {}, "d": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			roundTrip(t, roqtest.Start(t).Client, storage)
		})
	}
}

func TestBrokerIgnoresTheEnvironmentAndLeavesNothing(t *testing.T) {
	home := t.TempDir()
	for _, name := range []string{"HOME", "TMPDIR", "GOTMPDIR", "XDG_STATE_HOME", "ROQ_DATA_DIR"} {
		t.Setenv(name, home)
	}
	for _, name := range []string{"ROQ_CONFIG", "ROQ_SECURITY", "ROQ_CREDENTIALS"} {
		t.Setenv(name, filepath.Join(home, "missing"))
	}
	t.Setenv("ROQ_MAX_MESSAGE", "1")
	t.Run("broker", func(t *testing.T) {
		broker := roqtest.Start(t)
		roundTrip(t, broker.Client, &client.Storage{})
		queue, err := broker.Client.Queue(t.Context(), "orders")
		must(t, err)
		addrs := []string{broker.GCM, strings.TrimPrefix(broker.Gateway, "tcp://"), strings.TrimPrefix(broker.HTTP, "http://"), queue.Monitor}
		for _, addr := range addrs {
			conn, err := net.Dial("tcp", addr)
			must(t, err)
			must(t, conn.Close())
		}
		reply, err := http.Get(broker.HTTP + "/api/queues/orders")
		must(t, err)
		must(t, reply.Body.Close())
		if reply.StatusCode != http.StatusOK {
			t.Errorf("the API answers %s", reply.Status)
		}
	})
	goleak.VerifyNone(t) // A listener has a goroutine, so this covers the ports too.
	if left, err := os.ReadDir(home); err != nil || len(left) > 0 {
		t.Errorf("the broker has left %v, %v", left, err)
	}
}

func TestUsersGetNoNeedlessPackages(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	must(t, err)
	for _, needless := range []string{"testkit", "goleak", "rapid", "chromedp", "spf13", "go-toml", "levenshtein"} {
		if strings.Contains(string(deps), needless) {
			t.Errorf("roqtest imports %s", needless)
		}
	}
}

// BenchmarkStart includes the cleaning up.
func BenchmarkStart(b *testing.B) {
	for name, use := range map[string]func(testing.TB, *client.Client){
		"empty":     func(testing.TB, *client.Client) {},
		"transient": func(t testing.TB, c *client.Client) { roundTrip(t, c, nil) },
		"durable":   func(t testing.TB, c *client.Client) { roundTrip(t, c, &client.Storage{}) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				one := &iteration{TB: b}
				use(b, roqtest.Start(one).Client)
				one.cleanUp()
			}
		})
	}
}

// iteration lets a broker end before its benchmark does.
type iteration struct {
	testing.TB
	cleanups []func()
}

func (i *iteration) Cleanup(f func()) { i.cleanups = append(i.cleanups, f) }

func (i *iteration) cleanUp() {
	for _, f := range slices.Backward(i.cleanups) {
		f()
	}
}
