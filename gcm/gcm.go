// Package gcm is the Global Configuration Manager. It stores what should exist, tells the hosts,
// and answers lookups and admin commands. It is never on the data path.
package gcm

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/control"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/gcm/internal/store"
	"github.com/roq-go/roq/internal/address"
	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/internal/datadir"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/wake"
	"github.com/roq-go/roq/internal/zmtp"
)

// Config says where a GCM listens and keeps its state.
type Config struct {
	// Listen is the IP address to bind.
	Listen string
	// A port of 0 takes any free one.
	LookupPort, AdminPort, TopologyPort int
	// Dir and Server are required. They stay the caller's, and must outlast [GCM.Run].
	Dir    *datadir.Dir
	Server *zmtp.Server
	// Log defaults to [slog.Default].
	Log *slog.Logger
}

type timing struct {
	// hostGrace is how long a GCM counts as just started, and how long a request then waits for a host.
	hostGrace time.Duration
	// effect is how long a request waits for the hosts to carry out its change.
	effect time.Duration
	// silence ends a host's session.
	silence time.Duration
	// topology is how often the broadcast is repeated.
	topology time.Duration
	// lost is how long a host may be silent, and twice that just after the GCM's start.
	lost time.Duration
	// sweep is how often the controller does its rarer work.
	sweep time.Duration
	// drain is how long the requests in hand may delay a shutdown.
	drain time.Duration
}

// GCM manages one cluster.
type GCM struct {
	config       Config
	timing       timing
	started      time.Time
	listeners    zmtp.Listeners
	topology     *topology
	adminLatency *prometheus.HistogramVec
	// reported wakes the controller.
	reported wake.Bell

	// placing and registering each keep a decision together with the commit that follows it.
	placing     sync.Mutex
	registering sync.Mutex
	// committing is a lock that a caller can give up waiting for.
	committing chan struct{}

	// mu is taken last, and never held over I/O.
	mu          sync.Mutex
	state       *cluster.State
	silences    map[string]time.Duration // by host ID, counting only the time that this GCM ran
	eventCounts map[bsonproto.EventKind]int
	journal     journal
	sessions    map[string]*session // by host ID
	inHand      int                 // requests that are being answered
	stopping    bool
	committed   wake.Cond // state has changed
	changed     wake.Cond // state, a session or stopping has
}

// New loads the state and binds the ports. Peers wait until [GCM.Run], which must follow.
func New(config Config) (*GCM, error) {
	if config.Dir == nil || config.Server == nil {
		return nil, errors.New("gcm: Config needs a Dir and a Server")
	}
	config.Log = cmp.Or(config.Log, slog.Default())
	loaded, err := store.Load(config.Dir)
	if err != nil {
		return nil, err
	}
	g := &GCM{
		config: config,
		timing: timing{
			hostGrace: 3 * time.Second, effect: 5 * time.Second, silence: 10 * time.Second,
			topology: time.Minute, sweep: 5 * time.Second, lost: control.LostAfter, drain: time.Second,
		},
		adminLatency: newAdminLatency(),
		eventCounts:  map[bsonproto.EventKind]int{},
		reported:     wake.NewBell(),
		committing:   make(chan struct{}, 1),
		state:        loaded,
		silences:     map[string]time.Duration{},
		journal:      newJournal(loaded),
		sessions:     map[string]*session{},
	}
	g.topology = newTopology(g.watch)
	if err = g.listen(); err == nil {
		_, err = g.commit(context.Background(), state.Change{Found: &state.Found{Cluster: ident.New()}})
	}
	if err != nil {
		g.listeners.Close()
		return nil, err
	}
	return g, nil
}

func (g *GCM) listen() error {
	busy := refusal(bsonproto.Failf(bsonproto.ReasonBusy, "too busy: the GCM is at its connection limit, so ask again shortly"))
	for _, p := range []struct {
		number  *int
		service zmtp.Service
	}{
		{&g.config.LookupPort, zmtp.Service{Name: "lookup", Peers: zmtp.Requesters, Serve: g.serveLookup, Busy: busy}},
		{&g.config.AdminPort, zmtp.Service{Name: "admin", Peers: zmtp.Requesters, Serve: g.serveAdmin, Busy: busy}},
		{&g.config.TopologyPort, zmtp.Service{Name: "topology", Peers: zmtp.Subscribers, Serve: g.topology.serve}},
	} {
		l, err := g.config.Server.Listen(address.Join(g.config.Listen, *p.number), p.service)
		if err != nil {
			return err
		}
		*p.number, g.listeners = l.Port(), append(g.listeners, l)
	}
	return nil
}

// Run serves until ctx ends, and then releases all that New took. It may be called once.
func (g *GCM) Run(ctx context.Context) error {
	g.started = time.Now()
	var wg sync.WaitGroup
	wg.Go(func() { g.control(ctx) })
	wg.Go(func() { g.topology.follow(ctx, g.timing.topology) })
	g.listeners.Start()

	<-ctx.Done()
	g.listeners.StopAccepting()
	g.drain()
	g.listeners.Close()
	wg.Wait()
	return nil
}

// drain cuts all waits short, and lets the requests in hand get their replies.
func (g *GCM) drain() {
	ctx, cancel := context.WithTimeout(context.Background(), g.timing.drain)
	defer cancel()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopping = true
	g.changed.Broadcast()
	_ = g.changed.Until(ctx, &g.mu, func() bool { return g.inHand == 0 }) // a peer that does not read goes without
}
