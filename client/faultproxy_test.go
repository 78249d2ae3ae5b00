package client_test

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
)

// faultProxy stands between a client and a simulated host. It passes everything on, and disturbs only
// the connections from publishers to Exchanges, and what renameMessages says.
type faultProxy struct {
	refusing  atomic.Bool
	attempts  atomic.Int64 // by publishers, refused or not
	publisher atomic.Pointer[proxied]
	// renameMessages gives the short frames of messages to subscribers a kind that no version has.
	renameMessages atomic.Bool
}

// proxied is one connection through the proxy.
type proxied struct {
	cut     context.CancelFunc
	muted   atomic.Bool // answers are discarded
	stalled atomic.Bool // the client is read no more
}

// simulateProxiedQueue runs a test whose client reaches the queue's host through a faultProxy.
func simulateProxiedQueue(t *testing.T, test func(*testing.T, *faultProxy, *client.Client)) {
	t.Helper()
	simulateQueue(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster, _ *client.Client) {
		delayClients(cluster)
		p, host := new(faultProxy), address.OfHost(cluster.Node(0).Name())
		proxy := p.listen(t, cluster, host)
		test(t, p, connect(t, cluster, func(config *client.Config) {
			config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
				if addr == host {
					addr = proxy
				}
				return cluster.Dial(ctx, addr)
			}
		}))
	})
}

// listen returns the proxy's address.
func (p *faultProxy) listen(t *testing.T, cluster *testkit.Cluster, target string) string {
	listener, err := cluster.Network().Process(cluster.ClientAddr()).Listen("0.0.0.0:0")
	must(t, err)
	ctx, stop := context.WithCancel(context.Background()) // It outlasts the client's last flush.
	var running sync.WaitGroup
	t.Cleanup(func() { stop(); listener.Close(); running.Wait() })
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer near.Close()
				if far, err := cluster.Dial(ctx, target); err == nil {
					p.serve(ctx, near, far)
				}
			})
		}
	})
	return listener.Addr().String()
}

func (p *faultProxy) serve(ctx context.Context, near, far net.Conn) {
	ctx, cut := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { near.Close(); far.Close() })
	link := &proxied{cut: cut}
	var answers sync.WaitGroup
	defer answers.Wait()
	defer cut()
	answers.Go(func() {
		defer cut()
		relay(near, far, func(chunk []byte) bool {
			const kindAt = 2
			if p.renameMessages.Load() && len(chunk) > wire.HeaderSize && chunk[0] == 0 && wire.Kind(chunk[kindAt]) == wire.Messages {
				chunk[kindAt] = '?'
			}
			return !link.muted.Load()
		})
	})
	relay(far, near, func(chunk []byte) bool {
		if bytes.Contains(chunk, []byte("\x00"+wire.Publish+"\x00")) { // in its hello
			p.publisher.Store(link)
			p.attempts.Add(1)
			if p.refusing.Load() {
				cut()
			}
		}
		if link.stalled.Load() {
			<-ctx.Done()
		}
		return ctx.Err() == nil
	})
}

func relay(to, from net.Conn, pass func([]byte) bool) {
	for chunk := make([]byte, 32<<10); ; {
		n, err := from.Read(chunk)
		if err == nil && pass(chunk[:n]) {
			_, err = to.Write(chunk[:n])
		}
		if err != nil {
			return
		}
	}
}

// disconnect cuts w off until refusing is cleared.
func (p *faultProxy) disconnect(t *testing.T, w *writer) {
	t.Helper()
	p.refusing.Store(true)
	p.publisher.Load().cut()
	testkit.Eventually(t, "the publisher is disconnected", func() bool { return w.Stats().Exchange == 0 })
}
