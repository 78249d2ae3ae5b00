package gcm

import (
	"log/slog"
	"time"

	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
)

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
	// Clock dates events, the start of a group of workers, and a restore.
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
