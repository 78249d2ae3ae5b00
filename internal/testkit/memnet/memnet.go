// Package memnet is a network in memory, whose streams behave like TCP's. It can delay and partition
// hosts, and it waits only in ways that let time pass in a testing/synctest bubble.
package memnet

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/roq-go/roq/internal/notify"
)

const (
	// keepAlive is how long a stream outlasts silence from the other host.
	keepAlive = 30 * time.Second
	// resendSYN is how often a dial that got no answer tries again.
	resendSYN          = time.Second
	firstEphemeralPort = 32768
)

// Network connects hosts. It is safe for concurrent use.
type Network struct {
	mu        sync.Mutex
	listeners map[netip.AddrPort]*listener
	conns     map[*conn]struct{}
	links     map[[2]netip.Addr]Link
	down      map[netip.Addr]bool
	nextPort  uint16
}

// Link is the state of the streams that one host opens to another. The zero Link is perfect.
type Link struct {
	// Delay is how long bytes take, either way.
	Delay time.Duration
	// Cut drops all packets silently.
	Cut bool
}

// New returns a network without hosts.
func New() *Network {
	return &Network{
		listeners: map[netip.AddrPort]*listener{}, conns: map[*conn]struct{}{},
		links: map[[2]netip.Addr]Link{}, down: map[netip.Addr]bool{},
	}
}

// SetLink changes the streams that from opens to to, now and later.
func (n *Network) SetLink(from, to netip.Addr, link Link) {
	n.reroute(func() { n.links[[2]netip.Addr{from, to}] = link })
}

// SetDown unplugs a host, or plugs it in again.
func (n *Network) SetDown(host netip.Addr, down bool) { n.reroute(func() { n.down[host] = down }) }

// Reset ends the streams that from has opened to to, as a router that has forgotten them would.
func (n *Network) Reset(from, to netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		if c.dialer == from && c.server == to {
			c.close()
		}
	}
}

// Heal makes every link perfect. Hosts that are down stay down.
func (n *Network) Heal() { n.reroute(func() { clear(n.links) }) }

func (n *Network) reroute(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	for c := range n.conns {
		c.setLink(n.link(c.dialer, c.server))
	}
}

func (n *Network) link(from, to netip.Addr) Link {
	link := n.links[[2]netip.Addr{from, to}]
	link.Cut = link.Cut || from != to && (n.down[from] || n.down[to])
	return link
}

func (n *Network) ephemeral(host netip.Addr) netip.AddrPort {
	n.nextPort++
	return netip.AddrPortFrom(host, firstEphemeralPort+n.nextPort%firstEphemeralPort)
}

// Process owns sockets on a host. It is a zmtp.Network.
type Process struct {
	net    *Network
	host   netip.Addr
	killed bool
}

// Process returns a new process on host.
func (n *Network) Process(host netip.Addr) *Process { return &Process{net: n, host: host} }

// Kill closes the process's sockets as its kernel would, and lets it open no more.
func (p *Process) Kill() {
	p.net.mu.Lock()
	defer p.net.mu.Unlock()
	p.killed = true
	for _, l := range p.net.listeners {
		if l.owner == p {
			l.close()
		}
	}
	for c := range p.net.conns {
		if c.owner == p {
			c.close()
		}
	}
}

// Dial opens a stream to "IP:port".
func (p *Process) Dial(ctx context.Context, addr string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(addr)
	for err == nil {
		var c *conn
		c, err = p.connect(to)
		if c != nil {
			return c, nil
		}
		if err == nil {
			select {
			case <-time.After(resendSYN):
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(to), Err: err}
}

// connect returns neither a stream nor an error while the link is cut.
func (p *Process) connect(to netip.AddrPort) (*conn, error) {
	n := p.net
	n.mu.Lock()
	defer n.mu.Unlock()
	link, l := n.link(p.host, to.Addr()), n.listeners[to]
	switch {
	case p.killed:
		return nil, syscall.ENETDOWN
	case link.Cut:
		return nil, nil
	case l == nil:
		return nil, syscall.ECONNREFUSED
	}
	from := n.ephemeral(p.host)
	near := &conn{owner: p, local: from, dialer: p.host, server: to.Addr(), link: link}
	far := &conn{owner: l.owner, local: to, dialer: p.host, server: to.Addr(), link: link, peer: near}
	near.peer = far
	n.conns[near], n.conns[far] = struct{}{}, struct{}{}
	l.backlog = append(l.backlog, far)
	l.changed.Broadcast()
	return near, nil
}

// Listen binds the port of addr on the process's host. Port 0 takes a free one.
func (p *Process) Listen(addr string) (net.Listener, error) {
	n := p.net
	n.mu.Lock()
	defer n.mu.Unlock()
	at, err := netip.ParseAddrPort(addr)
	at = netip.AddrPortFrom(p.host, at.Port())
	if at.Port() == 0 {
		at = n.ephemeral(p.host)
	}
	switch {
	case p.killed:
		err = syscall.ENETDOWN
	case n.listeners[at] != nil:
		err = syscall.EADDRINUSE
	}
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Addr: net.TCPAddrFromAddrPort(at), Err: err}
	}
	n.listeners[at] = &listener{owner: p, addr: at}
	return n.listeners[at], nil
}

type listener struct {
	owner   *Process
	addr    netip.AddrPort
	backlog []*conn
	closed  bool
	changed notify.Cond
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *listener) Accept() (net.Conn, error) {
	mu := &l.owner.net.mu
	mu.Lock()
	defer mu.Unlock()
	err := l.changed.Until(context.Background(), mu, func() bool { return l.closed || len(l.backlog) > 0 })
	if err != nil || l.closed {
		return nil, net.ErrClosed
	}
	c := l.backlog[0]
	l.backlog = l.backlog[1:]
	return c, nil
}

func (l *listener) Close() error {
	l.owner.net.mu.Lock()
	defer l.owner.net.mu.Unlock()
	l.close()
	return nil
}

func (l *listener) close() {
	if l.closed {
		return
	}
	l.closed = true
	delete(l.owner.net.listeners, l.addr)
	for _, c := range l.backlog {
		c.close()
	}
	l.changed.Broadcast()
}
