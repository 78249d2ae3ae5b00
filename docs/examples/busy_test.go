package examples_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// places is how many clients a small cluster admits, beside its host's session with the GCM.
const places = 6

func startSmallCluster(t *testing.T) *testkit.Cluster {
	t.Helper()
	return testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxConnections = places + 1 }})
}

// occupy takes n places, as soon as they are free.
func occupy(t *testing.T, c *testkit.Cluster, n int) (release func()) {
	t.Helper()
	var held []*zmtp.Conn
	release = func() {
		for _, conn := range held {
			conn.Close()
		}
	}
	t.Cleanup(release)
	testkit.Eventually(t, "all places are taken", func() bool {
		if conn, err := (wire.Dialer{}).Dial(t.Context(), c.TopologyAddr(), zmtp.Sub); err == nil {
			held = append(held, conn)
		}
		return len(held) == n
	})
	return release
}

func TestBusyREQGetsInLater(t *testing.T) {
	t.Parallel()
	c := startSmallCluster(t)
	release := occupy(t, c, places)
	p := testkit.Spawn(t, python(t, "testdata/busy_req.py", c.GCM()))
	awaitOutput(t, p, "^1101 busy\n1101 busy\n")
	release()
	if code := p.Wait(); code != 0 || !strings.HasSuffix(p.Stdout(), "busy\n0 in\n") {
		t.Fatalf("exit code %d; want 0, after a success", code)
	}
}

func TestBusyPUSHGetsInLaterAndLosesNothing(t *testing.T) {
	t.Parallel()
	const messages = 3000 // more than libzmq buffers, so that the sender blocks too
	c := startSmallCluster(t)
	admin := c.Client()
	must(t, admin.CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	q, err := admin.Queue(t.Context(), "q")
	must(t, err)
	subscriber, err := wire.Dialer{}.Dial(t.Context(), q.Exchanges[0].Back, zmtp.Sub)
	must(t, err)
	defer subscriber.Close()
	must(t, subscriber.Send([]byte{1})) // subscribe to every key
	awaitSubscribers(t, admin, 1)
	must(t, admin.Close())
	release := occupy(t, c, places-1)

	p := testkit.Spawn(t, python(t, "testdata/busy_push.py", q.Exchanges[0].Front, strconv.Itoa(messages)))
	refusal := regexp.MustCompile(`port="Exchange front".*too busy`)
	testkit.Eventually(t, "the PUSH was turned away twice", func() bool {
		return len(refusal.FindAllString(c.Node(0).Log(), 2)) == 2
	})
	release()

	subscriber.SetReadDeadline(time.Now().Add(30 * time.Second))
	for i := range messages {
		frames, err := subscriber.Receive(1 << 10)
		if err != nil || string(frames[2]) != strconv.Itoa(i) {
			t.Fatalf("message %d is %q, %v", i, frames, err)
		}
	}
	wantOutput(t, p, "")
}
