// Package simulation runs whole clusters under faults in simulated time. docs/contributing.md says
// how to use it.
package simulation

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/test/faults"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed")
	seeds      = flag.Uint64("seeds", 1, "how many seeds to run")
	faultCount = flag.Int("faults", 10, "how many faults each seed injects")
	expectLoss = flag.Bool("expect-loss", false, "only isolate and kill the leader, and succeed if the checker reports loss")
	moveCount  = flag.Int("moves", 4, "how many splits and merges each seed of the keyed run has")
	expectFlaw = flag.String("expect-flaw", "", "the build tag of a flaw; the keyed run succeeds if the checker reports that")
)

// unit keeps the large messages cheap, and the queue small enough to rotate and trim often.
const unit = 128 << 10

func TestSimulation(t *testing.T) { runSeeds(t, faults.Run) }

func TestKeyedSimulation(t *testing.T) { runSeeds(t, faults.RunKeyed) }

func runSeeds(t *testing.T, run func(context.Context, faults.Cluster, faults.Options) (any, error)) {
	t.Helper()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			options := testkit.Options{Hosts: faults.HostCount, GCMs: faults.GCMCount, Secure: seed%4 == 0, Configure: configure}
			testkit.Simulate(t, options, func(t *testing.T, c *testkit.Cluster) {
				logf := func(format string, args ...any) {
					t.Helper()
					t.Log(time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
				}
				_, err := run(t.Context(), newCluster(c), faults.Options{
					Seed: seed, Faults: *faultCount, ExpectLoss: *expectLoss, Moves: *moveCount, ExpectFlaw: *expectFlaw,
					Unit: unit, Pace: 200 * time.Millisecond, Logf: logf,
				})
				if err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func configure(_ int, o *settings.Options) { o.RebuildAfter, o.DiskReserve = 2*time.Second, 24*unit }
