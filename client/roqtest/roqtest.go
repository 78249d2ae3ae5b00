// Package roqtest gives a Go test a real RoQ broker of its own.
//
//	func TestCheckout(t *testing.T) {
//		broker := roqtest.Start(t)
//		err := broker.Client.CreateQueue(t.Context(), client.QueueConfig{Name: "orders"})
//		...
//	}
//
// The broker is the code of roqd, inside the test's process. Like roqd, it needs Linux or macOS.
package roqtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/transport/address"
)

// startTimeout is long, because only a broken machine reaches it.
const startTimeout = 30 * time.Second

// Broker is a cluster of one host without security, on 127.0.0.1.
type Broker struct {
	// Client is connected to the broker, and is closed with it.
	Client *client.Client
	// GCM is the address for [client.Connect], roqctl's --gcm and ROQ_GCM, such as "127.0.0.1:40123".
	GCM string
	// Gateway is the endpoint for ZeroMQ sockets, such as "tcp://127.0.0.1:40124".
	Gateway string
	// HTTP is the URL of the dashboard and the API, such as "http://127.0.0.1:40125".
	HTTP string
}

// Start returns a new, empty broker that is ready for use, or fails the test. It reads no ROQ_ variable and no
// file of settings, and any number may run at once.
//
// When the test ends, the broker stops, and its ports and files are freed. If the test has failed, its
// output then gets the end of the broker's log.
func Start(t testing.TB) *Broker {
	t.Helper()
	log := new(logTail)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("roqtest: the broker's log:\n%s", log)
		}
	})
	broker, err := start(t, slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		t.Fatalf("roqtest: cannot start a broker: %v", err)
	}
	return broker
}

func start(t testing.TB, logger *slog.Logger) (*Broker, error) {
	o := settings.Defaults()
	o.DataDir, o.FoundAfter, o.DiskReserve, o.PlainPorts = t.TempDir(), 0, 0, plainPorts()
	ports := new(loopback)
	t.Cleanup(ports.close)
	if err := ports.reserve(&o.LookupPort, &o.AdminPort, &o.TopologyPort, &o.HostPort, &o.HTTPPort, &o.GatewayPort); err != nil {
		return nil, err
	}
	node, err := daemon.New(o, daemon.Environment{Network: ports, FS: unsyncedFS{vfs.OS()}}, logger)
	if err != nil {
		return nil, err
	}
	running := run(t, node)

	ctx, cancel := context.WithTimeout(running, startTimeout)
	defer cancel()
	for retry := (backoff.Backoff{Min: 250 * time.Microsecond, Max: 5 * time.Millisecond}); node.Ready() != nil; {
		if !retry.Wait(ctx) {
			return nil, errors.Join(context.Cause(ctx), node.Ready())
		}
	}
	broker := &Broker{GCM: address.Join(o.Listen, o.LookupPort), Gateway: "tcp://" + address.Join(o.Listen, o.GatewayPort), HTTP: o.URL()}
	broker.Client, err = client.Config{GCMs: broker.GCM, Logger: logger}.Connect(ctx)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		if err := broker.Client.Close(); err != nil {
			t.Logf("roqtest: closing the client: %v", err) // A test that has removed its queue expects this.
		}
	})
	return broker, nil
}

// run runs node until the test ends. The context ends when the node has stopped, with the reason as its cause.
func run(t testing.TB, node *daemon.Node) context.Context {
	ctx, shutDown := context.WithCancel(context.Background())
	running, stopped := context.WithCancelCause(context.Background())
	var err error
	go func() {
		err = node.Run(ctx)
		stopped(fmt.Errorf("the broker has stopped: %w", err))
	}()
	t.Cleanup(func() {
		shutDown()
		select {
		case <-running.Done():
			if err != nil {
				t.Errorf("roqtest: the broker has failed: %v", err)
			}
		case <-time.After(daemon.ShutdownLimit):
			t.Errorf("roqtest: the broker did not stop within %v", daemon.ShutdownLimit)
		}
	})
	return running
}
