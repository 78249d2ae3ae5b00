package testkit

import (
	"io"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/testkit/faultfs"
	"github.com/roq-go/roq/internal/testkit/memnet"
)

const (
	// DataDir is where a simulated node keeps its data, on its [Machine.Disk].
	DataDir = "/data"
	// clientsHost is the last byte of the address that a simulated cluster's clients dial from.
	clientsHost = 250
)

// subnets numbers the simulated clusters. Each has addresses of its own, because the client
// library paces the whole process's dials by address.
var subnets atomic.Uint32

// Simulate runs test on a simulated cluster: the real nodes and clients, on a network and disks in
// memory, in a [synctest] bubble where time passes only while all goroutines wait. The test must
// reach the cluster through it, and use no real socket or process.
func Simulate(t *testing.T, options Options, test func(*testing.T, *Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		options.simulation = &simulation{network: memnet.New(), subnet: subnets.Add(1)}
		t.Cleanup(func() { time.Sleep(time.Second) }) // Timers of closed clients must fire inside the bubble.
		t.Cleanup(options.simulation.killed.Wait)
		test(t, Start(t, options))
	})
}

// simulation is what a simulated cluster has in the place of the real world.
type simulation struct {
	network *memnet.Network
	subnet  uint32
	// killed counts the nodes that are cut off from network and disk, and whose goroutines are ending.
	killed sync.WaitGroup
}

// address is on loopback, so that a test which dials it over TCP by mistake reaches no other machine.
func (s *simulation) address(host byte) netip.Addr {
	return netip.AddrFrom4([4]byte{127, 64 + byte(s.subnet>>8), byte(s.subnet), host})
}

func (s *simulation) newMachine(number int) *Machine {
	return &Machine{Addr: s.address(byte(number + 1)), simulation: s, disk: faultfs.New()}
}

// Network returns a simulated cluster's network.
func (c *Cluster) Network() *memnet.Network { return c.simulation.network }

// ClientAddr returns the address from which a simulated cluster's clients dial.
func (c *Cluster) ClientAddr() netip.Addr { return c.simulation.address(clientsHost) }

// Machine is the hardware of a simulated node. It is safe for concurrent use.
type Machine struct {
	Addr       netip.Addr
	simulation *simulation
	clockSkew  atomic.Int64
	// run and logLevel are those of the node's current or last process. Only the Node uses them.
	run      *run
	logLevel *slog.LevelVar

	mu sync.Mutex
	// disk and sockets are those of the node's current or last process.
	disk    *faultfs.FS
	sockets *memnet.Process
}

// Machine returns a simulated node's hardware.
func (n *Node) Machine() *Machine { return n.driver.(*Machine) }

// Disk returns the machine's files. A hook that is set on it lasts until the node's process ends.
func (m *Machine) Disk() *faultfs.FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.disk
}

// StepClock moves the machine's wall clock, forward or back.
func (m *Machine) StepClock(by time.Duration) { m.clockSkew.Add(int64(by)) }

// CutPower stops the machine at once, and loses a random part of what its disk has not synced. Its
// peers get no packet that says so. It may be called from a hook of the disk; [Node.Kill] must follow.
func (m *Machine) CutPower(random *rand.Rand) {
	m.simulation.network.SetDown(m.Addr, true)
	m.cutOff()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disk = m.disk.Crash(random)
}

// cutOff takes disk and sockets away from the node's process.
func (m *Machine) cutOff() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disk.Kill()
	m.sockets.Kill()
	m.disk = m.disk.Process()
}

func (m *Machine) start(_ T, o settings.Options, log io.Writer) (_ *run, err error) {
	m.logLevel = new(slog.LevelVar)
	m.logLevel.Set(o.LogLevel)
	m.run, err = runDaemon(o, m.boot(), log, m.logLevel)
	return m.run, err
}

// boot returns the environment of a new process.
func (m *Machine) boot() daemon.Environment {
	m.simulation.network.SetDown(m.Addr, false)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sockets = m.simulation.network.Process(m.Addr)
	return daemon.Environment{
		Network: m.sockets, FS: m.disk,
		Clock: func() time.Time { return time.Now().Add(time.Duration(m.clockSkew.Load())) },
		Load:  func() cluster.Load { return cluster.Load{} },
	}
}

// kill cannot stop the node's goroutines at once. So it cuts them off from network, disk and log,
// and lets them end in the background.
func (m *Machine) kill() error {
	r := m.run
	m.cutOff()
	m.logLevel.Set(slog.LevelError + 1)
	r.shutDown()
	m.simulation.killed.Go(func() { <-r.done })
	return nil
}

func (m *Machine) setFrozen(frozen bool) error {
	m.simulation.network.SetDown(m.Addr, frozen)
	return nil
}

func (m *Machine) wipe(string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.disk = faultfs.New()
	return nil
}
