// Package gcm is the Global Configuration Manager. It stores what should exist, tells the hosts,
// and answers lookups and admin commands. It is never on the data path.
//
// A GCM is one member of a Raft group (group.go) that it has founded or joined (enter.go). Any member
// takes changes (commit.go), all apply them (machine.go), and the leader reacts to the hosts
// (controller.go). commands.go lists what it can be asked, and who may ask.
package gcm

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

var errRemoved = errors.New("this GCM was removed from its group")

// Config says where a GCM listens and keeps its state.
type Config struct {
	// Listen is the IP address to bind.
	Listen string
	// A port of 0 takes any free one.
	LookupPort, AdminPort, TopologyPort int
	// Peers are the "host:port" of the other GCMs' lookup ports. They only say where to look.
	Peers []string
	// Founder lets this GCM found a cluster, once all Peers have answered that they are empty.
	// Without Peers it always may.
	Founder bool
	// FoundAfter is how long it first listens for the hosts of an older cluster.
	FoundAfter time.Duration
	// Invitation is the member that the State names for this host, if that is why it starts.
	Invitation int64
	// Restore is the path of a backup to found the cluster from, unless this GCM or a peer has state.
	Restore string
	// RebuildAfter is how long a host may be silent before its replicas are rebuilt. The default is a minute.
	RebuildAfter time.Duration
	// These are required. They stay the caller's, and must outlast [GCM.Run].
	Dir       *datadir.Dir
	Server    *server.Server
	Mesh      *hostport.Port
	Transport *replica.Transport
	// Clock stamps what is stored.
	Clock clock.Wall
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
	// election is how long a change waits for a leader, and commit how long it then waits to be applied.
	election, commit time.Duration
	// catchUp is how long after the start a read waits for a current state.
	catchUp time.Duration
}

// GCM manages one cluster.
type GCM struct {
	config   Config
	timing   timing
	commands map[bsonproto.Command]command
	run      string // random
	// started is when Run began or, for a GCM without state, when it may found a cluster.
	started time.Time
	failure chan error
	// ledAt is how long after the start a heartbeat last found the group with a leader.
	ledAt        atomic.Int64
	listeners    server.Listeners
	topology     *topology
	adminLatency *prometheus.HistogramVec
	// reported wakes the controller, and regrouped whoever tends the membership.
	reported, regrouped notify.Signal
	// backup is the State to found a group with, until there is one.
	backup *cluster.State
	// former is the member that was last given up as damaged.
	former int64

	// placing and registering each keep a decision together with the commit that follows it.
	placing     sync.Mutex
	registering sync.Mutex

	// mu is taken last, and never held over I/O.
	mu          sync.Mutex
	state       *cluster.State
	silences    map[string]time.Duration // by host ID, counting only the time that this GCM ran
	eventCounts map[bsonproto.EventKind]int
	journal     journal
	sessions    map[string]*session // by host ID
	inHand      int                 // requests that are being answered
	stopping    bool
	committed   notify.Cond // state has changed
	changed     notify.Cond // anything under mu has, or the group's status

	seat      seat
	group     *replica.Group
	stored    uint64
	fault     error
	lease     replica.Lease
	caughtUp  bool // the state has been current at some time since this member was opened
	removed   bool
	claim     claim
	proposals map[int64]chan result // of this member, by ID, while someone waits
	met       map[int64]string      // the hosts of other members, as they gave them
}

// New loads the state and binds the ports. Peers wait until [GCM.Run], which must follow.
func New(config Config) (*GCM, error) {
	if config.Dir == nil || config.Server == nil || config.Mesh == nil || config.Transport == nil {
		return nil, errors.New("gcm: Config needs a Dir, a Server, a Mesh and a Transport")
	}
	config.Log = cmp.Or(config.Log, slog.Default())
	config.RebuildAfter = cmp.Or(config.RebuildAfter, time.Minute)
	g := &GCM{
		config: config,
		run:    ident.New(),
		timing: timing{
			hostGrace: 3 * time.Second, effect: 5 * time.Second, silence: 10 * time.Second,
			topology: time.Minute, sweep: 5 * time.Second, lost: planner.LostAfter, drain: time.Second,
			election: 2 * time.Second, commit: 3 * time.Second, catchUp: 800 * time.Millisecond,
		},
		adminLatency: newAdminLatency(),
		eventCounts:  map[bsonproto.EventKind]int{},
		failure:      make(chan error, 1),
		reported:     notify.NewSignal(),
		regrouped:    notify.NewSignal(),
		proposals:    map[int64]chan result{},
		met:          map[int64]string{},
		state:        new(cluster.State),
		silences:     map[string]time.Duration{},
		journal:      journal{id: ident.New()},
		sessions:     map[string]*session{},
	}
	g.commands, g.topology = g.commandTable(), newTopology(g.watch)
	err := g.listen()
	if err == nil {
		err = g.prepare()
	}
	if err != nil {
		g.listeners.Close()
		return nil, errors.Join(err, g.closeGroup())
	}
	return g, nil
}

func (g *GCM) listen() error {
	busy := refusal(bsonproto.Failf(bsonproto.ReasonBusy, "too busy: the GCM is at its connection limit, so ask again shortly"))
	for _, p := range []struct {
		number  *int
		service server.Service
	}{
		{&g.config.LookupPort, server.Service{Name: "lookup", Peers: zmtp.Requesters, Need: auth.Login, Serve: g.serveLookup, Busy: busy}},
		{&g.config.AdminPort, server.Service{Name: "admin", Peers: zmtp.Requesters, Need: auth.Login, Serve: g.serveAdmin, Busy: busy}},
		{&g.config.TopologyPort, server.Service{Name: "topology", Peers: zmtp.Subscribers, Need: auth.Observe, Queue: auth.WholeCluster, Serve: g.serveTopology}},
	} {
		l, err := g.config.Server.Listen(address.Join(g.config.Listen, *p.number), p.service)
		if err != nil {
			return err
		}
		*p.number, g.listeners = l.Port(), append(g.listeners, l)
	}
	return nil
}

// Run serves until ctx ends or the member cannot go on, and then releases all that New took. It may
// be called once. If it returns nil before ctx has ended, the member was removed, and its state deleted.
func (g *GCM) Run(ctx context.Context) (err error) {
	g.started = time.Now()
	if g.standing().Member == 0 {
		g.started = g.started.Add(g.config.FoundAfter)
	}
	ctx, shutDown := context.WithCancel(ctx)
	defer shutDown()
	groupCtx, stopGroup := context.WithCancel(context.WithoutCancel(ctx)) // the requests in hand need the group
	var wg sync.WaitGroup
	wg.Go(func() {
		defer shutDown()
		err = g.keepGroup(groupCtx)
	})
	wg.Go(func() { g.control(ctx) })
	wg.Go(func() { g.keepUsers(ctx) })
	wg.Go(func() { g.raiseLevel(ctx) })
	wg.Go(func() { g.watchHealth(ctx) })
	wg.Go(func() { g.topology.follow(ctx, g.timing.topology) })
	g.listeners.Start()

	var failure error
	select {
	case <-ctx.Done():
	case failure = <-g.failure:
		shutDown()
	}
	g.listeners.StopAccepting()
	g.drain()
	g.listeners.Close()
	stopGroup()
	wg.Wait()
	if errors.Is(err, errRemoved) {
		return nil
	}
	return errors.Join(failure, err)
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
