// Package gcm is the Global Configuration Manager. It stores what should exist, tells the hosts,
// and answers lookups and admin commands. It is never on the data path.
//
// A GCM is one member of a Raft group (raft.go) that it has founded or joined (bootstrap.go). Any member takes
// changes (commit.go), and all apply them (machine.go). Every host has a session with every member (session.go),
// and the leader reacts to what the hosts report (controller.go). commands.go and factory.go list all commands, with
// their rights.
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
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
)

var errRemoved = errors.New("this GCM was removed from its group")

// GCM manages one cluster.
type GCM struct {
	config Config
	// factoryCommands are those of the original Java RoQ's LogicalQFactory, and commands all others.
	commands, factoryCommands map[bsonproto.Command]command
	// runID is random, and lets a client notice that the GCM has restarted.
	runID string
	// started is when Run began or, for a GCM without state, when it may found a cluster.
	started time.Time
	// shutDown makes Run end. Run returns the cause if that is an [ErrSecondCluster].
	shutDown context.CancelCauseFunc
	// leaderSeenAt is the time from started until a heartbeat last arrived while the Raft group had a leader.
	leaderSeenAt  atomic.Int64
	listeners     server.Listeners
	topology      topology
	adminLatency  *prometheus.HistogramVec
	needsDecision notify.Signal // wakes the controller
	proposals     sync.Map      // a chan result for each of this member's proposals that someone waits for, by ID
	// backup is the State from --restore, until the GCM has founded or joined a cluster.
	backup *cluster.State
	// formerMember is the ID that this GCM had before it discarded a damaged state, or 0.
	formerMember int64

	// placing and registering each keep a decision together with the commit that follows it.
	placing, registering commitLock

	// mu guards the fields below. It is taken last, and never held over I/O.
	mu            sync.Mutex
	state         *cluster.State
	member        memberState
	sessions      map[string]*session      // by host ID
	endedSessions map[string]*endedSession // by host ID
	silences      silences
	memberHosts   map[int64]string // the other members' host names, as their probes gave them
	recentEvents  eventLog
	eventCounts   map[bsonproto.EventKind]int
	inFlight      int // the number of requests that are being answered

	committed notify.Cond // state is newer
	changed   notify.Cond // state, member, the Raft status or what is known of a host has changed
	heartbeat notify.Cond // a heartbeat has arrived, which may only repeat the last
}

// New loads the state and binds the ports. Peers wait until [GCM.Run], which must follow.
func New(config Config) (*GCM, error) {
	if config.Dir == nil || config.Server == nil || config.Mesh == nil || config.Transport == nil {
		return nil, errors.New("gcm: Config needs a Dir, a Server, a Mesh and a Transport")
	}
	config.RebuildAfter = max(cmp.Or(config.RebuildAfter, time.Minute), planner.LostAfter)
	g := &GCM{
		config:        config,
		runID:         ident.New(),
		adminLatency:  newAdminLatency(),
		needsDecision: notify.NewSignal(),
		placing:       make(commitLock, 1),
		registering:   make(commitLock, 1),
		state:         new(cluster.State),
		sessions:      map[string]*session{},
		endedSessions: map[string]*endedSession{},
		silences:      silences{},
		memberHosts:   map[int64]string{},
		recentEvents:  eventLog{id: ident.New()},
		eventCounts:   map[bsonproto.EventKind]int{},
	}
	g.commands, g.factoryCommands = g.commandTable(), g.factoryTable()
	g.topology.latest.Store(new([][]byte))
	g.topology.broadcast.Latest = func() [][][]byte { return [][][]byte{*g.topology.latest.Load()} }
	err := g.listen()
	if err == nil {
		err = g.openOrFound()
	}
	if err != nil {
		g.listeners.Close()
		return nil, errors.Join(err, g.closeRaft())
	}
	return g, nil
}

// Run serves until ctx ends or the member cannot go on, and then releases all that New took. It may
// be called once. If it returns nil before ctx has ended, the member was removed, and its state deleted.
func (g *GCM) Run(ctx context.Context) (err error) {
	g.started = time.Now()
	if g.status().Member == 0 {
		g.started = g.started.Add(g.config.FoundAfter)
	}
	ctx, g.shutDown = context.WithCancelCause(ctx)
	raftCtx, stopRaft := context.WithCancel(context.WithoutCancel(ctx)) // The requests in flight need the Raft group.
	var wg sync.WaitGroup
	wg.Go(func() {
		defer g.shutDown(nil)
		err = g.runMember(raftCtx)
	})
	wg.Go(func() { g.runController(ctx) })
	wg.Go(func() { g.updateGate(ctx) })
	wg.Go(func() { g.endGraces(ctx) })
	wg.Go(func() { g.raiseLevel(ctx) })
	wg.Go(func() { g.watchHealth(ctx) })
	wg.Go(func() { g.broadcastTopology(ctx) })
	g.listeners.Start()

	<-ctx.Done()
	g.listeners.StopAccepting()
	g.drain()
	g.listeners.Close()
	stopRaft()
	wg.Wait()
	if errors.Is(err, errRemoved) {
		return nil
	}
	if cause := context.Cause(ctx); errors.Is(cause, ErrSecondCluster) {
		return errors.Join(cause, err)
	}
	return err
}

// drain cuts all waits short, and lets the requests in flight get their replies.
func (g *GCM) drain() {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.member.stopping = true
	g.changed.Broadcast()
	_ = g.changed.Until(ctx, &g.mu, func() bool { return g.inFlight == 0 }) // A peer that does not read gets no reply.
}

// Config says where a GCM listens and keeps its state.
type Config struct {
	// Listen is the IP address to bind.
	Listen string
	// A port of 0 takes any free one.
	LookupPort, AdminPort, TopologyPort int
	// Peers are the "host:port" of the other GCMs' lookup ports. They say where to look for the cluster, and not who
	// its members are.
	Peers []string
	// Founder lets this GCM found a cluster, once all Peers have answered that they are empty. A GCM without Peers always may.
	Founder bool
	// FoundAfter is how long the GCM first listens for the hosts of an existing cluster.
	FoundAfter time.Duration
	// Invitation is the member ID that 'roqctl gcm add' has put in the State for this host, or 0.
	Invitation int64
	// Restore is the path of a backup to found the cluster from, unless this GCM or a peer has state.
	Restore string
	// RebuildAfter is how long a host may be silent before its replicas are rebuilt. The default is a minute.
	RebuildAfter time.Duration
	// Dir, Server, Mesh and Transport are required, and so is Log. The caller owns them, and they must outlast [GCM.Run].
	Dir       *datadir.Dir
	Server    *server.Server
	Mesh      *hostport.Port
	Transport *replica.Transport
	// Clock dates events, the start of a group of workers, a user's grace, and a restore.
	Clock clock.Wall
	Log   *slog.Logger
}

const (
	// hostGrace is how long a GCM counts as just started, and how long a request then waits for a host to connect.
	hostGrace = 3 * time.Second
	// catchUpGrace is how long after the GCM's start a read waits for the State to become current.
	catchUpGrace = 800 * time.Millisecond
	// electionTimeout is how long a change waits for a leader, and commitTimeout how long it then waits to be applied.
	electionTimeout, commitTimeout = 2 * time.Second, 3 * time.Second
	// effectTimeout is how long a request waits for the hosts to carry out its change.
	effectTimeout = 5 * time.Second
	// drainTimeout is how long the requests in flight may delay a shutdown.
	drainTimeout = time.Second
	// retryInterval is how often the GCM repeats a question to the other GCMs, or background work that has failed.
	retryInterval = 250 * time.Millisecond
)
