package gcm

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// A GCM that has lost its disk, and knows no other, cannot tell that it is not new. But the hosts of its
// cluster keep dialling it. Each such attempt is a claim, which keeps it from founding a second cluster.

// claimLife is how long a claim holds. A host that still runs repeats it sooner.
const claimLife = 3 * time.Second

// ErrSecondCluster is wrapped by the error of a GCM that founded a cluster before an older one could
// claim it. The new cluster has stored nothing, so its founding can be undone.
var ErrSecondCluster = errors.New("this GCM has founded a second cluster")

type claim struct {
	host, cluster string
	// peers are that cluster's other GCMs, if the host knows them.
	peers []string
	heard time.Time
}

func (c claim) holds() bool { return time.Since(c.heard) < claimLife }

func (c claim) explain() error {
	return fmt.Errorf("the host %s looks for the GCM of cluster %s here: name that cluster's other GCMs in --gcm, or if all are lost use --restore; "+
		"for a new cluster, stop that host", c.host, c.cluster)
}

// noteClaim takes a host's attempt to register as a claim, if the host is of another cluster.
func (g *GCM) noteClaim(r cluster.Register) {
	s := g.current()
	if r.Cluster == "" || r.Cluster == s.Cluster {
		return
	}
	own := g.entry(0).Lookup
	c := claim{host: r.Name, cluster: r.Cluster, heard: time.Now()}
	c.peers = slices.DeleteFunc(slices.Clone(r.GCMs), func(addr string) bool { return addr == own })
	isMember := len(c.peers) < len(r.GCMs)
	switch {
	case s.Cluster == "":
		g.update(func() {
			if len(c.peers) > 0 || len(g.claim.peers) == 0 || !g.claim.holds() {
				g.claim = c
			}
		})
	case isMember && isUnused(s):
		g.fail(fmt.Errorf("%w, and the host %s counts it a member of cluster %s", ErrSecondCluster, c.host, c.cluster))
	case isMember:
		g.config.Log.Error("another cluster counts this GCM its member; keep one of the two: remove the member there, or stop this roqd and wipe its data directory",
			"cluster", c.cluster, "host", c.host)
	}
}

// isUnused reports whether a cluster holds nothing but what its founding gave it.
func isUnused(s *cluster.State) bool {
	return len(s.Queues) == 0 && len(s.Hosts) <= 1 && len(s.GCMs) <= 1 && len(s.Users) <= 1 && s.Restored == 0
}

func (g *GCM) currentClaim() (claim, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.claim, g.claim.holds()
}

// fail makes Run end with err.
func (g *GCM) fail(err error) {
	select {
	case g.failure <- err:
	default: // The first failure is on its way.
	}
}
