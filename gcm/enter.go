package gcm

import (
	"cmp"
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
	"github.com/roq-go/roq/internal/transport/address"
)

// How a GCM without state comes by some: it joins a group, or founds one.

// complainAfter is how long the other GCMs may take to start before that is worth a warning.
const complainAfter = 3 * time.Second

type joinRequest struct {
	Cmd bsonproto.Command `bson:"CMD"`
	// Cluster is the one that the data directory has joined before, or "".
	Cluster string
	Entry   cluster.GCM
	// Level is that of its version.
	Level int
	// Invitation is the member that an operator's add has put in the State for this host, or 0.
	Invitation int64
	// Former is the member that this GCM was until its state was damaged, or 0.
	Former int64
}

type joinReply struct {
	bsonproto.Reply `bson:",inline"`
	Cluster         string
	Seat            seat
}

// prepare opens or founds whatever needs no word from another GCM.
func (g *GCM) prepare() (err error) {
	exists := datadir.HoldsGCM(g.config.Dir.FS(), g.config.Dir.Path())
	if exists {
		err = g.resume()
		exists = g.standing().Member != 0 || g.config.Dir.Cluster() != "" // else its making was cut short
	}
	switch {
	case g.config.Restore == "":
	case exists:
		g.config.Log.Warn("ignoring --restore, because the data directory has a GCM", "dir", g.path(directory))
	case err == nil:
		g.backup, err = g.readBackup()
	}
	switch {
	case err != nil || g.standing().Member != 0 || len(g.peers()) > 0:
		return err
	case g.backup == nil && g.config.Dir.Cluster() != "":
		return fmt.Errorf("the data directory belongs to cluster %s, and %s is missing: name that cluster's GCMs in --gcm, or, if all are lost, use --restore",
			g.config.Dir.Cluster(), g.path(directory))
	case g.backup == nil && g.config.FoundAfter > 0:
		return nil
	}
	return g.found()
}

func (g *GCM) found() error {
	first := g.backup
	if g.backup = nil; first == nil {
		first = &cluster.State{Cluster: ident.New(), Revision: 1, Level: level.Current}
	} else {
		g.config.Log.Info("restoring the cluster from a backup", "file", g.config.Restore, "queues", len(first.Queues))
	}
	s := seat{Group: ident.New(), Member: newID(), Since: first.Revision}
	first.GCMs = []cluster.GCM{g.entry(s.Member)}
	return g.create(s, first.Cluster, first)
}

// enter returns when this GCM has a seat, ctx has ended, or trying again cannot help.
func (g *GCM) enter(ctx context.Context) error {
	request := joinRequest{Cmd: cmdJoin, Entry: g.entry(newID()), Level: level.Current, Invitation: g.config.Invitation, Former: g.former}
	g.config.Invitation = 0 // it is good for one seat
	retry, began, warned := backoff.Backoff{Min: 10 * time.Millisecond, Max: tendInterval}, time.Now(), false
	for {
		peers := g.peers()
		claim, claimed := g.currentClaim()
		if claimed {
			peers = slices.Compact(slices.Sorted(slices.Values(slices.Concat(peers, claim.peers))))
		}
		replies := g.probe(ctx, peers)
		if ctx.Err() != nil {
			return nil
		}
		if g.mayFound(replies, len(peers)) {
			return g.found()
		}
		obstacle := fmt.Errorf("%d of the %d others answer, and none has the cluster's state", len(replies), len(peers))
		if claimed {
			obstacle = fmt.Errorf("%w; %w", obstacle, claim.explain())
		}
		for _, peer := range slices.DeleteFunc(replies, func(r probeReply) bool { return r.Revision == 0 }) {
			var reply joinReply
			request.Cluster = g.config.Dir.Cluster()
			if obstacle = g.ask(ctx, peer.addr, g.timing.election+g.timing.commit, request, &reply); obstacle != nil {
				continue
			}
			switch obstacle = reply.Err(); {
			case obstacle == nil:
				g.config.Log.Info("joining the GCM", "through", peer.addr)
				g.backup = nil
				return g.create(reply.Seat, reply.Cluster, nil)
			case hasReason(obstacle, bsonproto.ReasonInvalid):
				return fmt.Errorf("the GCM at %s refuses this one: %w", peer.addr, obstacle)
			case hasReason(obstacle, bsonproto.ReasonConflict) && request.Invitation != 0:
				return errRemoved
			}
		}
		if !warned && time.Since(began) > complainAfter {
			warned = true
			g.config.Log.Warn("waiting for the other GCMs; a new cluster needs them all", "gcms", peers, "cause", obstacle)
		}
		if !retry.Wait(ctx) {
			return nil
		}
	}
}

// mayFound keeps a node that has lost its disk from founding a second cluster.
func (g *GCM) mayFound(replies []probeReply, asked int) bool {
	if g.backup != nil {
		if i := slices.IndexFunc(replies, func(r probeReply) bool { return r.Revision > 0 }); i >= 0 {
			g.config.Log.Warn("ignoring --restore, because another GCM has the cluster's state", "gcm", replies[i].addr)
			g.backup = nil
		}
		return g.backup != nil
	}
	_, claimed := g.currentClaim()
	return !claimed && time.Now().After(g.started) && (g.config.Founder || asked == 0) && g.config.Dir.Cluster() == "" && len(replies) == asked &&
		!slices.ContainsFunc(replies, func(r probeReply) bool { return !r.Empty })
}

func (g *GCM) admit(ctx context.Context, r joinRequest) (any, error) {
	lookups, err := address.ParseGCMs(r.Entry.Lookup, address.LookupPort)
	if err != nil || lookups[0] != r.Entry.Lookup || r.Entry.Member <= 0 || checkHostName(r.Entry.Host) != nil {
		return nil, invalid("a GCM that joins needs a member's ID, a host's name and a lookup address")
	}
	if err := cmp.Or(state.CheckCluster(g.current(), r.Cluster), level.Admit(g.current().Level, r.Level)); err != nil {
		return nil, err
	}
	change := state.SetGCMs{Remove: r.Invitation, Put: &r.Entry}
	if former, listed := state.GCMMember(g.current().GCMs, r.Former); listed {
		if g.memberLevels(ctx)[r.Former] != 0 {
			return nil, invalid("its data directory is a copy of the one that %s is running on", former.Host)
		}
		change.Remove = r.Former // Its entry may have another address.
	}
	if _, repeated := state.GCMMember(g.current().GCMs, r.Entry.Member); repeated {
		change.Remove = 0
	}
	stored, err := g.commit(ctx, state.Change{
		SetGCMs: &change, Event: g.view().Event(bsonproto.EventHost, "", "the GCM on %s joins as a new member", r.Entry.Host),
	})
	if err != nil {
		return nil, err
	}
	s := seat{Group: g.standing().Group, Member: r.Entry.Member, Since: stored.after.Revision}
	for _, m := range stored.after.GCMs {
		if m.Member != s.Member {
			s.Peers = append(s.Peers, m.Lookup)
		}
	}
	return joinReply{Reply: bsonproto.Success(), Cluster: stored.after.Cluster, Seat: s}, nil
}

func hasReason(err error, reason bsonproto.Reason) bool {
	failure, ok := errors.AsType[*bsonproto.Failure](err)
	return ok && failure.Reason == reason
}
