package client_test

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
)

// faultProxy stands at a host's advertised address. It passes everything on, and disturbs only the
// connections from publishers to Exchanges, and what renameMessages says.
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

func withProxiedQueue(t *testing.T) (*faultProxy, *client.Client) {
	t.Helper()
	p := new(faultProxy)
	_, c := withQueue(t, testkit.Options{SeparateGCM: true, Configure: func(i int, o *daemon.Options) {
		if i < 0 {
			return
		}
		o.Advertise = "127.0.0.2"
		port := o.HostPort + o.PortOffset
		p.listen(t, address.Join(o.Advertise, port), address.Join(o.Listen, port))
	}})
	return p, c
}

func (p *faultProxy) listen(t *testing.T, addr, target string) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Skipf("this test needs a second loopback address: %v", err)
	}
	ctx, stop := context.WithCancel(context.Background()) // it outlasts the client's last flush
	var running sync.WaitGroup
	t.Cleanup(func() { stop(); listener.Close(); running.Wait() })
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.serve(ctx, near, target) })
		}
	})
}

func (p *faultProxy) serve(ctx context.Context, near net.Conn, target string) {
	defer near.Close()
	far, err := net.Dial("tcp", target)
	if err != nil {
		return // the client sees a hang-up, and tries again
	}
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
