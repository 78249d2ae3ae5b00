package roqtest

import (
	"math"
	"math/rand/v2"
	"net"
	"sync"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// loopback is a broker's network. A port that was found free and then released could be taken by another test,
// so it keeps each port's listener until the broker asks for that.
type loopback struct {
	zmtp.TCP

	mu       sync.Mutex
	reserved map[string]net.Listener // by address
}

// reserve sets each of ports to a free one.
func (l *loopback) reserve(ports ...*int) error {
	l.reserved = map[string]net.Listener{}
	for _, port := range ports {
		listener, err := l.TCP.Listen("127.0.0.1:0")
		if err != nil {
			return err
		}
		l.reserved[listener.Addr().String()] = listener
		*port = listener.Addr().(*net.TCPAddr).Port
	}
	return nil
}

func (l *loopback) Listen(addr string) (net.Listener, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	listener, isReserved := l.reserved[addr]
	if !isReserved {
		return l.TCP.Listen(addr)
	}
	delete(l.reserved, addr)
	return listener, nil
}

// close frees the ports that the broker has not asked for.
func (l *loopback) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, listener := range l.reserved {
		listener.Close()
	}
}

// plainPorts returns a range among the ports that no service owns. A host passes over those that are in use. The
// range starts at random, so that a socket which an earlier test left open is unlikely to reach this broker.
func plainPorts() settings.PortRange {
	const firstDynamicPort, starts = 49152, 8192
	return settings.PortRange{First: firstDynamicPort + rand.IntN(starts), Last: math.MaxUint16}
}
