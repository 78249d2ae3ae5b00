package client_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const crowdQueue = "crowd"

// crowdSize is smaller under the race detector, with which one process cannot do the work of 2,000.
func crowdSize() int {
	if testkit.HasRaceDetector() {
		return 100
	}
	return 2000
}

// crowd is many clients, each with connections of its own and one subscriber.
type crowd struct {
	// heard holds the latest roll call that each member has received.
	heard []atomic.Int32
	// repeats counts the calls that were made again.
	repeats atomic.Int64
}

// gather connects the members, all at once. They leave when the test ends.
func gather(t *testing.T, gcm string, credentials *client.Credentials, size int) *crowd {
	c := &crowd{heard: make([]atomic.Int32, size)}
	var members sync.WaitGroup
	t.Cleanup(members.Wait)
	var joining errgroup.Group
	for i := range size {
		joining.Go(func() error {
			member, err := insist(c, func() (*client.Client, error) { return client.ConnectAs(t.Context(), gcm, credentials) })
			if err != nil {
				return err
			}
			sub, err := insist(c, func() (*client.Subscriber, error) { return member.Subscribe(t.Context(), crowdQueue) })
			if err != nil {
				return errors.Join(err, member.Close())
			}
			members.Go(func() {
				if err := errors.Join(sub.Handle(t.Context(), c.ear(i)), member.Close()); err != nil {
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

// insist repeats a call that times out, since a busy machine needs longer for all the handshakes than
// one call may take.
func insist[T any](c *crowd, call func() (T, error)) (T, error) {
	const tries = 10
	for try := 1; ; try++ {
		result, err := call()
		if try == tries || !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, client.ErrNoGCM) {
			return result, err
		}
		c.repeats.Add(1)
	}
}

func (c *crowd) ear(member int) func(client.Message, *client.Gap) error {
	return func(m client.Message, gap *client.Gap) error {
		if gap == nil {
			c.heard[member].Store(int32(m.Payload[0]))
		}
		return nil
	}
}

// callRoll repeats a number until every member has heard it.
func (c *crowd) callRoll(t *testing.T, p *client.Publisher, number byte) {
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
			t.Fatalf("only %d of %d clients have heard roll call %d", heard, len(c.heard), number)
		}
		must(t, p.Publish(t.Context(), nil, []byte{number}))
	}
}

// It is not parallel: it takes all processors, and thousands of descriptors.
func TestTwoThousandTLSClientsComeBackWhileAStreamContinues(t *testing.T) {
	cluster, admin := withQueue(t, testkit.Options{Hosts: 2, Secure: true, Processes: true})
	must(t, admin.CreateQueue(t.Context(), client.QueueConfig{Name: crowdQueue, Host: cluster.Node(1).Name()}))
	credentials, err := client.LoadCredentials(cluster.AddUser("member", client.Rights{Subscribe: []string{crowdQueue}}).Path)
	must(t, err)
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
		c = gather(t, cluster.GCM(), credentials, crowdSize())
		c.callRoll(t, caller, 1)
	})
	// With their host gone, all turn at the same moment to the one that carries the stream.
	measure("all came back", func() {
		cluster.Node(1).Kill()
		c.callRoll(t, caller, 2)
	})

	finish(t, writers...)
	r.expectAll(t, writers...)
}
