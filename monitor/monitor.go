// Package monitor is a queue's Monitor. It tells clients which Exchanges there are, gives each publisher one of
// them, moves publishers, and asks for the queue to grow or shrink. It is never on the data path, and stores
// nothing: a new Monitor learns all that it needs from what Exchanges and clients report.
//
// Go clients have sessions ([Monitor.Serve]). Plain clients, which are stock ZeroMQ sockets, use the plain ports (plain.go).
package monitor

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// afterSamples is how long after each second the Monitor decides, so that the Exchanges' samples have arrived.
const afterSamples = 250 * time.Millisecond

// Config describes one queue's Monitor. Its functions must not block, nor call the Monitor.
type Config struct {
	Queue bsonproto.Queue
	// Listen is the address of the plain ports, and Ports the first of the block, or 0 for none.
	Listen string
	Ports  int
	// StatPeriod is how often Go subscribers report, and SubscriberReport takes what they say.
	StatPeriod       time.Duration
	SubscriberReport func(bsonproto.SubscriberKPI) error
	// Open ends the warm-up of an Exchange.
	Open func(bsonproto.Exchange)
	// RequestScaling asks the GCM for a scaling step, in place of the previous request. Nil withdraws that request.
	RequestScaling func(*cluster.ScaleRequest)
	// Record passes an event on to the GCM.
	Record func(bsonproto.Event)
	// Hosts counts the cluster's hosts, and reports whether a GCM is reachable.
	Hosts func() (count int, current bool)
	// Clock dates events.
	Clock  clock.Wall
	Server *server.Server
	Log    *slog.Logger
}

// Monitor is one run of a queue's Monitor: the connections, the lock and the clock around a [machine].
type Monitor struct {
	config            Config
	ports             server.Listeners
	publisherNotices  server.Broadcast
	subscriberNotices server.Broadcast
	stopped           context.Context
	stop              context.CancelFunc
	serving           sync.WaitGroup // the Go clients' sessions
	needsTicks        notify.Signal  // wakes Run

	mu      sync.Mutex
	machine *machine
	changed notify.Cond // an Exchange may have opened
}

// New binds the plain ports. The caller must call Run.
func New(config Config) (*Monitor, error) {
	m := &Monitor{config: config, needsTicks: notify.NewSignal()}
	m.machine = newMachine(config, m.publisherNotices.Publish, m.subscriberNotices.Publish, time.Now())
	m.stopped, m.stop = context.WithCancel(context.Background())
	if err := m.listen(); err != nil {
		return nil, err
	}
	return m, nil
}

// Run does the Monitor's periodic work until ctx ends, and then closes every connection.
func (m *Monitor) Run(ctx context.Context) error {
	for clock.Sleep(ctx, clock.UntilTick(afterSamples)) == nil {
		if !m.tick() {
			m.needsTicks.Wait(ctx)
		}
	}
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.ports.Close()
	m.serving.Wait()
	return nil
}

// tick reports whether the next tick has any work.
func (m *Monitor) tick() (isBusy bool) {
	m.step(func(now time.Time) {
		m.machine.tick(now)
		isBusy = m.machine.needsTicks()
	})
	return isBusy
}

// StopAccepting frees the plain ports at once. Run does the rest.
func (m *Monitor) StopAccepting() { m.ports.StopAccepting() }

// Update takes the queue's latest description, and passes it on to the clients.
func (m *Monitor) Update(queue bsonproto.Queue) {
	m.step(func(now time.Time) { m.machine.update(queue, now) })
}

// Report takes an Exchange's figures.
func (m *Monitor) Report(report cluster.Report) {
	m.step(func(now time.Time) { m.machine.report(report, now) })
}

// step gives the machine one input, and wakes the plain publishers that wait for an Exchange.
func (m *Monitor) step(input func(now time.Time)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	input(time.Now())
	if m.machine.needsTicks() {
		m.needsTicks.Notify()
	}
	m.changed.Broadcast()
}

// Serve takes over a Go client's connection to the host's own port, and returns when it has ended.
func (m *Monitor) Serve(c *zmtp.Conn, hello wire.Hello) error {
	if hello.Client == "" || len(hello.Client) > maxPublisherID {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "a client needs an ID of 1 to %d bytes", maxPublisherID)
	}
	if !m.join(c, hello) {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "the Monitor has stopped")
	}
	defer m.serving.Done()
	defer m.step(func(time.Time) { m.machine.leave(c, hello.Client) })
	return c.RunOrClose(m.stopped, func() error {
		for {
			var status wire.Status
			if err := wire.Receive(c, m.config.Server.Limits().Request, &status); err != nil {
				return err
			}
			if status.KPI == nil || hello.Service != wire.MonitorSubscriber { // A publisher may lack the right to report KPIs.
				m.step(func(time.Time) { m.machine.publisherUses(c, hello.Client, status.Using) })
			} else if err := m.config.SubscriberReport(*status.KPI); err != nil {
				return err
			}
		}
	})
}

// join welcomes a client, unless the Monitor has stopped.
func (m *Monitor) join(c *zmtp.Conn, hello wire.Hello) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped.Err() != nil {
		return false
	}
	m.serving.Add(1)
	_ = wire.Accept(c, wire.Welcome{StatPeriod: m.config.StatPeriod}) // A failure also ends the session's reader.
	m.machine.join(c, hello, time.Now())
	m.needsTicks.Notify()
	return true
}
