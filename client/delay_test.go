package client_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// publishEach publishes messages whose key is their payload, and returns their places.
func publishEach(t *testing.T, c *client.Client, messages ...client.Outgoing) (places []client.Place) {
	t.Helper()
	p, err := c.Publisher(t.Context(), queue)
	must(t, err)
	for _, m := range messages {
		m.Payload = m.Key
		place, err := p.PublishAndWait(t.Context(), m)
		must(t, err)
		places = append(places, place)
	}
	must(t, p.Close())
	return places
}

func leaderNode(t *testing.T, cluster *testkit.Cluster, c *client.Client) *testkit.Node {
	t.Helper()
	name := describe(t, c).Exchanges[0].Host
	return cluster.Hosts()[slices.IndexFunc(cluster.Hosts(), func(n *testkit.Node) bool { return n.Name() == name })]
}

func TestHeadersAndPlacesReachASubscriber(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]*client.Storage{"transient": nil, "durable": {}} {
		t.Run(name, func(t *testing.T) {
			testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
				c := createQueue(t, cluster, storage)
				sub := from(t, c, nil, "k")
				places := publishEach(t, c,
					client.Outgoing{Key: []byte("k1"), Headers: client.Headers{"Trace": "a1", "empty": ""}},
					client.Outgoing{Key: []byte("other"), Headers: client.Headers{"trace": "a2"}}, client.Outgoing{Key: []byte("k3")})
				want := []client.Headers{{"trace": "a1", "empty": ""}, nil}
				for m, err := range sub.Messages(t.Context()) {
					must(t, err)
					place := client.Place{Exchange: m.Exchange, Offset: m.Offset, Time: m.Time}
					if !maps.Equal(m.Headers(), want[0]) || m.Header("TRACE") != want[0]["trace"] || place != places[0] || m.Exchange != 1 ||
						(m.Offset > 0) != (storage != nil) {
						t.Errorf("got %v at %+v, want %v at %+v", m.Headers(), place, want[0], places[0])
					}
					if len(want) == 1 {
						break
					}
					want, places = want[1:], places[2:]
				}
			})
		})
	}
}

func TestAPublishThatFailsSaysWhyAndWhetherTheMessageMayArrive(t *testing.T) {
	t.Parallel()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		for cause, m := range map[string]client.Outgoing{
			"needs a durable queue": {TTL: time.Second}, "--durable": {Delay: time.Second}, "negative": {TTL: -1},
			"over the limit of a year": {Delay: client.MaxDelay + 1}, "limit of a delay is a year": {At: time.Now().AddDate(2, 0, 0)},
			"expired already": {At: time.Now().Add(-time.Hour), TTL: time.Minute},
			"not both":        {Delay: 1, At: time.Now()}, "header name": {Headers: client.Headers{"a:b": ""}},
		} {
			expectError(t, p.PublishWith(t.Context(), m), cause)
		}
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		sub := from(t, c, nil)
		if _, err := p.PublishAndWait(cancelled, client.Outgoing{Payload: []byte("cancelled")}); !errors.Is(err, context.Canceled) || errors.Is(err, client.ErrInDoubt) {
			t.Errorf("with a context that had ended, got %v", err)
		}
		must(t, p.Publish(t.Context(), nil, []byte("next")))
		expectNext(t, sub, "next")

		cluster.Node(0).Freeze()
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = p.PublishAndWait(brief, client.Outgoing{Payload: []byte("late")})
		expectIs(t, err, client.ErrInDoubt)
		cluster.Node(0).Thaw()
		expectNext(t, sub, "late")
		must(t, p.Close())
		_, err = c.PurgeQueue(t.Context(), queue, time.Time{})
		expectIs(t, err, client.ErrTransient)
	})
}

func TestReceiptsKeepTheirPlacesThroughLostConfirms(t *testing.T) {
	t.Parallel()
	simulateDurableQueue(t, threeHosts, client.Storage{}, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		awaitReplicas(t, c, 3)
		for _, a := range cluster.Hosts() { // The followers then have many batches that their leader has not confirmed.
			for _, b := range cluster.Hosts() {
				cluster.Network().SetLink(a.Machine().Addr, b.Machine().Addr, memnet.Link{Delay: 20 * time.Millisecond})
			}
		}
		const callers, each = 20, 20
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		other := newWriter(t, c, 0, "other", 100).stream(t, 1, 5*time.Millisecond)
		places := make([]client.Place, callers*each)
		var publishing sync.WaitGroup
		for caller := range callers {
			publishing.Go(func() {
				time.Sleep(time.Duration(caller) * 2 * time.Millisecond)
				for n := caller * each; n < (caller+1)*each; n++ {
					var err error
					places[n], err = p.PublishAndWait(t.Context(), client.Outgoing{Key: []byte("k"), Payload: []byte(strconv.Itoa(n))})
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		time.Sleep(300 * time.Millisecond)
		leaderNode(t, cluster, c).Kill()
		publishing.Wait()
		finish(t, other)
		sub := subscribe(t, c, client.SubscriberConfig{From: client.FromStart, Prefixes: []string{"k"}}).sub
		read := 0
		for m, err := range sub.Messages(t.Context()) {
			must(t, err)
			read++
			if n, _ := strconv.Atoi(string(m.Payload)); places[n] != (client.Place{Exchange: m.Exchange, Offset: m.Offset, Time: m.Time}) {
				t.Errorf("message %d is at %d since %v, and its receipt says %+v", n, m.Offset, m.Time, places[n])
			}
			if read == len(places) {
				break
			}
		}
	})
}

func TestDelayedMessagesOutliveTheirLeaderRetentionAndAScaleIn(t *testing.T) {
	t.Parallel()
	storage := client.Storage{MaxAgeMillis: 10_000, MaxBytes: 1 << 20}
	simulateDurableQueue(t, threeHosts, storage, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		awaitReplicas(t, c, 3)
		const count = 1000
		sub, due := from(t, c, nil, "k"), time.Now().Add(40*time.Second)
		p, err := c.Publisher(t.Context(), queue)
		must(t, err)
		for n := range count { // The later half is due first, and each half all at once.
			m := client.Outgoing{Key: []byte("k"), Payload: []byte(strconv.Itoa(n)), At: due.Add(time.Second - time.Duration(2*n/count)*time.Second)}
			must(t, p.PublishWith(t.Context(), m))
			must(t, p.Publish(t.Context(), []byte("filler"), make([]byte, 800)))
		}
		must(t, p.Close())
		awaitStored(t, c, "retention has passed them", func(x client.ExchangeStats) bool { return x.DelayedMessages == count && x.StoredMessages == 0 })
		leader := leaderNode(t, cluster, c)
		leader.Kill()
		leader.Start()
		must(t, c.AddExchange(t.Context(), queue, ""))
		awaitExchanges(t, c, 2)
		must(t, c.RemoveExchange(t.Context(), queue, 1))

		ctx, cancel := context.WithDeadline(t.Context(), due.Add(30*time.Second))
		defer cancel()
		got := 0
		for m, err := range sub.Messages(ctx) {
			if _, isGap := errors.AsType[*client.Gap](err); isGap && got == 0 { // Nothing was read while retention took the filler.
				continue
			}
			must(t, err)
			late := time.Since(due.Add(time.Duration(2*got/count) * time.Second))
			if want := strconv.Itoa((got + count/2) % count); string(m.Payload) != want || late < 0 || late > 100*time.Millisecond {
				t.Fatalf("got %s, %v late, and want %s", m.Payload, late, want)
			}
			got++
		}
		if got != count {
			t.Errorf("got %d messages, want %d", got, count)
		}
		awaitExchanges(t, c, 1)
	})
}

func TestAMessagePastItsTTLIsSkippedAndCountedOnce(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		publishEach(t, c,
			client.Outgoing{Key: []byte("short"), TTL: time.Second}, client.Outgoing{Key: []byte("long"), TTL: time.Hour},
			client.Outgoing{Key: []byte("fails"), TTL: 5 * time.Second}, client.Outgoing{Key: []byte("due"), Delay: 2 * time.Second, TTL: 2 * time.Second})
		expectNext(t, from(t, c, client.FromStart), "short", "long", "fails")
		time.Sleep(3 * time.Second)
		expectNext(t, from(t, c, client.FromStart), "long", "fails", "due")
		s := newSeen()
		startWorker(t, c, client.WorkerConfig{}, func(_ context.Context, job *client.Job) ([]byte, error) {
			s <- *job
			if string(job.Key) == "fails" {
				return nil, client.RetryAfter(3*time.Second, nil)
			}
			return nil, nil
		})
		s.expect(t, "long#1", "fails#1", "due#1")
		awaitJobsDone(t, c, 0)
		s.expectNone(t)
		awaitStored(t, c, "two have expired", func(x client.ExchangeStats) bool { return x.ExpiredMessages == 2 })
		time.Sleep(time.Second)
		cluster.Node(0).Stop()
		cluster.Node(0).Start()
		submit(t, c, "last")
		expectNext(t, from(t, c, client.FromStart), "long", "last")
		awaitStored(t, c, "three have expired", func(x client.ExchangeStats) bool { return x.ExpiredMessages == 3 })
	})
}

func TestAPurgeDeletesWhatWaitsAndSparesRunningAndDeadJobs(t *testing.T) {
	t.Parallel()
	simulateJobs(t, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		ctx, s, release := t.Context(), newSeen(), make(chan struct{})
		startWorker(t, c, client.WorkerConfig{Concurrency: 1}, func(_ context.Context, job *client.Job) ([]byte, error) {
			s <- *job
			switch fmt.Sprint(string(job.Key), job.Attempt) {
			case "dead1":
				return nil, client.Permanent(nil)
			case "retry1":
				return nil, client.RetryAfter(10*time.Second, nil)
			case "running1":
				<-release
				return nil, errors.New("again")
			}
			return nil, nil
		})
		submit(t, c, "dead", "retry", "running", "waiting")
		s.expect(t, "dead#1", "retry#1", "running#1")
		time.Sleep(time.Second)
		between := time.Now()
		publishEach(t, c, client.Outgoing{Key: []byte("newer")}, client.Outgoing{Key: []byte("delayed"), Delay: 5 * time.Second})
		position := expectNext(t, from(t, c, client.FromStart), "dead")

		for _, step := range []struct {
			before time.Time
			want   client.PurgeResult
		}{{between, client.PurgeResult{Messages: 4}}, {time.Time{}, client.PurgeResult{Messages: 1, Delayed: 1}}} {
			preview, previewErr := c.PreviewPurge(ctx, queue, step.before)
			if got, err := c.PurgeQueue(ctx, queue, step.before); got != step.want || preview != got || err != nil || previewErr != nil {
				t.Errorf("purged %+v after a preview of %+v, want %+v: %v, %v", got, preview, step.want, err, previewErr)
			}
		}
		close(release)
		s.expect(t, "running#2")
		time.Sleep(15 * time.Second)
		cluster.Node(0).Stop()
		cluster.Node(0).Start()
		submit(t, c, "after")
		s.expect(t, "after#1")
		expectNext(t, from(t, c, position), "gap: missed 4 messages from Exchange 1", "after")
		if dead, err := c.DeadJobs(ctx, queue, group); err != nil || len(dead) != 1 || string(dead[0].Payload) != "dead" {
			t.Errorf("the dead jobs are %+v: %v", dead, err)
		}
	})
}
