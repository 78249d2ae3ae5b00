// Package faults puts a cluster under load and seeded faults, and checks what its clients saw. The
// torture gives it real processes, and the simulation gives it a cluster in memory.
package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	// HostCount is how many hosts a cluster has.
	HostCount = 4
	// GCMCount is how many of the first hosts run a GCM too.
	GCMCount = 3
	// awaitLimit bounds each wait for the cluster.
	awaitLimit = 45 * time.Second
)

// Cluster is what a run needs of the cluster under test, whose hosts listen on the default ports.
type Cluster interface {
	// Hosts returns HostCount hosts, which are running.
	Hosts() []Host
	// ClientConfig says how an admin connects. Its GCMs are left to the run.
	ClientConfig() client.Config
	// Cut silently drops the packets of the connections that from opens to to.
	Cut(from, to Host) error
	// Heal ends all faults of the network.
	Heal() error
	// Stop shuts all hosts down, and fails unless each ends cleanly.
	Stop() error
}

// Host is one machine with its roqd.
type Host interface {
	IP() string
	// Start does not wait for roqd to be ready, and Kill is SIGKILL.
	Start() error
	Kill() error
	// ShutDown is SIGTERM. Start follows.
	ShutDown() error
	// Freeze silences the host until Thaw.
	Freeze() error
	Thaw() error
	// CheckAlive fails if roqd has ended by itself, which no fault excuses.
	CheckAlive() error
	// Data returns the file system and the path of the data directory.
	Data() (vfs.FS, string)
	// FillDisk takes the disk's last byte, and all that comes free, until release is called.
	FillDisk(context.Context) (release func() error, _ error)
}

// SimulatedHost is a Host that can suffer the faults which are hard to stage on a real one.
type SimulatedHost interface {
	Host
	// CutPower stops the machine in the middle of its work, and loses what random chooses of its
	// unsynced writes. Start follows.
	CutPower(random *rand.Rand)
	StepClock(time.Duration)
	// Delay slows the connections to and from the host, until [Cluster.Heal].
	Delay(time.Duration)
}

// cluster is the cluster under test, with the settings of the run. Like a test, a run ends at its
// first fatal error, through its scope.
type cluster struct {
	Cluster
	Options
	scope  *testkit.Scope
	hosts  []Host
	client *client.Client
	began  time.Time
	// identify returns the name of a message, or zero if no publisher of the run has made it.
	identify func(client.Message) message
	// currentFault names the fault in progress, for the report of a failure.
	currentFault string
}

func (c *cluster) must(err error)        { c.scope.Must(err) }
func (c *cluster) sleep(d time.Duration) { c.must(clock.Sleep(c.scope.Context(), d)) }

func (c *cluster) isSimulated() bool {
	_, simulated := c.hosts[0].(SimulatedHost)
	return simulated
}

// now returns the time since the run began.
func (c *cluster) now() time.Duration { return time.Since(c.began) }

// report fails the run if err is not nil, and lets it go on to record more.
func (c *cluster) report(err error) {
	if err != nil {
		c.scope.Errorf("%w", err)
	}
}

// startEach calls work in count goroutines, until stop is called or the run ends.
func (c *cluster) startEach(count int, work func(ctx context.Context, i int)) (stop func()) {
	return c.scope.Background(func(ctx context.Context) {
		var running sync.WaitGroup
		for i := range count {
			running.Go(func() { work(ctx, i) })
		}
		running.Wait()
	})
}

// gcms returns the address of each GCM.
func (c *cluster) gcms() []string { return addresses(c.hosts[:GCMCount]) }

func (c *cluster) connect(ctx context.Context, gcms ...string) (*client.Client, error) {
	config := c.ClientConfig()
	config.GCMs = strings.Join(gcms, ",")
	return config.Connect(ctx)
}

func (c *cluster) without(h Host) []Host {
	return slices.DeleteFunc(slices.Clone(c.hosts), func(other Host) bool { return other == h })
}

func addresses(hosts []Host) (all []string) {
	for _, h := range hosts {
		all = append(all, h.IP())
	}
	return all
}

// await is [cluster.poll] for what must happen within awaitLimit.
func (c *cluster) await(what string, check func(context.Context) error) {
	c.must(c.poll(awaitLimit, what, check))
}

// poll calls check until it returns nil. If limit passes first, it returns the last error of check.
func (c *cluster) poll(limit time.Duration, what string, check func(context.Context) error) error {
	ctx, deadline := c.scope.Context(), time.Now().Add(limit)
	for wait := 20 * time.Millisecond; ; wait = min(wait*3/2, 250*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := check(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) || clock.Sleep(ctx, wait) != nil {
			return fmt.Errorf("waiting until %s: %w", what, err)
		}
	}
}
