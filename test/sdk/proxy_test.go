package sdk_test

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// proxy stands in front of a gateway, and loses packets on demand.
type proxy struct {
	addr string
	// A connection that loses bytes in a direction never carries any again, not even its close.
	dropRequests, dropAnswers atomic.Bool

	mu    sync.Mutex
	conns []net.Conn
}

func startProxy(t *testing.T, target string) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &proxy{addr: listener.Addr().String()}
	var accepting, relays sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				client.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, client, server)
			p.mu.Unlock()
			relays.Go(func() { relay(server, client, &p.dropRequests) })
			relays.Go(func() { relay(client, server, &p.dropAnswers) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		accepting.Wait()
		p.cut()
		relays.Wait()
	})
	return p
}

func relay(to, from net.Conn, drop *atomic.Bool) {
	buffer := make([]byte, 32<<10)
	for broken := false; ; {
		n, err := from.Read(buffer)
		broken = broken || drop.Load()
		if !broken && err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			if !broken {
				to.Close()
			}
			return
		}
	}
}

func (p *proxy) silence(silent bool) {
	p.dropRequests.Store(silent)
	p.dropAnswers.Store(silent)
}

// cut closes every connection.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		conn.Close()
	}
	p.conns = nil
}
