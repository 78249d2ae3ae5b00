package client_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/faultfs"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

const (
	subscriberName = "billing"
	// takeoverLimit is what the manual promises a standby.
	takeoverLimit = 3 * time.Second
)

func subscribeNamed(t *testing.T, c *client.Client, config client.SubscriberConfig) *client.Subscriber {
	t.Helper()
	config.Name = subscriberName
	return subscribe(t, c, config).sub
}

// publishKeys publishes a message for each word, which is its key.
func publishKeys(t *testing.T, c *client.Client, words string) {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	for key := range strings.FieldsSeq(words) {
		must(t, p.Publish(t.Context(), []byte(key), make([]byte, 100)))
	}
	must(t, p.Close())
}

// readKeys returns the keys or errors of up to limit items. It stops early if none comes for ten seconds.
func readKeys(t *testing.T, s *client.Subscriber, limit int) string {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	var got []string
	for m, err := range s.Messages(ctx) {
		if got = append(got, string(m.Key)); err != nil {
			got[len(got)-1] = "(" + err.Error() + ")"
		}
		if len(got) == limit {
			break
		}
	}
	return strings.Join(got, " ")
}

func expectKeys(t *testing.T, s *client.Subscriber, want string) {
	t.Helper()
	if got := readKeys(t, s, len(strings.Fields(want))); got != want {
		t.Fatalf("read %q, want %q", got, want)
	}
}

// expectRest reads all that is stored, under the name, and closes in good order.
func expectRest(t *testing.T, c *client.Client, want string) {
	t.Helper()
	s := subscribeNamed(t, c, client.SubscriberConfig{UntilEnd: true, From: client.FromStart})
	if got := readKeys(t, s, 0); got != want {
		t.Fatalf("the rest is %q, want %q", got, want)
	}
	must(t, s.Close())
}

// expectStats waits until the leaders, and then the reports, say so of the name.
func expectStats(t *testing.T, c *client.Client, want client.NamedSubscriberStats) {
	t.Helper()
	want.Name = subscriberName
	must(t, testkit.Poll(t.Context(), 200*time.Millisecond, 10*time.Second, fmt.Sprintf("the name has %+v", want), func(ctx context.Context) error {
		listed, err := c.Subscribers(ctx, queue)
		must(t, err)
		stats, err := c.Stats(ctx, queue)
		if all := []client.NamedSubscriberStats{want}; !slices.Equal(listed, all) || !slices.Equal(stats.Named, all) {
			return errors.Join(fmt.Errorf("listed %+v, reported %+v", listed, stats.Named), err)
		}
		return nil
	}))
}

func TestWhatCountsAsHandled(t *testing.T) {
	t.Parallel()
	failure := errors.New("the handler has failed")
	failAtB := func(t *testing.T, s *client.Subscriber) {
		err := s.Handle(t.Context(), func(m client.Message, _ *client.Gap) error {
			if string(m.Key) == "b" {
				return failure
			}
			return nil
		})
		if !errors.Is(err, failure) {
			t.Fatalf("Handle returned %v", err)
		}
	}
	cases := []struct {
		name   string
		manual bool
		read   func(*testing.T, *client.Subscriber)
		rest   string
	}{
		{"nothing read", false, func(*testing.T, *client.Subscriber) {}, "a b c d"},
		{"close", false, func(t *testing.T, s *client.Subscriber) { expectKeys(t, s, "a b") }, "c d"},
		{"abort", false, func(t *testing.T, s *client.Subscriber) { expectKeys(t, s, "a b"); must(t, s.Abort()) }, "b c d"},
		{"abort after a look ahead", false, func(t *testing.T, s *client.Subscriber) {
			expectKeys(t, s, "a b c")
			time.Sleep(time.Second)
			s.Position()
			time.Sleep(time.Second)
			must(t, s.Abort())
		}, "c d"},
		{"commit, abort", false, func(t *testing.T, s *client.Subscriber) {
			expectKeys(t, s, "a b")
			must(t, s.Commit(t.Context()))
			must(t, s.Abort())
		}, "c d"},
		{"failed handler", false, failAtB, "b c d"},
		{"failed handler, new loop", false, func(t *testing.T, s *client.Subscriber) { failAtB(t, s); expectKeys(t, s, "b c") }, "d"},
		{"panic", false, func(t *testing.T, s *client.Subscriber) {
			defer func() { _ = recover() }()
			for _, err := range s.Messages(t.Context()) {
				must(t, err)
				panic(failure)
			}
		}, "a b c d"},
		{"close while busy", false, func(t *testing.T, s *client.Subscriber) {
			for _, err := range s.Messages(t.Context()) {
				must(t, errors.Join(err, s.Close()))
			}
		}, "a b c d"},
		{"manual", true, func(t *testing.T, s *client.Subscriber) {
			expectKeys(t, s, "a")
			must(t, s.Commit(t.Context()))
			expectKeys(t, s, "b c d")
			time.Sleep(time.Second)
		}, "b c d"},
	}
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		publishKeys(t, c, "a b c")
		publishKeys(t, c, "d")
		for _, test := range cases {
			t.Log(test.name)
			s := subscribeNamed(t, c, client.SubscriberConfig{From: client.FromStart, ManualCommit: test.manual})
			test.read(t, s)
			must(t, s.Close())
			expectRest(t, c, test.rest)
			must(t, c.RemoveSubscriber(t.Context(), queue, subscriberName))
		}
	})
}

// program is a simulated process on a machine of its own, which reads under the name.
type program struct {
	*memnet.Process
	addr netip.Addr
	sub  *client.Subscriber
	// handled counts its messages, and waited says that it was a standby.
	handled atomic.Int64
	waited  atomic.Bool
	// halt ends its loop, and waits for that.
	halt func()
}

// fleet starts programs, whose messages all go into one ledger.
type fleet struct {
	reader
	cluster  *testkit.Cluster
	programs byte
}

func (f *fleet) start(t *testing.T) *program {
	t.Helper()
	f.programs++
	p := &program{addr: netip.AddrFrom4([4]byte{127, 99, 0, f.programs})}
	p.Process = f.cluster.Network().Process(p.addr)
	config := f.cluster.ClientConfig()
	config.Dial = p.Dial
	c, err := config.Connect(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = c.Close() }) // One that was killed cannot store its position.
	p.sub = subscribeNamed(t, c, client.SubscriberConfig{OnStandby: func() { p.waited.Store(true) }})

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	p.halt = func() { cancel(); running.Wait() }
	t.Cleanup(p.halt)
	running.Go(func() {
		if err := p.sub.Handle(ctx, func(m client.Message, gap *client.Gap) error {
			f.note(m, gap)
			p.handled.Add(1)
			return nil
		}); err != nil {
			t.Errorf("a program has ended: %v", err)
		}
	})
	return p
}

func (p *program) kill() {
	p.Kill()
	p.halt()
	_ = p.sub.Abort() // It reaches nobody.
}

// expectTakeover fails unless the standby handles its first message in time after the fault.
func expectTakeover(t *testing.T, standby *program, fault func()) {
	t.Helper()
	if !standby.waited.Load() || standby.handled.Load() != 0 {
		t.Fatalf("the standby has handled %d messages, and was told to wait: %v", standby.handled.Load(), standby.waited.Load())
	}
	var faulting sync.WaitGroup
	defer faulting.Wait()
	began := time.Now()
	faulting.Go(fault)
	testkit.Eventually(t, "the standby has taken over", func() bool { return standby.handled.Load() > 0 })
	took := time.Since(began)
	t.Logf("the takeover took %v", took)
	if took > takeoverLimit {
		t.Errorf("the takeover took over %v", takeoverLimit)
	}
}

// slowWriters starts n writers, of 20 messages a second each.
func slowWriters(t *testing.T, c *client.Client, n int64) (writers []*writer) {
	t.Helper()
	for id := range n {
		writers = append(writers, newWriter(t, c, id, "k", 100).stream(t, 5, 250*time.Millisecond))
	}
	return writers
}

// expectNoLoss fails unless the fleet has got all messages in order, with no gap and at most so many repeats.
func (f *fleet) expectNoLoss(t *testing.T, maxRepeats int64, writers ...*writer) {
	t.Helper()
	finish(t, writers...)
	got := f.awaitLast(t, writers...)
	if got.Received != sentBy(writers) || got.Skipped+got.Dropped+got.UnknownGaps != 0 || got.OutOfOrder > maxRepeats {
		t.Errorf("got %+v of %d messages, with at most %d repeats allowed", got, sentBy(writers), maxRepeats)
	}
}

func awaitExchangeCount(t *testing.T, c *client.Client, n int) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("the queue has %d Exchanges", n), func() bool { return len(describe(t, c).Exchanges) == n })
}

func TestAKilledNamedSubscriberMissesNothingThroughScaling(t *testing.T) {
	t.Parallel()
	storage := client.Storage{Replicas: 1, MaxAgeMillis: 8000}
	simulateDurableQueue(t, twoHosts, storage, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		f := &fleet{cluster: cluster}
		active := f.start(t)
		writers := slowWriters(t, c, 3)
		steps := []func(){
			func() { must(t, c.AddExchange(t.Context(), queue, "")) },
			func() { must(t, c.RemoveExchange(t.Context(), queue, 1)) },
			func() { awaitExchangeCount(t, c, 1) },
		}
		awaitCommit := func() { // A reader that has just taken over has a backlog, which a kill would repeat.
			f.awaitFlow(t, writers...)
			time.Sleep(250 * time.Millisecond)
		}
		for _, scale := range steps {
			standby := f.start(t)
			scale()
			awaitCommit()
			expectTakeover(t, standby, active.kill)
			active = standby
		}

		awaitCommit()
		active.Kill() // The queue scales out and in once more, while nobody reads.
		active.halt()
		must(t, c.AddExchange(t.Context(), queue, ""))
		must(t, c.RemoveExchange(t.Context(), queue, 2))
		time.Sleep(time.Second)
		f.start(t)
		f.expectNoLoss(t, 4*15, writers...) // A kill may repeat one burst of each writer.
	})
}

func TestANameOutlivesAllTheExchangesThatStoredIt(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{MaxAgeMillis: 3000}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		replace := func(id int) {
			must(t, c.AddExchange(t.Context(), queue, ""))
			must(t, c.RemoveExchange(t.Context(), queue, id))
			awaitExchangeCount(t, c, 1)
		}
		publishKeys(t, c, "a b")
		expectRest(t, c, "a b")
		replace(1)
		publishKeys(t, c, "c")
		expectRest(t, c, "c")

		publishKeys(t, c, "unread")
		replace(2)
		publishKeys(t, c, "d")
		s := subscribeNamed(t, c, client.SubscriberConfig{UntilEnd: true})
		if got := readKeys(t, s, 0); strings.Count(got, "(gap: ") != 1 || !slices.Contains(strings.Fields(got), "d") {
			t.Fatalf("read %q, want one gap and d", got)
		}
		must(t, s.Close())
		replace(3)
		expectRest(t, c, "")
	})
}

func TestACutOffReaderIsDisplacedAndBecomesTheStandby(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		f := &fleet{cluster: cluster}
		first, second := f.start(t), f.start(t)
		expectStats(t, c, client.NamedSubscriberStats{Attached: true, Standbys: 1})
		writers := slowWriters(t, c, 1)
		f.awaitFlow(t, writers...)
		expectTakeover(t, second, func() { cluster.Network().SetDown(first.addr, true) })

		handled := first.handled.Load()
		cluster.Network().SetDown(first.addr, false)
		testkit.Eventually(t, "the first is a standby", first.waited.Load)
		if n := first.handled.Swap(0) - handled; n != 0 {
			t.Errorf("the displaced reader has handled %d more messages", n)
		}
		expectTakeover(t, first, func() { _ = second.sub.Close() })
		f.expectNoLoss(t, 5, writers...)
	})
}

func TestAReaderWithoutALeaseYieldsAndCommitsNothing(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		addr := netip.MustParseAddr("127.99.0.1")
		remote := connect(t, cluster, func(config *client.Config) { config.Dial = cluster.Network().Process(addr).Dial })
		first := subscribeNamed(t, remote, client.SubscriberConfig{})
		second := subscribeNamed(t, c, client.SubscriberConfig{})
		publishKeys(t, c, "a b c")
		expectKeys(t, first, "a")
		if got := readKeys(t, second, 1); got != "" { // This takes long, and the first is busy with a meanwhile.
			t.Fatalf("the standby of a busy reader has read %q", got)
		}

		cluster.Network().SetDown(addr, true)
		expectKeys(t, second, "a b")
		must(t, second.Commit(t.Context()))
		if first.Buffered() {
			t.Error("a reader without a lease has more to yield")
		}
		cluster.Network().SetDown(addr, false)
		for range 2 { // The second time, the old lease's connections have ended.
			if err := first.Commit(t.Context()); !errors.Is(err, client.ErrDisplaced) {
				t.Errorf("Commit returned %v", err)
			}
			time.Sleep(10 * time.Second)
		}
		must(t, second.Abort())
		expectKeys(t, first, "c")
	})
}

func TestAChangeOfLeaderLeavesTheNameWithItsReader(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, threeHosts, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		awaitReplicas(t, c, 3)
		f := &fleet{cluster: cluster}
		active, standby := f.start(t), f.start(t)
		writers := slowWriters(t, c, 1)
		leader := func() *testkit.Node {
			host := describe(t, c).Exchanges[0].Host
			return cluster.Hosts()[slices.IndexFunc(cluster.Hosts(), func(n *testkit.Node) bool { return n.Name() == host })]
		}
		for _, fault := range []fault{killing, freezing} {
			node := leader()
			fault.fail(node)
			f.awaitFlow(t, writers...)
			time.Sleep(takeoverLimit)
			fault.revive(node)
			awaitReplicas(t, c, 3)
		}
		expectTakeover(t, standby, func() { // A Close in the middle of a planned change repeats nothing.
			var stopping sync.WaitGroup
			defer stopping.Wait()
			stopping.Go(leader().Stop)
			if err := active.sub.Close(); err != nil {
				t.Error(err)
			}
		})
		f.expectNoLoss(t, 0, writers...)
	})
}

func TestANameIsRewoundAndRemovedWhileItIsAttached(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		publishKeys(t, c, "a b c")
		must(t, c.AddExchange(t.Context(), queue, ""))
		s := subscribeNamed(t, c, client.SubscriberConfig{From: client.FromStart})
		expectKeys(t, s, "a")
		afterA := s.Position()
		for _, rewind := range []struct {
			to   client.Start
			want string
		}{{client.FromLatest(1), "c"}, {client.FromStart, "a b"}, {afterA, "b c"}} {
			must(t, c.RewindSubscriber(t.Context(), queue, subscriberName, rewind.to))
			expectKeys(t, s, rewind.want)
		}

		standby := subscribeNamed(t, c, client.SubscriberConfig{})
		must(t, c.RemoveSubscriber(t.Context(), queue, subscriberName))
		ignore := func(client.Message, *client.Gap) error { return nil }
		for _, err := range []error{
			s.Handle(t.Context(), ignore), standby.Handle(t.Context(), ignore),
			c.RemoveSubscriber(t.Context(), queue, subscriberName), c.RewindSubscriber(t.Context(), queue, subscriberName, nil),
		} {
			if !errors.Is(err, client.ErrNoSubscriber) {
				t.Errorf("got %v, want ErrNoSubscriber", err)
			}
		}
		must(t, errors.Join(s.Close(), standby.Close()))
		if names := describe(t, c).Subscribers; len(names) > 0 {
			t.Errorf("the queue still has %+v", names)
		}
		expectRest(t, c, "a b c")
	})
}

func TestLagFollowsFiltersRestartsAndRetention(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		s := subscribeNamed(t, c, client.SubscriberConfig{Patterns: []string{"eu.*"}, ManualCommit: true})
		publishKeys(t, c, "eu.1 us.1 eu.1.1 us.2")
		expectStats(t, c, client.NamedSubscriberStats{Lag: 4, Attached: true})
		expectKeys(t, s, "eu.1")
		must(t, s.Commit(t.Context()))
		expectKeys(t, s, "")
		expectStats(t, c, client.NamedSubscriberStats{Attached: true})

		var writes atomic.Int64
		cluster.Node(0).Machine().Disk().SetHook(func(_ faultfs.Op, path string) error {
			if strings.Contains(path, "queues") && strings.HasSuffix(path, ".seg") {
				writes.Add(1)
			}
			return nil
		})
		expectKeys(t, s, "")
		if writes.Load() != 0 {
			t.Errorf("an idle subscriber has used the log %d times", writes.Load())
		}
		must(t, s.Close())

		publishKeys(t, c, "a b c")
		cluster.Node(0).Stop()
		cluster.Node(0).Start()
		expectStats(t, c, client.NamedSubscriberStats{Lag: 3})
		must(t, c.SetStorage(t.Context(), queue, client.Storage{MaxAgeMillis: 3000}))
		expectStats(t, c, client.NamedSubscriberStats{Missed: 3})
		publishKeys(t, c, "d")
		expectRest(t, c, "(gap: missed 3 messages from Exchange 1) d")
		if err := c.RewindSubscriber(t.Context(), queue, subscriberName, s.Position()); !errors.Is(err, client.ErrTrimmed) {
			t.Errorf("a rewind to a deleted message returned %v", err)
		}
		expectRest(t, c, "(gap: missed 3 messages from Exchange 1) d")
	})
}

func TestWhatCannotBeReadSaysWhy(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, _ *testkit.Cluster, c *client.Client) {
		for want, config := range map[string]client.SubscriberConfig{
			"named subscriber needs a durable": {Name: "n"},
			"read to its end":                  {UntilEnd: true},
			"nothing to replay":                {From: client.FromLatest(1)},
			"cannot sample":                    {Name: "n", Sample: 2},
			"with a name":                      {ManualCommit: true},
			"1 to 128":                         {Name: strings.Repeat("n", 129)},
			"pattern":                          {Patterns: []string{">.a"}},
		} {
			config.Queue = queue
			if _, err := c.SubscribeWith(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
		_, listErr := c.Subscribers(t.Context(), queue)
		_, readErr := c.StoredMessage(t.Context(), queue, 1, 1)
		for _, err := range []error{listErr, readErr, c.RewindSubscriber(t.Context(), queue, "n", nil), c.RemoveSubscriber(t.Context(), queue, "n")} {
			if !errors.Is(err, client.ErrTransient) {
				t.Errorf("got %v, want ErrTransient", err)
			}
		}
	})
}

func TestANameIsReadBySubscribersAndSteeredByAdmins(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, testkit.Options{Secure: true}, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, admin *client.Client) {
		publishing, subscribing := oneRightEach(cluster)
		observing := cluster.ClientAs(cluster.AddUser("observer", client.Rights{Observe: []string{queue}}))
		publishKeys(t, publishing, "a")
		expectRest(t, subscribing, "a")
		expectStats(t, observing, client.NamedSubscriberStats{})

		_, err := observing.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, Name: subscriberName})
		expectDenial(t, "reading", err, "subscribe")
		_, err = observing.StoredMessage(t.Context(), queue, 1, 1)
		expectDenial(t, "showing a message", err, "subscribe")
		_, err = publishing.Subscribers(t.Context(), queue)
		expectDenial(t, "listing", err, "observe")
		expectDenial(t, "rewinding", subscribing.RewindSubscriber(t.Context(), queue, subscriberName, client.FromStart), "admin")
		expectDenial(t, "removing", subscribing.RemoveSubscriber(t.Context(), queue, subscriberName), "admin")
		expectRest(t, admin, "")
	})
}
