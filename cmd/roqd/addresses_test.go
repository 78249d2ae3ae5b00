package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// wantDelivery passes a message through the queue "q", with the Go client and by each Exchange's plain ports.
func wantDelivery(t *testing.T, c *client.Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	sub, err := c.Subscribe(ctx, "q", "go")
	must(t, err)
	pub, err := c.Publisher(ctx, "q")
	must(t, err)
	must(t, pub.Publish(ctx, []byte("go"), []byte("hello")))
	must(t, pub.Close())
	var got string
	for message, err := range sub.Messages(ctx) {
		must(t, err)
		got = string(message.Payload)
		break
	}
	must(t, sub.Close())
	if got != "hello" {
		t.Fatalf("received %q; want hello", got)
	}
	q, err := c.Queue(ctx, "q")
	must(t, err)
	dial(t, q.Monitor, zmtp.Sub).Close()
	for _, x := range q.Exchanges {
		wantFlow(t, x)
	}
}

// startPair runs two hosts, of which the first has the GCM, and waits until both are in the cluster.
func startPair(t *testing.T, first, second settings.Options) []*testkit.Process {
	t.Helper()
	second.GCM = lookupAddr(first)
	pair := []*testkit.Process{spawn(t, first.Args()), spawn(t, second.Args())}
	for _, o := range []settings.Options{first, second} {
		awaitLog(t, pair[0], `msg="a host has connected" host=`+o.HostName())
	}
	return pair
}

func createOnBoth(t *testing.T, c *client.Client, first, second settings.Options) {
	t.Helper()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: first.HostName()}))
	must(t, c.AddExchange(t.Context(), "q", second.HostName()))
}

func TestClusterOnNamesAndOnIPv6(t *testing.T) {
	t.Parallel()
	for _, listen := range []string{"localhost", "::1"} {
		t.Run(listen, func(t *testing.T) {
			t.Parallel()
			first, second := testkit.NodeOptions(t), testkit.NodeOptions(t)
			first.Listen, second.Listen = listen, listen
			startPair(t, first, second)
			c := connect(t, first)
			createOnBoth(t, c, first, second)
			wantDelivery(t, c)
		})
	}
}

func TestHostsKeepTheirQueuesAtNewAddresses(t *testing.T) {
	t.Parallel()
	first, second := testkit.NodeOptions(t), testkit.NodeOptions(t)
	pair := startPair(t, first, second)
	c := connect(t, first)
	createOnBoth(t, c, first, second)
	want := strings.ReplaceAll(layout(t, c), "127.0.0.1", "127.0.0.2")
	for _, p := range pair {
		p.Kill()
	}

	first.Listen, second.Listen = "127.0.0.2", "127.0.0.2"
	startPair(t, first, second)
	c = connect(t, first)
	testkit.Eventually(t, "the queue is at the new addresses:\n"+want, func() bool { return layout(t, c) == want })
	if hosts, err := c.Hosts(t.Context()); err != nil || len(hosts) != 2 {
		t.Errorf("the hosts are %v, %v; want two", hosts, err)
	}
	wantDelivery(t, c)
}

func TestUnreachableAdvertisedAddress(t *testing.T) {
	t.Parallel()
	o := testkit.NodeOptions(t)
	o.Advertise = "127.0.0.3" // nothing listens there, as behind a NAT that does not loop back
	awaitLog(t, spawn(t, o.Args()), "a host has connected")
	c := connect(t, o)
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	var clients sync.WaitGroup
	defer clients.Wait()
	for role, open := range map[string]func(context.Context) error{
		"publisher":  func(ctx context.Context) error { _, err := c.Publisher(ctx, "q"); return err },
		"subscriber": func(ctx context.Context) error { _, err := c.Subscribe(ctx, "q"); return err },
	} {
		clients.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			err := open(ctx)
			if addr := address.Join(o.Advertise, o.HostPort); err == nil || !strings.Contains(err.Error(), addr) || !strings.Contains(err.Error(), "--advertise") {
				t.Errorf("a %s gets %v; want an error that names %s and --advertise", role, err, addr)
			}
		})
	}
}

// spawnIsolated runs roqd in a network namespace of its own, which has the addresses and no DNS.
func spawnIsolated(t *testing.T, addresses string, args ...string) *testkit.Process {
	t.Helper()
	return spawnIsolatedAfter(t, "for a in "+addresses+"; do ip address add $a dev lo; done", args...)
}

// spawnIsolatedAfter lets a shell command prepare the namespace, whose mounts are its own too.
func spawnIsolatedAfter(t *testing.T, setup string, args ...string) *testkit.Process {
	t.Helper()
	unshare := testkit.NeedProgram(t, "unshare")
	testkit.NeedProgram(t, "ip")
	if out, err := exec.Command(unshare, "-Urnm", "ip", "link", "set", "lo", "up").CombinedOutput(); err != nil {
		if os.Getenv("ROQ_TEST_NO_SKIP") != "1" {
			t.Skipf("this test needs network namespaces: %s", out)
		}
		t.Fatalf("cannot make a network namespace: %s", out)
	}
	script := "ip link set lo up; " + setup + `; exec "$@"`
	cmd := testkit.Roqd(t, append([]string{"--data-dir", t.TempDir()}, args...)...)
	cmd.Path, cmd.Args = unshare, append([]string{unshare, "-Urnm", "sh", "-ec", script, "sh"}, cmd.Args...)
	return testkit.Spawn(t, cmd)
}

func TestListenOnAllInterfaces(t *testing.T) {
	t.Parallel()
	const addresses = "192.0.2.1 2001:db8::1"
	hosts := map[*testkit.Process]string{}
	for args, host := range map[string]string{
		"--listen=0.0.0.0": "192.0.2.1",
		"--listen=::":      "2001:db8::1",
		"--listen=0.0.0.0 --advertise=198.51.100.1 --gcm=192.0.2.1": "198.51.100.1",
		"--listen=0.0.0.0 --advertise=roq-0.test --gcm=roq-0.test":  "roq-0.test",
	} {
		hosts[spawnIsolated(t, addresses, strings.Fields(args+" --insecure")...)] = host
	}
	for p, host := range hosts {
		awaitLog(t, p, `msg="a host has connected" host=`+host+" ")
	}
	wantExit(t, spawnIsolated(t, addresses+" 192.0.2.2", "--listen=0.0.0.0", "--insecure"), exitMisused, "[192.0.2.1 192.0.2.2]", "--advertise")
}

func TestGCMNameThatDoesNotResolve(t *testing.T) {
	t.Parallel()
	p := spawnIsolated(t, "", "--gcm=roq-0.test")
	awaitLog(t, p, "the host keeps trying")
	p.Signal(syscall.SIGTERM)
	wantExit(t, p, 0, "cannot resolve", "msg=ready")
}
