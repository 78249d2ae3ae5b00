package gcm

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// A GCM that has lost its disk, and knows no other GCM, cannot tell that it is not new. But the hosts of its
// cluster keep trying to register, and while they do, it founds no second cluster.

// foreignHostTimeout is how long one attempt to register counts. A host that still runs tries again sooner.
const foreignHostTimeout = 3 * time.Second

// ErrSecondCluster is wrapped by the error of a GCM that founded a cluster before a host of its former cluster
// reached it. The new cluster has stored nothing, so its founding can be undone.
var ErrSecondCluster = errors.New("this GCM has founded a second cluster")

// foreignHost is a host of another cluster that has tried to register here.
type foreignHost struct {
	name, cluster string
	// peers are that cluster's other GCMs, if the host knows them.
	peers []string
	seen  time.Time
}

func (h foreignHost) isRecent() bool { return time.Since(h.seen) < foreignHostTimeout }

func (h foreignHost) explain() error {
	return fmt.Errorf("the host %s looks for the GCM of cluster %s here: name that cluster's other GCMs in --gcm, or if all are lost use --restore; "+
		"for a new cluster, stop that host", h.name, h.cluster)
}

// recordForeignHost records an attempt to register, if the host belongs to another cluster.
func (g *GCM) recordForeignHost(r cluster.Register) {
	s := g.current()
	if r.Cluster == "" || r.Cluster == s.Cluster {
		return
	}
	own := g.ownEntry(0).Lookup
	h := foreignHost{name: r.Name, cluster: r.Cluster, seen: time.Now()}
	h.peers = slices.DeleteFunc(slices.Clone(r.GCMs), func(addr string) bool { return addr == own })
	isMember := len(h.peers) < len(r.GCMs)
	switch {
	case s.Cluster == "":
		g.update(func() {
			if len(h.peers) > 0 || len(g.foreignHost.peers) == 0 || !g.foreignHost.isRecent() {
				g.foreignHost = h
			}
		})
	case isMember && isUnused(s):
		g.shutDown(fmt.Errorf("%w, and the host %s counts it a member of cluster %s", ErrSecondCluster, h.name, h.cluster))
	case isMember:
		g.config.Log.Error("another cluster counts this GCM its member; keep one of the two: remove the member there, or stop this roqd and wipe its data directory",
			"cluster", h.cluster, "host", h.name)
	}
}

// isUnused reports whether a cluster holds nothing but what its founding gave it.
func isUnused(s *cluster.State) bool {
	return len(s.Queues) == 0 && len(s.Hosts) <= 1 && len(s.GCMs) <= 1 && len(s.Users) <= 1 && s.Restored == 0
}

func (g *GCM) lastForeignHost() foreignHost {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.foreignHost
}
