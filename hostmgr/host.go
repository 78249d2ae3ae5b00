// Package hostmgr is the host manager, which makes one machine's share of the cluster exist. It
// registers with the GCM (session.go), starts and stops Monitors and Exchanges to match the desired
// state (reconcile.go), and hands each connection on its port to its owner (dispatch.go).
package hostmgr

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
)

// deliveryGrace is how long a shutdown waits for subscribers to read what the Exchanges hold.
const deliveryGrace = 10 * time.Second

// Config describes one host.
type Config struct {
	// Listen is the address of the plain ports.
	Listen string
	// Mesh is the roqd's own port, and Transport carries Raft over it. Both must outlast [Host.Run].
	Mesh      *hostport.Port
	Transport *replica.Transport
	// LookupPort is where this roqd would run a GCM, and OnState, which must not block, is told each
	// State so that it can.
	LookupPort int
	OnState    func(*cluster.State)
	// FirstPlainPort and LastPlainPort bound the ports that queues get.
	FirstPlainPort, LastPlainPort int
	// GCMs are the "host:port" of lookup ports. The State may name more.
	GCMs []string
	// StatPeriod is how often KPIs are broadcast.
	StatPeriod time.Duration
	// DropWhenSlow makes a subscriber with a full buffer lose messages, and not slow the publishers.
	DropWhenSlow bool
	// DiskReserve is the free space below which durable queues refuse messages.
	DiskReserve int64
	// Clock stamps what is stored.
	Clock clock.Wall
	// Load, if set, takes the place of measuring how busy the machine is.
	Load   func() cluster.Load
	Dir    *datadir.Dir
	Server *server.Server
	Log    *slog.Logger
}

// Host is one run of a host manager.
type Host struct {
	config   Config
	id, boot string
	name     string
	status   *status
	disk     *disk
	// closing holds the stopped replicas that may still have their files open.
	closing map[partKey]*part
	gcms    sync.Map // the runs of the GCMs that have a session
	desired notify.Signal
	hurry   context.Context // ends when a shutdown has waited long enough for subscribers
	running sync.WaitGroup  // the goroutines of the parts

	// mu is never held while a Monitor is called, since that calls back.
	mu    sync.Mutex
	state *cluster.State
	// carried holds the totals of ended Exchanges, by queue ID.
	carried  map[string]queueCounters
	parts    map[partKey]*part
	sessions int // with GCMs
	// changed is broadcast for any of these.
	changed notify.Cond
}

// New returns a host that has yet to run.
func New(config Config) *Host {
	h := &Host{
		config:  config,
		id:      config.Dir.HostID(),
		boot:    ident.New(),
		name:    config.Mesh.Name(),
		status:  newStatus(),
		desired: notify.NewSignal(),
		state:   new(cluster.State),
		closing: map[partKey]*part{},
		parts:   map[partKey]*part{},
	}
	var err error
	if h.disk, err = openDisk(config.Dir, config.DiskReserve); err != nil {
		config.Log.Warn("cannot read a queue's saved definition, which only a restore would need", "cause", err)
	}
	config.Mesh.Handle(hostport.Report, decoding(h.takeReport))
	config.Mesh.Handle(hostport.Open, decoding(h.takeOpen))
	config.Mesh.HandleClients(h.dispatch)
	return h
}

// Run serves until ctx ends, or a GCM refuses the host for good. If other hosts can take over its
// Monitors and Exchanges, it lets them. It then stops what is left, which delivers what it holds.
func (h *Host) Run(shutdown context.Context) error {
	ctx, fail := context.WithCancelCause(context.WithoutCancel(shutdown))
	defer fail(nil)
	var hurry context.CancelFunc
	h.hurry, hurry = context.WithCancel(context.WithoutCancel(ctx))
	defer hurry()
	load := h.config.Load
	if load == nil {
		meter := newLoadMeter(h.config.Log)
		load = func() cluster.Load { return meter.read(ctx, time.Now()) }
	}
	h.status.setLoad(load())

	var workers sync.WaitGroup
	var refusal error
	workers.Go(func() {
		refusal = h.keepSessions(ctx)
		fail(refusal)
	})
	workers.Go(func() { h.watchDisk(ctx) })
	workers.Go(func() { h.freeSpace(ctx) })
	workers.Go(func() { h.scrub(ctx) })
	workers.Go(func() {
		for clock.Sleep(ctx, clock.UntilTick(0)) == nil {
			h.status.setLoad(load())
		}
	})
	workers.Go(func() { h.reconcileUntil(ctx) })
	select {
	case <-shutdown.Done():
		h.handOver(ctx)
	case <-ctx.Done():
	}
	fail(nil)
	workers.Wait()

	h.stopParts(func(partKey, *part) bool { return true })
	defer time.AfterFunc(deliveryGrace, hurry).Stop()
	h.running.Wait()
	return refusal
}

// offer takes a State from one of the GCMs, unless a newer one is known.
func (h *Host) offer(state *cluster.State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if state.Revision > h.state.Revision {
		h.state = state
		h.desired.Notify()
		h.changed.Broadcast()
		if h.config.OnState != nil {
			h.config.OnState(state)
		}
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

// Ready says why the host should not be counted on, or returns nil.
func (h *Host) Ready() error {
	h.mu.Lock()
	sessions, self := h.sessions, h.state.Hosts[h.id]
	h.mu.Unlock()
	if sessions == 0 || self == nil || self.Boot != h.boot {
		return errors.New("not registered with a GCM")
	}
	if h.config.Server.Gate().AwaitsUsers() {
		return errors.New("the cluster's users are not known yet")
	}
	return errors.Join(h.status.fault(), h.disk.fault())
}
