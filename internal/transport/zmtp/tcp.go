package zmtp

import (
	"context"
	"net"
	"time"
)

// keepAlive finds a peer that has vanished without closing. ZMTP's PING cannot do that for ZeroMQ
// sockets: some libzmq versions drop a REQ socket that gets one.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}

// userTimeout ends a connection whose data goes unacknowledged, or whose window stays shut. Only tests
// change it.
var userTimeout = 2 * time.Minute

// Network makes byte streams. A simulation puts one in memory here.
type Network interface {
	Dial(ctx context.Context, addr string) (net.Conn, error)
	Listen(addr string) (net.Listener, error)
}

// TCP is the system's network. Its connections notice when their peer has vanished.
type TCP struct{}

// Dial implements [Network].
func (TCP) Dial(ctx context.Context, addr string) (net.Conn, error) {
	dialer := net.Dialer{KeepAliveConfig: keepAlive, Control: setUserTimeout}
	return dialer.DialContext(ctx, "tcp", addr)
}

// Listen implements [Network].
func (TCP) Listen(addr string) (net.Listener, error) {
	config := net.ListenConfig{KeepAliveConfig: keepAlive, Control: setUserTimeout}
	config.SetMultipathTCP(false) // Multipath TCP lacks TCP_USER_TIMEOUT.
	return config.Listen(context.Background(), "tcp", addr)
}
