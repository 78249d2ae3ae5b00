// Package monitor is a queue's Monitor. It tells clients which Exchanges there are, gives each
// publisher one of them, moves publishers, and asks for the queue to grow or shrink.
// It is never on the data path, and all that it knows is soft: a new Monitor
// learns it again from what Exchanges and clients report.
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
	"github.com/roq-go/roq/monitor/internal/balance"
)

// afterSamples puts the Monitor's tick behind the Exchanges' samples.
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
	// Wish asks the GCM for a scaling step, in place of the last. Nil withdraws that.
	Wish func(*cluster.Wish)
	// Record takes an event.
	Record func(bsonproto.Event)
	// Hosts counts the cluster's hosts, and reports whether a GCM can be heard.
	Hosts  func() (count int, current bool)
	Server *server.Server
	Log    *slog.Logger
}

// Monitor is one run of a queue's Monitor.
type Monitor struct {
	config            Config
	ports             server.Listeners
	publisherNotices  server.Broadcast
	subscriberNotices server.Broadcast
	stopped           context.Context
	stop              context.CancelFunc
	serving           sync.WaitGroup

	mu      sync.Mutex
	roster  *roster
	started time.Time
	memory  balance.Memory
	// newsAt is when the queue last changed.
	newsAt  time.Time
	changed notify.Cond
	// The Go clients' sessions.
	publishers  map[string]*zmtp.Conn
	subscribers map[*zmtp.Conn]struct{}
}

// New binds the plain ports. The caller must call Run.
func New(config Config) (*Monitor, error) {
	m := &Monitor{
		config:      config,
		roster:      newRoster(config.Queue),
		started:     time.Now(),
		publishers:  map[string]*zmtp.Conn{},
		subscribers: map[*zmtp.Conn]struct{}{},
	}
	m.stopped, m.stop = context.WithCancel(context.Background())
	if err := m.listen(); err != nil {
		return nil, err
	}
	return m, nil
}

// Run does the Monitor's periodic work until ctx ends, and then closes every connection.
func (m *Monitor) Run(ctx context.Context) error {
	beat := time.NewTimer(clock.UntilTick(afterSamples))
	defer beat.Stop()
	for ctx.Err() == nil {
		select {
		case now := <-beat.C:
			m.tick(now)
			beat.Reset(clock.UntilTick(afterSamples))
		case <-ctx.Done():
		}
	}
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.ports.Close()
	m.serving.Wait()
	return nil
}

// StopAccepting frees the plain ports at once. Run does the rest.
func (m *Monitor) StopAccepting() { m.ports.StopAccepting() }

// Update takes the queue's latest description, and passes it on to the clients.
func (m *Monitor) Update(queue bsonproto.Queue) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.roster.update(queue)
	m.notifyAll(wire.Notice{Queue: &queue})
	m.newsAt = time.Now()
	m.announceExchanges()
	m.announceLosses()
	m.react(time.Now())
}

// Report takes an Exchange's figures.
func (m *Monitor) Report(report cluster.Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.roster.record(report)
	m.react(time.Now())
}

func (m *Monitor) tick(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.roster.expire(now)
	hosts, current := m.config.Hosts()
	m.notifyAll(wire.Notice{Unsure: !current})
	m.announceExchanges()
	if now.Sub(m.newsAt) < repeatLosses {
		m.announceLosses()
	}
	m.repeatMoves()
	m.react(now)
	m.decide(hosts, now)
}

// react does what need not wait for a sample: it opens the Exchanges that are ready, finds one for
// each Go publisher that has none, and empties those that retire.
func (m *Monitor) react(now time.Time) {
	for _, x := range m.roster.readyToOpen(len(m.subscribers)) {
		m.config.Open(x)
	}
	for id, c := range m.publishers {
		if !m.roster.isPlaced(id) {
			m.assign(id, c, now)
		}
	}
	if m.roster.readyToEvacuate() {
		m.move(balance.Evacuate(m.roster.currentLoads(now)), now)
	}
	m.changed.Broadcast()
}
