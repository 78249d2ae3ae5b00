package examples_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// startListeners runs the Python examples that only listen, until each has printed something.
func startListeners(t *testing.T) (*testkit.Cluster, []*testkit.Process) {
	t.Helper()
	c := testkit.Start(t, testkit.Options{})
	must(t, c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	listeners := []*testkit.Process{
		testkit.Spawn(t, python(t, "subscribe.py", c.GCM(), "q")),
		testkit.Spawn(t, python(t, "testdata/sub.py", c.Node(0).GatewayAddr(), "q/")),
	}
	awaitHeard(t, c, listeners, "before")
	return c, listeners
}

func awaitHeard(t *testing.T, c *testkit.Cluster, listeners []*testkit.Process, word string) {
	t.Helper()
	for _, p := range listeners {
		testkit.Eventually(t, "an example prints "+word, func() bool {
			publish(t, c, "k", word+"\n")
			return strings.Contains(p.Stdout(), word)
		})
	}
}

func TestTheExamplesSetKeepAlives(t *testing.T) {
	t.Parallel()
	const program = `import common, zmq
s = common.CONTEXT.socket(zmq.SUB)
print(s.tcp_keepalive, s.tcp_keepalive_idle + s.tcp_keepalive_intvl * s.tcp_keepalive_cnt)`
	wantOutput(t, testkit.Spawn(t, python(t, "-c", program)), "1 130\n")
}

func TestTheExamplesHearAgainAfterALongNetworkFault(t *testing.T) {
	const inChild = "EXAMPLES_TEST_IN_NAMESPACE"
	if os.Getenv("ROQ_TEST_LONG") != "1" {
		t.Skip("it takes minutes: set ROQ_TEST_LONG=1")
	}
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	run := func(program string, args ...string) {
		if out, err := exec.CommandContext(t.Context(), testkit.NeedProgram(t, program), args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, out)
		}
	}
	if os.Getenv(inChild) == "" {
		t.Setenv(inChild, "1")
		run("unshare", "--net", "--map-root-user", os.Args[0], "-test.run=^"+t.Name()+"$")
		return
	}
	run("ip", "link", "set", "lo", "up")
	c, listeners := startListeners(t)
	run("nft", "add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; }")
	<-time.After(140 * time.Second)
	run("nft", "delete table inet cut")
	c.Node(0).AwaitReady()
	awaitHeard(t, c, listeners, "after")
	if !strings.Contains(c.Node(0).Log(), "a subscriber of the gateway was cut off") {
		t.Error("the gateway has not reported the gap")
	}
}
