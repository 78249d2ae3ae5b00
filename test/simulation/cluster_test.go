package simulation

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/faultfs"
	"github.com/roq-go/roq/internal/testkit/memnet"
	"github.com/roq-go/roq/test/faults"
)

const (
	// latency keeps messages in flight for long enough that a fault can strike them.
	latency = 500 * time.Microsecond
)

// cluster is a simulated [faults.Cluster]. The test kit fails the test itself, so no method has an error to return.
type cluster struct {
	*testkit.Cluster
	hosts []*host
}

func newCluster(under *testkit.Cluster) *cluster {
	c := &cluster{Cluster: under}
	for i := range faults.HostCount {
		c.hosts = append(c.hosts, &host{cluster: c, node: under.Node(i), Machine: under.Node(i).Machine()})
	}
	c.setDelays(nil, latency)
	return c
}

func (c *cluster) Hosts() (all []faults.Host) {
	for _, h := range c.hosts {
		all = append(all, h)
	}
	return all
}

func (c *cluster) Cut(from, to faults.Host) error {
	c.Network().SetLink(from.(*host).Addr, to.(*host).Addr, memnet.Link{Cut: true})
	return nil
}

func (c *cluster) Heal() error {
	c.setDelays(nil, latency)
	return nil
}

// setDelays sets the links of one host, or with nil all links.
func (c *cluster) setDelays(of *host, delay time.Duration) {
	for _, to := range c.hosts {
		if of == nil || to == of {
			c.Network().SetLink(c.ClientAddr(), to.Addr, memnet.Link{Delay: delay})
		}
		for _, from := range c.hosts {
			if from != to && (of == nil || from == of || to == of) {
				c.Network().SetLink(from.Addr, to.Addr, memnet.Link{Delay: delay})
			}
		}
	}
}

func (c *cluster) Stop() error {
	var stopping sync.WaitGroup
	for _, h := range c.hosts {
		stopping.Go(h.node.Stop)
	}
	stopping.Wait()
	return nil
}

// host is a [faults.SimulatedHost].
type host struct {
	*testkit.Machine
	cluster *cluster
	node    *testkit.Node
}

func do(action func()) error {
	action()
	return nil
}

func (h *host) IP() string                { return h.Addr.String() }
func (h *host) Start() error              { return do(h.node.Launch) }
func (h *host) Kill() error               { return do(h.node.Kill) }
func (h *host) Freeze() error             { return do(h.node.Freeze) }
func (h *host) Thaw() error               { return do(h.node.Thaw) }
func (h *host) ShutDown() error           { return do(h.node.Stop) }
func (h *host) Delay(delay time.Duration) { h.cluster.setDelays(h, delay) }
func (h *host) Data() (vfs.FS, string)    { return h.Disk().Process(), testkit.DataDir }

// CheckAlive has nothing to add: a node that has ended is not ready, and its stop reports why.
func (h *host) CheckAlive() error { return nil }

// CutPower strikes at one of the disk's next few calls, since no time passes between a write and its sync.
func (h *host) CutPower(random *rand.Rand) {
	var once sync.Once
	done := make(chan struct{})
	cut := func() {
		once.Do(func() {
			h.Machine.CutPower(random)
			close(done)
		})
	}
	var calls atomic.Int64
	calls.Store(1 + random.Int64N(12))
	h.Disk().SetHook(func(faultfs.Op, string) error {
		if calls.Add(-1) == 0 {
			cut()
		}
		return nil
	})
	select {
	case <-done:
	case <-time.After(time.Second):
		cut()
	}
	h.node.Kill()
}

func (h *host) FillDisk(ctx context.Context) (release func() error, _ error) {
	disk := h.Disk()
	ctx, cancel := context.WithCancel(ctx)
	var filler sync.WaitGroup
	filler.Go(func() { clock.Every(ctx, 20*time.Millisecond, func() { disk.SetCapacity(disk.Used()) }) })
	return func() error {
		cancel()
		filler.Wait()
		disk.SetCapacity(-1)
		return nil
	}, nil
}
