package testkit

import (
	"math/rand/v2"
	"net"
	"syscall"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/transport/address"
)

// Each node has a slot of ports, below those that the kernel gives to outgoing connections.
const (
	firstPort = 10000
	lastPort  = 32000
	slotSize  = 64
	slots     = (lastPort - firstPort) / slotSize
)

// These are the offsets of a node's ports in its slot.
const (
	claimPort = iota
	lookupPort
	adminPort
	topologyPort
	hostPort
	httpPort
	gatewayPort
	firstPlainPort = 8
)

// NodeOptions returns the options of a whole cluster on one node, with a temporary data directory
// and ports that are the test's own until it ends. The plain ports have room for seven queues.
func NodeOptions(t T) settings.Options {
	t.Helper()
	slot := claimSlot(t)
	o := settings.Defaults()
	o.DataDir, o.FoundAfter = t.TempDir(), 0
	o.LookupPort, o.AdminPort, o.TopologyPort, o.HostPort = slot+lookupPort, slot+adminPort, slot+topologyPort, slot+hostPort
	o.HTTPPort, o.GatewayPort = slot+httpPort, slot+gatewayPort
	o.PlainPorts = settings.PortRange{First: slot + firstPlainPort, Last: slot + slotSize - 1}
	return o
}

// FreeAddrs returns count "host:port" addresses on loopback, which are the test's own until it ends.
func FreeAddrs(t T, count int) (addrs []string) {
	t.Helper()
	slot := claimSlot(t)
	for i := range count {
		addrs = append(addrs, address.Join("127.0.0.1", slot+claimPort+1+i))
	}
	return addrs
}

// claimSlot holds a listener on a slot's first port, which keeps other test binaries out of it too.
func claimSlot(t T) int {
	t.Helper()
	for _, i := range rand.Perm(slots) { // A random order lets a slot rest between two tests.
		slot := firstPort + i*slotSize
		claim, err := net.Listen("tcp", address.Join("127.0.0.1", slot+claimPort))
		if err != nil {
			continue
		}
		t.Cleanup(func() { claim.Close() })
		if allFree(slot+claimPort+1, slot+slotSize-1) {
			return slot
		}
	}
	t.Fatalf("no %d ports in a row are free from %d to %d", slotSize, firstPort, lastPort)
	return 0
}

func allFree(first, last int) bool {
	for port := first; port <= last; port++ {
		if !canBind(port) {
			return false
		}
	}
	return true
}

// canBind reports whether a port is free. It does not listen, since a child that is being forked
// would share the socket, and keep the port from its node.
func canBind(port int) bool {
	syscall.ForkLock.RLock() // The socket is not marked close-on-exec.
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}
