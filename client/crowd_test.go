// The thousands of handshakes in these tests cost less without the post-quantum key exchange.
//go:debug tlsmlkem=0

package client_test

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const crowdQueue = "crowd"

// crowd is many clients, each with connections of its own and one subscriber.
type crowd struct {
	// heard holds the latest number that each member has received.
	heard []atomic.Int32
	// repeats counts the calls that were made again.
	repeats atomic.Int64
}

// connectCrowd connects the members, all at once. They leave when the test ends.
func connectCrowd(t *testing.T, config client.Config, size int) *crowd {
	c := &crowd{heard: make([]atomic.Int32, size)}
	var members sync.WaitGroup
	t.Cleanup(members.Wait)
	var joining errgroup.Group
	for i := range size {
		joining.Go(func() error {
			member, err := retryTimeouts(c, func() (*client.Client, error) { return config.Connect(t.Context()) })
			if err != nil {
				return err
			}
			sub, err := retryTimeouts(c, func() (*client.Subscriber, error) { return member.Subscribe(t.Context(), crowdQueue) })
			if err != nil {
				return errors.Join(err, member.Close())
			}
			members.Go(func() {
				if err := errors.Join(sub.Handle(t.Context(), c.handler(i)), member.Close()); err != nil {
					t.Errorf("member %d: %v", i, err)
				}
			})
			return nil
		})
	}
	must(t, joining.Wait())
	t.Logf("%d calls timed out, and were made again", c.repeats.Load())
	return c
}

// retryTimeouts repeats a call that times out, since a busy machine needs longer for all the handshakes than
// one call may take.
func retryTimeouts[T any](c *crowd, call func() (T, error)) (T, error) {
	const tries = 10
	for try := 1; ; try++ {
		result, err := call()
		if try == tries || !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, client.ErrNoGCM) {
			return result, err
		}
		c.repeats.Add(1)
	}
}

func (c *crowd) handler(member int) func(client.Message, *client.Gap) error {
	return func(m client.Message, gap *client.Gap) error {
		if gap == nil {
			c.heard[member].Store(int32(m.Payload[0]))
		}
		return nil
	}
}

// broadcast repeats a number until every member has heard it.
func (c *crowd) broadcast(t *testing.T, p *client.Publisher, number byte) {
	t.Helper()
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for deadline := time.Now().Add(2 * time.Minute); ; <-tick.C {
		heard := 0
		for i := range c.heard {
			if c.heard[i].Load() == int32(number) {
				heard++
			}
		}
		if heard == len(c.heard) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("only %d of %d clients have heard the number %d", heard, len(c.heard), number)
		}
		must(t, p.Publish(t.Context(), nil, []byte{number}))
	}
}

// Bytes take time on the simulated network, so that the handshakes overlap and must wait for their turn.
func TestTwoThousandTLSClientsComeBackWhileAStreamContinues(t *testing.T) {
	t.Parallel()
	size := 2000
	if testkit.HasRaceDetector() { // With it, one process cannot do the work of 2,000.
		size = 100
	}
	testkit.Simulate(t, testkit.Options{Hosts: 2, Secure: true}, func(t *testing.T, cluster *testkit.Cluster) {
		delayClients(cluster)
		moveCrowd(t, cluster, size)
	})
}

// On real processes the handshakes also compete with the stream for processors. ROQ_TEST_CROWD=2000
// makes the crowd larger.
func TestTLSHandshakesStarveNoStream(t *testing.T) {
	t.Parallel()
	size, err := strconv.Atoi(cmp.Or(os.Getenv("ROQ_TEST_CROWD"), "100"))
	must(t, err)
	moveCrowd(t, testkit.Start(t, testkit.Options{Hosts: 2, Secure: true, Processes: true}), size)
}

// moveCrowd connects a crowd to the second host and kills that, while a stream runs through the first.
func moveCrowd(t *testing.T, cluster *testkit.Cluster, size int) {
	admin := createQueue(t, cluster, nil)
	must(t, admin.CreateQueue(t.Context(), client.QueueConfig{Name: crowdQueue, Host: cluster.Node(1).Name()}))
	member := cluster.ClientConfig()
	member.Credentials = cluster.Credentials(cluster.AddUser("member", client.Rights{Subscribe: []string{crowdQueue}}))
	caller, err := admin.PublisherWith(t.Context(), client.PublisherConfig{Queue: crowdQueue})
	must(t, err)

	var longestPause atomic.Int64
	last := time.Now()
	r := subscribe(t, admin, client.SubscriberConfig{}).start(t, func() {
		longestPause.Store(max(longestPause.Load(), int64(time.Since(last))))
		last = time.Now()
	})
	writers := steadyWriters(t, admin, 1)
	r.awaitFlow(t, writers...)
	measure := func(what string, step func()) {
		longestPause.Store(0)
		start, before := time.Now(), r.outcome().Received
		step()
		during := r.outcome().Received - before
		t.Logf("%s in %v; the stream carried %d messages, and its longest pause was %v",
			what, time.Since(start), during, time.Duration(longestPause.Load()))
		if during == 0 {
			t.Errorf("the stream stood still while %s", what)
		}
	}

	var c *crowd
	measure("all connected", func() {
		c = connectCrowd(t, member, size)
		c.broadcast(t, caller, 1)
	})
	// With their host gone, all turn at the same moment to the one that carries the stream.
	measure("all came back", func() {
		cluster.Node(1).Kill()
		c.broadcast(t, caller, 2)
	})

	finish(t, writers...)
	r.expectAll(t, writers...)
}
