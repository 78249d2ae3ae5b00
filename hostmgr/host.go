// Package hostmgr is the host manager, which makes one machine's share of the cluster exist. It registers with the
// GCMs (session.go), starts and stops components to match the desired State (reconcile.go), and hands each
// client's connection to the component that it is for (dispatch.go).
//
// A component is a transient Exchange, one replica of a durable Exchange, or a queue's Monitor together with its
// Statistics Monitor.
package hostmgr

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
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
	// LookupPort is where this roqd would run a GCM.
	LookupPort int
	// OnState is called with each new State, so that this roqd can start a GCM when it is made a member. It must
	// not block.
	OnState func(*cluster.State)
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
	// Clock gives the times that are stored or sent.
	Clock clock.Wall
	// Load, if set, takes the place of measuring how busy the machine is.
	Load   func() cluster.Load
	Dir    *datadir.Dir
	Server *server.Server
	Logger *slog.Logger
}

// Host is one run of a host manager.
type Host struct {
	config   Config
	id, boot string
	name     string
	status   *status
	disk     *disk
	staging  *staging
	mailbox  *mailbox
	load     atomic.Pointer[cluster.Load]
	// These carry an Exchange's report to the host of its Monitor, and a Monitor's order to the host of an Exchange.
	sendReport    func(host string, report cluster.Report)
	sendEndWarmUp func(host string, order cluster.OpenOrder)
	// closing holds the stopped replicas that may still have their files open. Only the reconciler uses it.
	closing         map[componentKey]*component
	connectedGCMs   sync.Map // the run IDs of the GCMs that this host has a session with
	changedQueues   sync.Map // the names of the queues that the reconciler must look at again
	reconcileNeeded notify.Signal
	// byKey has the components of queues. It needs no lock, at which thousands of reports would hold up the reconciler.
	byKey sync.Map
	// heardMajority is set by each pulse of a GCM that has missed no change, and cleared by each sweep of the imports.
	heardMajority atomic.Bool
	// deliveryDeadline ends when a shutdown has waited long enough for subscribers.
	deliveryDeadline context.Context
	running          sync.WaitGroup // the goroutines of the components

	// mu guards the fields below. It is never held while a Monitor is called, since that calls back.
	mu     sync.Mutex
	state  *cluster.State
	queues map[string]*hostedQueue // by ID
	// sessions has the admin port of each GCM with which a session is open, by its run ID.
	sessions map[string]string
	// changed is broadcast when the State or the number of sessions changes, or a component starts.
	changed notify.Cond
}

// New returns a host that has yet to run.
func New(config Config) *Host {
	h := &Host{
		config:          config,
		id:              config.Dir.HostID(),
		boot:            ident.New(),
		name:            config.Mesh.Name(),
		status:          newStatus(),
		mailbox:         &mailbox{arrived: notify.NewSignal()},
		reconcileNeeded: notify.NewSignal(),
		state:           new(cluster.State),
		closing:         map[componentKey]*component{},
		queues:          map[string]*hostedQueue{},
		sessions:        map[string]string{},
	}
	var err error
	h.disk, err = openDisk(config.Dir, config.DiskReserve)
	if err != nil {
		config.Logger.Warn("cannot read a queue's saved definition, which only a restore would need", "cause", err)
	}
	h.staging = &staging{disk: h.disk, uploads: map[string]*upload{}}
	h.sendReport = route(config.Mesh, h.mailbox, hostport.Report, h.handleReport)
	h.sendEndWarmUp = route(config.Mesh, h.mailbox, hostport.EndWarmUp, h.handleEndWarmUp)
	config.Mesh.HandleClients(h.routeClient)
	config.Mesh.HandleFactory(h.answerFactory)
	return h
}

// Run serves until shutdown ends, or a GCM refuses the host for good. At a shutdown it waits for other hosts to take
// over its Monitors and Exchanges, if they can. It then stops those that are left, which first deliver what they hold.
func (h *Host) Run(shutdown context.Context) error {
	ctx, fail := context.WithCancelCause(context.WithoutCancel(shutdown))
	defer fail(nil)
	var endDelivery context.CancelFunc
	h.deliveryDeadline, endDelivery = context.WithCancel(context.WithoutCancel(ctx))
	defer endDelivery()
	load := h.config.Load
	if load == nil {
		meter := newLoadMeter(h.config.Logger)
		load = func() cluster.Load { return meter.read(ctx, time.Now()) }
	}
	h.load.Store(new(load()))

	var workers sync.WaitGroup
	var refusal error
	workers.Go(func() {
		refusal = h.keepSessions(ctx)
		fail(refusal)
	})
	workers.Go(func() { clock.Every(ctx, measureEvery, h.disk.measure) })
	workers.Go(func() { h.freeSpace(ctx) })
	workers.Go(func() { h.scrub(ctx) })
	workers.Go(func() { h.mailbox.deliver(ctx, h.config.Logger) })
	workers.Go(func() { clock.Every(ctx, sweepInterval, h.sweepImports) })
	workers.Go(func() {
		for clock.Sleep(ctx, clock.UntilTick(0)) == nil {
			h.load.Store(new(load()))
		}
	})
	workers.Go(func() { h.reconcileLoop(ctx) })
	select {
	case <-shutdown.Done():
		h.drain(ctx)
	case <-ctx.Done():
	}
	fail(nil)
	workers.Wait()

	h.stopComponents(slices.Collect(maps.Keys(h.queues)), func(componentKey, *component) bool { return true })
	defer time.AfterFunc(deliveryGrace, endDelivery).Stop()
	h.running.Wait()
	return refusal
}

// acceptState takes a State from one of the GCMs, unless a newer one is known.
func (h *Host) acceptState(state *cluster.State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if state.Revision > h.state.Revision {
		h.state = state
		h.reconcileNeeded.Notify()
		h.changed.Broadcast()
		h.config.OnState(state)
	}
}

func (h *Host) addSession(run, admin string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sessions[run] = admin
	h.changed.Broadcast()
}

func (h *Host) removeSession(run string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sessions, run)
	h.changed.Broadcast()
}

// countHosts returns the number of the cluster's hosts, and whether a session keeps that up to date.
func (h *Host) countHosts() (count int, current bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.state.Hosts), len(h.sessions) > 0
}

func (h *Host) currentState() *cluster.State {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state
}

func (h *Host) find(key componentKey) *component {
	found, _ := h.byKey.Load(key)
	c, _ := found.(*component)
	return c
}

// Ready says why the host should not be counted on, or returns nil.
func (h *Host) Ready() error {
	h.mu.Lock()
	sessions, self := len(h.sessions), h.state.Hosts[h.id]
	h.mu.Unlock()
	if sessions == 0 || self == nil || self.Boot != h.boot {
		return errors.New("not registered with a GCM")
	}
	if h.config.Server.Gate().AwaitsUsers() {
		return errors.New("the cluster's users are not known yet")
	}
	return errors.Join(h.status.fault(), h.disk.fault())
}
