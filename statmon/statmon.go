// Package statmon is a queue's Statistics Monitor. It collects what the queue's Exchanges and
// subscribers report, broadcasts the KPIs once a period, and keeps the live figures up to date.
package statmon

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// afterSamples is how long after a second a period ends, so that every period has the same number of the
// Exchanges' samples.
const afterSamples = 250 * time.Millisecond

// Config describes one queue's Statistics Monitor.
type Config struct {
	Queue bsonproto.Queue
	// Listen and Port are where KPIs are broadcast and subscribers report. Port 0 means none.
	Listen string
	Port   int
	Period time.Duration
	// Live is called with the queue's figures whenever they change. It must not block.
	Live   func(bsonproto.QueueStats)
	Server *server.Server
	Log    *slog.Logger
}

// StatMonitor is one queue's Statistics Monitor.
type StatMonitor struct {
	config    Config
	ports     server.Listeners
	broadcast server.Broadcast
	stopped   context.Context
	stop      context.CancelFunc

	mu        sync.Mutex
	collector *collector
	// stale fires when no Exchange has reported for so long that their figures are stale.
	stale *time.Timer
}

// New binds the port. The caller must call Run.
func New(config Config) (*StatMonitor, error) {
	s := &StatMonitor{config: config, collector: newCollector(config.Queue, config.Port, time.Now()), stale: time.NewTimer(staleAfter)}
	s.stopped, s.stop = context.WithCancel(context.Background())
	s.broadcast.Latest = s.latest
	if err := s.listen(); err != nil {
		return nil, err
	}
	return s, nil
}

// Run broadcasts the KPIs until ctx ends, and then closes every connection.
func (s *StatMonitor) Run(ctx context.Context) error {
	defer s.ports.Close()
	defer s.stop()
	periods := time.NewTicker(clock.UntilTick(afterSamples) + max(s.config.Period-cluster.SampleInterval, 0))
	defer periods.Stop()
	for first := true; ; {
		select {
		case <-periods.C:
			if first { // The first period is shorter, so that all end just after a sample.
				first = false
				periods.Reset(s.config.Period)
			}
			s.endPeriod()
		case <-s.stale.C:
			s.updateLive(func() {})
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *StatMonitor) endPeriod() {
	s.mu.Lock()
	messages := s.collector.closePeriod(time.Now())
	s.mu.Unlock()
	for _, m := range messages {
		s.broadcast.Publish(m...)
	}
}

// StopAccepting frees the port at once. Run does the rest.
func (s *StatMonitor) StopAccepting() { s.ports.StopAccepting() }

// Update takes the queue's latest description.
func (s *StatMonitor) Update(queue bsonproto.Queue) {
	s.updateLive(func() { s.collector.queue = queue })
}

// Report takes an Exchange's figures.
func (s *StatMonitor) Report(report cluster.Report) {
	s.updateLive(func() { s.collector.record(report, time.Now()) })
}

// updateLive makes a change to the collector, and passes on the figures that result.
func (s *StatMonitor) updateLive(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.config.Live(s.collector.live(time.Now()))
	s.stale.Reset(staleAfter)
}

// SubscriberReport broadcasts what a subscriber says of itself.
func (s *StatMonitor) SubscriberReport(kpi bsonproto.SubscriberKPI) error {
	if err := checkSubscriberKPI(kpi); err != nil {
		return err
	}
	kpi.Cmd = bsonproto.CmdSubscriberKPI
	frame := bsonproto.Marshal(kpi)
	s.mu.Lock()
	s.collector.keepSubscriber(kpi.Subscriber, frame)
	s.mu.Unlock()
	s.broadcast.Publish(frame)
	return nil
}

func (s *StatMonitor) latest() [][][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.collector.latest(time.Now())
}

// Serve takes over a connection to the host's own port, which is how the KPIs of a queue without plain ports are
// read. After the welcome, the peer reads the broadcast like any other.
func (s *StatMonitor) Serve(c *zmtp.Conn, _ wire.Hello) error {
	if err := wire.Accept(c, wire.Welcome{}); err != nil {
		return err
	}
	return c.RunOrClose(s.stopped, func() error { return s.broadcast.Serve(s.stopped, c) })
}
