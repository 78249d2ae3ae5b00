package gcm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/datadir"
)

// This file is how a GCM without state gets some: it joins a cluster, or founds one.

// warnAfter is how long the other GCMs may take to start before that is worth a warning.
const warnAfter = 3 * time.Second

// openOrFound opens the member in the data directory, or founds a cluster if that needs no answer from another GCM.
func (g *GCM) openOrFound() (err error) {
	exists := datadir.HoldsGCM(g.config.Dir.FS(), g.config.Dir.Path())
	if exists {
		err = g.openMember()
		exists = g.status().Member != 0 || g.config.Dir.Cluster() != "" // Otherwise its creation was never finished.
	}
	switch {
	case g.config.Restore == "":
	case exists:
		g.config.Log.Warn("ignoring --restore, because the data directory has a GCM", "dir", g.path(directory))
	case err == nil:
		g.backup, err = g.readBackup()
	}
	switch {
	case err != nil || g.status().Member != 0 || len(g.peers()) > 0:
		return err
	case g.backup == nil && g.config.Dir.Cluster() != "":
		return fmt.Errorf("the data directory belongs to cluster %s, and %s is missing: name that cluster's GCMs in --gcm, or, if all are lost, use --restore",
			g.config.Dir.Cluster(), g.path(directory))
	case g.backup == nil && g.config.FoundAfter > 0:
		return nil
	}
	return g.createMember(g.founder())
}

// newMember is a member that has yet to be stored. With a first State, it founds a Raft group of one.
type newMember struct {
	membership
	cluster string
	first   *cluster.State
}

func (g *GCM) founder() *newMember {
	first := g.backup
	g.backup = nil
	if first == nil {
		first = &cluster.State{Cluster: ident.New(), Revision: 1, Level: level.Current}
	} else {
		g.config.Log.Info("restoring the cluster from a backup", "file", g.config.Restore, "queues", first.Queues.Summary().Queues)
	}
	s := membership{RaftGroup: ident.New(), Member: newID(), Since: first.Revision}
	first.GCMs = []cluster.GCM{g.ownEntry(s.Member)}
	return &newMember{s, first.Cluster, first}
}

// joinOrFound returns the member that this GCM is to become. That is nil if ctx has ended, or retrying cannot help.
func (g *GCM) joinOrFound(ctx context.Context) (*newMember, error) {
	request := joinRequest{Cmd: cmdJoin, Entry: g.ownEntry(newID()), Level: level.Current, Invitation: g.config.Invitation, Former: g.formerMember}
	g.config.Invitation = 0 // An invitation is valid for one membership.
	retry, began, warned := backoff.Backoff{Min: 10 * time.Millisecond, Max: retryInterval}, time.Now(), false
	for {
		peers := g.peers()
		foreign := g.status().foreignHost
		if foreign.isRecent() {
			peers = g.peers(foreign.peers...)
		}
		replies := g.probe(ctx, peers)
		if ctx.Err() != nil {
			return nil, nil
		}
		if g.mayFound(replies, len(peers)) {
			return g.founder(), nil
		}
		cause := fmt.Errorf("%d of the %d others answer, and none has the cluster's state", len(replies), len(peers))
		if foreign.isRecent() {
			cause = fmt.Errorf("%w; the host %s looks for the GCM of cluster %s here: name that cluster's other GCMs in --gcm, "+
				"or if all are lost use --restore; for a new cluster, stop that host", cause, foreign.name, foreign.cluster)
		}
		for _, peer := range slices.DeleteFunc(replies, func(r probeReply) bool { return r.Revision == 0 }) {
			var reply joinReply
			request.Cluster = g.config.Dir.Cluster()
			cause = g.callPeer(ctx, peer.addr, electionTimeout+commitTimeout, request, &reply)
			if cause != nil {
				continue
			}
			cause = reply.Err()
			switch {
			case cause == nil:
				g.config.Log.Info("joining the GCM", "through", peer.addr)
				g.backup = nil
				return &newMember{membership: reply.Membership, cluster: reply.Cluster}, nil
			case bsonproto.ReasonOf(cause) == bsonproto.ReasonInvalid:
				return nil, fmt.Errorf("the GCM at %s refuses this one: %w", peer.addr, cause)
			case bsonproto.ReasonOf(cause) == bsonproto.ReasonConflict && request.Invitation != 0:
				return nil, errRemoved
			}
		}
		if !warned && time.Since(began) > warnAfter {
			warned = true
			g.config.Log.Warn("waiting for the other GCMs; a new cluster needs them all", "gcms", peers, "cause", cause)
		}
		if !retry.Wait(ctx) {
			return nil, nil
		}
	}
}

// mayFound reports whether this GCM may found a cluster, given the replies of the peers that it has asked. It
// keeps a GCM that has lost its disk from founding a second one.
func (g *GCM) mayFound(replies []probeReply, asked int) bool {
	if g.backup != nil {
		if i := slices.IndexFunc(replies, func(r probeReply) bool { return r.Revision > 0 }); i >= 0 {
			g.config.Log.Warn("ignoring --restore, because another GCM has the cluster's state", "gcm", replies[i].addr)
			g.backup = nil
		}
		return g.backup != nil
	}
	allEmpty := len(replies) == asked && !slices.ContainsFunc(replies, func(r probeReply) bool { return !r.Empty })
	noForeignHost := time.Now().After(g.started) && !g.status().foreignHost.isRecent()
	return (g.config.Founder || asked == 0) && g.config.Dir.Cluster() == "" && allEmpty && noForeignHost
}

// restoreShift turns the clock's seconds into more revisions than a GCM can commit in that time.
const restoreShift = 20

// readBackup returns the State to found a cluster with. Its revision is past any that the lost GCMs can have
// reached, so that hosts and clients take it for the newer one.
func (g *GCM) readBackup() (*cluster.State, error) {
	path, s := g.config.Restore, new(cluster.State)
	content, err := datadir.ReadChecked(g.config.Dir.FS(), path)
	if damage, ok := errors.AsType[*datadir.DamageError](err); ok {
		return nil, fmt.Errorf("--restore %s: %s; give a whole file from 'roqctl gcm backup'", path, damage.Why)
	}
	if err != nil {
		return nil, fmt.Errorf("--restore: %w", err)
	}
	if err := level.Decode(content, s); err != nil || s.Cluster == "" {
		return nil, fmt.Errorf("--restore %s: it holds no cluster; give a file from 'roqctl gcm backup'", path)
	}
	if joined := g.config.Dir.Cluster(); joined != "" && joined != s.Cluster {
		return nil, fmt.Errorf("--restore %s is a backup of cluster %s, and the data directory belongs to cluster %s: use another backup or --data-dir",
			path, s.Cluster, joined)
	}
	if reached := g.config.Dir.Level(); reached > level.Of(s.Level) {
		s.Level = reached // The queues' logs are newer than the backup.
	}
	state.Restore(s, g.config.Clock.Now().Unix()<<restoreShift)
	return s, nil
}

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
			if len(h.peers) > 0 || len(g.member.foreignHost.peers) == 0 || !g.member.foreignHost.isRecent() {
				g.member.foreignHost = h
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
	return s.Queues.Summary().Queues == 0 && len(s.Hosts) <= 1 && len(s.GCMs) <= 1 && len(s.Users) <= 1 && s.Restored == 0
}
