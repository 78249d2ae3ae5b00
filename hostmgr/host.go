// Package hostmgr is the host manager, which makes one machine's share of the cluster exist. It
// registers with the GCM (session.go), starts and stops Monitors and Exchanges to match the desired
// state (reconcile.go), and hands each connection on its port to its owner (dispatch.go).
package hostmgr

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/address"
	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/internal/datadir"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/mesh"
	"github.com/roq-go/roq/internal/wake"
	"github.com/roq-go/roq/internal/zmtp"
)

// deliveryGrace is how long a shutdown waits for subscribers to read what the Exchanges hold.
const deliveryGrace = 10 * time.Second

// Config describes one host.
type Config struct {
	// Listen is the address that is bound, and Advertise the one that others dial.
	Listen, Advertise string
	// Port serves Go clients and other hosts.
	Port int
	// FirstPlainPort and LastPlainPort bound the ports that queues get.
	FirstPlainPort, LastPlainPort int
	// GCMs are the "host:port" of the lookup ports.
	GCMs []string
	// StatPeriod is how often KPIs are broadcast.
	StatPeriod time.Duration
	// DropWhenSlow makes a subscriber with a full buffer lose messages, and not slow the publishers.
	DropWhenSlow bool
	Dir          *datadir.Dir
	Server       *zmtp.Server
	Log          *slog.Logger
}

// Host is one run of a host manager.
type Host struct {
	config   Config
	id, boot string
	name     string
	port     *zmtp.Listener
	mesh     *mesh.Mesh
	status   *status
	desired  wake.Bell
	hurry    context.Context // ends when a shutdown has waited long enough for subscribers
	running  sync.WaitGroup  // the goroutines of the parts

	// mu is never held while a Monitor is called, since that calls back.
	mu    sync.Mutex
	state *cluster.State
	// carried holds the totals of ended Exchanges, by queue ID.
	carried  map[string]queueCounters
	parts    map[partKey]*part
	sessions int // with GCMs
	// changed is broadcast for any of these.
	changed wake.Cond
}

// New binds the host's port. The caller must call Run.
func New(config Config) (*Host, error) {
	h := &Host{
		config:  config,
		id:      config.Dir.HostID(),
		boot:    ident.New(),
		status:  newStatus(),
		desired: wake.NewBell(),
		state:   new(cluster.State),
		parts:   map[partKey]*part{},
	}
	var err error
	h.port, err = config.Server.Listen(address.Join(config.Listen, config.Port), zmtp.Service{
		Name: "host", Peers: []zmtp.SocketType{zmtp.Dealer}, Serve: h.dispatch,
		Busy: bsonproto.Marshal(bsonproto.Failf(bsonproto.ReasonBusy, "too busy: the host is at its connection limit").Reply()),
	})
	if err != nil {
		return nil, err
	}
	h.name = address.HostName(config.Advertise, h.port.Port())
	h.mesh = mesh.New(h.receive, config.Log)
	return h, nil
}

// Run serves until ctx ends, or a GCM refuses the host for good. If other hosts can take over its
// Monitors and Exchanges, it lets them. It then stops what is left, which delivers what it holds.
func (h *Host) Run(shutdown context.Context) error {
	ctx, fail := context.WithCancelCause(context.WithoutCancel(shutdown))
	defer fail(nil)
	var hurry context.CancelFunc
	h.hurry, hurry = context.WithCancel(context.WithoutCancel(ctx))
	defer hurry()
	h.port.Start()
	meter := newLoadMeter(h.config.Log)
	h.status.setLoad(meter.read(ctx))

	var workers sync.WaitGroup
	var refusal error
	var once sync.Once
	for _, gcm := range h.config.GCMs {
		workers.Go(func() {
			if err := h.keepSession(ctx, gcm); err != nil {
				once.Do(func() { refusal = err })
				fail(err)
			}
		})
	}
	workers.Go(func() { meter.run(ctx, h.status.setLoad) })
	workers.Go(func() { h.reconcileUntil(ctx) })
	select {
	case <-shutdown.Done():
		h.handOver(ctx)
	case <-ctx.Done():
	}
	fail(nil)
	workers.Wait()

	h.port.StopAccepting()
	h.stopParts(func(partKey, *part) bool { return true })
	defer time.AfterFunc(deliveryGrace, hurry).Stop()
	h.running.Wait()
	h.port.Close()
	h.mesh.Close()
	return refusal
}

// offer takes a State from one of the GCMs, unless a newer one is known.
func (h *Host) offer(state *cluster.State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if state.Revision > h.state.Revision {
		h.state = state
		h.desired.Ring()
		h.changed.Broadcast()
	}
}

func (h *Host) countSession(delta int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sessions += delta
	h.changed.Broadcast()
}

func (h *Host) countHosts() (count int, current bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.state.Hosts), h.sessions > 0
}

func (h *Host) currentState() *cluster.State {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state
}

func (h *Host) find(key partKey) *part {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.parts[key]
}
