package client_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

// The longest that messages may stop when a transient queue loses its only host.
const afterCrash, afterSilence = 1500 * time.Millisecond, 3500 * time.Millisecond

// trickle starts a writer of 50 messages a second.
func trickle(t *testing.T, c *client.Client) *writer {
	t.Helper()
	return newWriter(t, c, 0, "k", 100).stream(t, 1, 20*time.Millisecond)
}

// leaderOfGCMs returns the node whose GCM leads, and another.
func leaderOfGCMs(t *testing.T, cluster *testkit.Cluster) (leader, follower *testkit.Node) {
	t.Helper()
	members, err := cluster.Client().GCMs(t.Context())
	must(t, err)
	for _, n := range cluster.Hosts() {
		if slices.ContainsFunc(members, func(m client.GCM) bool { return m.Host == n.Name() && m.Role == "leader" }) {
			leader = n
		} else {
			follower = n
		}
	}
	return leader, follower
}

func TestAFailoverIsQuickAndKnownSubscribersMissNothingOfTheNewExchange(t *testing.T) {
	t.Parallel()
	for limit, fault := range map[time.Duration]fault{afterCrash: killing, afterSilence: freezing} {
		for _, leads := range []bool{false, true} {
			t.Run(fmt.Sprintf("within %v, the host leads the GCMs: %v", limit, leads), func(t *testing.T) {
				t.Parallel()
				options := threeGCMs
				options.Secure = leads // A secured dial waits longest for a silent GCM.
				testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
					leader, victim := leaderOfGCMs(t, cluster)
					if leads {
						victim = leader
					}
					c := connect(t, cluster, func(config *client.Config) { // It asks the victim first.
						others := slices.DeleteFunc(strings.Split(config.GCMs, ","), func(gcm string) bool { return gcm == victim.LookupAddr() })
						config.GCMs = victim.LookupAddr() + "," + strings.Join(others, ",")
					})
					must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Host: victim.Name()}))
					known, w := subscribe(t, c, client.SubscriberConfig{}).start(t), trickle(t, c)
					var working sync.WaitGroup
					t.Cleanup(working.Wait)
					working.Go(func() {
						config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queue, Name: "g"}}
						_ = c.Work(t.Context(), config, func(context.Context, *client.Job) ([]byte, error) { return nil, nil }) // Only its return to the queue matters.
					})
					time.Sleep(time.Second)
					uncounted := subscribe(t, c, client.SubscriberConfig{}).start(t)
					uncounted.awaitFlow(t, w)
					skippedAtFirst := uncounted.outcome().Skipped

					fault.fail(victim)
					failed := time.Now()
					known.awaitFlow(t, w)
					if pause := time.Since(failed); pause > limit {
						t.Errorf("messages stopped for %v", pause)
					}
					finish(t, w)
					time.Sleep(time.Second) // The gap may follow the new Exchange's first messages.
					for r, skipped := range map[*reader]int64{known: 0, uncounted: skippedAtFirst} {
						// One message may have been in the lost Exchange.
						if got := r.awaitLast(t, w); got.Skipped > skipped+1 || got.Dropped > 0 || got.OutOfOrder > 0 || got.UnknownGaps != 1 {
							t.Errorf("got %+v, want all that the new Exchange took, and one gap", got)
						}
					}
				})
			})
		}
	}
}

func TestAFailoverWaitsForASlowSubscriberAndNoNewcomerTakesItsPlace(t *testing.T) {
	t.Parallel()
	simulateQueue(t, twoHosts, func(t *testing.T, cluster *testkit.Cluster, c *client.Client) {
		var isSlow atomic.Bool
		slow := connect(t, cluster, func(config *client.Config) {
			config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
				if isSlow.Load() && strings.HasPrefix(addr, cluster.Node(1).Name()+":") {
					time.Sleep(1200 * time.Millisecond)
				}
				return cluster.Dial(ctx, addr)
			}
		})
		r, w := subscribe(t, slow, client.SubscriberConfig{}).start(t), trickle(t, c)
		time.Sleep(time.Second)
		isSlow.Store(true)
		cluster.Node(0).Kill()
		subscribe(t, c, client.SubscriberConfig{}).start(t)
		r.awaitFlow(t, w)
		finish(t, w)
		if got := r.awaitLast(t, w); got.Skipped > 1 || got.Dropped > 0 {
			t.Errorf("got %+v, want all that the new Exchange took", got)
		}
	})
}

func TestAHostThatLivesIsNotLost(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(cluster *testkit.Cluster, leader, host *testkit.Node){
		"the GCMs' leader crashes":     func(_ *testkit.Cluster, leader, _ *testkit.Node) { leader.Kill() },
		"the GCMs' leader goes silent": func(_ *testkit.Cluster, leader, _ *testkit.Node) { leader.Freeze() },
		"its sessions break": func(cluster *testkit.Cluster, leader, host *testkit.Node) {
			for range 10 {
				cluster.Network().Reset(host.Machine().Addr, leader.Machine().Addr)
				time.Sleep(200 * time.Millisecond)
			}
		},
		"its session breaks, and it cannot dial for a while": func(cluster *testkit.Cluster, leader, host *testkit.Node) {
			cluster.Network().Reset(host.Machine().Addr, leader.Machine().Addr)
			cluster.Network().SetLink(host.Machine().Addr, leader.Machine().Addr, memnet.Link{Cut: true})
			time.Sleep(time.Second)
			cluster.Network().Heal()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testkit.Simulate(t, threeGCMs, func(t *testing.T, cluster *testkit.Cluster) {
				c := cluster.Client()
				leader, host := leaderOfGCMs(t, cluster)
				must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: queue, Host: host.Name()}))
				r, w := subscribe(t, c, client.SubscriberConfig{}).start(t), trickle(t, c)
				disturb(cluster, leader, host)
				time.Sleep(longSilence)
				if texts := strings.Join(eventTexts(t, c, client.EventHost), "\n"); strings.Contains(texts, "lost the host "+host.Name()) {
					t.Errorf("a live host was declared lost: %s", texts)
				}
				finish(t, w)
				r.expectAll(t, w)
			})
		})
	}
}
