package gcm

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/transport/address"
)

// This file has the commands on the GCMs. A change goes to State.GCMs, and the Raft group follows (membership.go).

func (g *GCM) listGCMs(ctx context.Context, _ bsonproto.Header) (any, error) {
	return bsonproto.GCMsReply{Reply: bsonproto.Success(), GCMs: g.describeGCMs(g.memberLevels(ctx))}, nil
}

// memberLevels returns the levels of the members that answer, by member ID.
func (g *GCM) memberLevels(ctx context.Context) map[int64]int {
	levels := map[int64]int{g.status().Member: level.Current}
	for _, r := range g.probeMembers(ctx) {
		levels[r.From.Member] = level.Of(r.Level)
	}
	return levels
}

func (g *GCM) describeGCMs(levels map[int64]int) (all []bsonproto.GCM) {
	s := g.status()
	for _, m := range g.current().GCMs {
		role := "learner"
		if s.Leader == uint64(m.Member) {
			role = "leader"
		} else if s.votes(m.Member) {
			role = "voter"
		}
		all = append(all, bsonproto.GCM{Host: m.Host, Lookup: m.Lookup, Role: role, Unreachable: levels[m.Member] == 0})
	}
	return all
}

// addGCM commits an entry that invites the host. The host's GCM then joins under an ID of its own choice, since
// only it can know that the ID has never voted.
func (g *GCM) addGCM(ctx context.Context, r bsonproto.HostRequest) (any, error) {
	v := g.view()
	id, err := v.Resolve(r.Host)
	if err != nil {
		return nil, err
	}
	h := v.State.Hosts[id]
	isThere := func(m cluster.GCM) bool { return m.Host == h.Name }
	if slices.ContainsFunc(v.State.GCMs, isThere) {
		return nil, bsonproto.Failf(bsonproto.ReasonExists, "the host %s has a member of the GCM already: see 'roqctl gcm list'", h.Name)
	}
	if err := v.CheckConnected(id); err != nil {
		return nil, err
	}
	entry := cluster.GCM{Member: newID(), Host: h.Name, Lookup: address.Join(address.Machine(h.Name), h.LookupPort)}
	if slices.ContainsFunc(v.State.GCMs, func(m cluster.GCM) bool { return m.Lookup == entry.Lookup }) {
		return nil, conflict("another GCM listens on %s: restart the host %s with its own --port-offset", entry.Lookup, h.Name)
	}
	if _, err := g.commit(ctx, state.Change{
		SetGCMs: &state.SetGCMs{Put: &entry}, Event: v.Event(bsonproto.EventHost, "", "added a GCM on %s: an operator asked", h.Name),
	}); err != nil {
		return nil, err
	}
	if !g.await(ctx, effectTimeout, func() bool {
		return slices.ContainsFunc(g.current().GCMs, func(m cluster.GCM) bool { return isThere(m) && g.status().votes(m.Member) })
	}) {
		return nil, bsonproto.Failf(bsonproto.ReasonPending, "the change is stored, and the GCM on %s does not vote yet: see the log of roqd there", h.Name)
	}
	return bsonproto.Success(), nil
}

func (g *GCM) removeGCM(ctx context.Context, r bsonproto.HostRequest) (any, error) {
	all := g.current().GCMs
	leaving, err := gcmNamed(all, r.Host)
	if err != nil {
		return nil, err
	}
	if err := g.checkMajority(ctx, slices.DeleteFunc(slices.Clone(all), func(m cluster.GCM) bool { return m == leaving })); err != nil {
		return nil, err
	}
	if _, err := g.commit(ctx, state.Change{
		SetGCMs: &state.SetGCMs{Remove: leaving.Member},
		Event:   g.view().Event(bsonproto.EventHost, "", "removed the GCM on %s: an operator asked", leaving.Host),
	}); err != nil {
		return nil, err
	}
	if !g.await(ctx, effectTimeout, func() bool {
		s := g.status()
		return s.raft != nil && !s.includes(leaving.Member) || s.Member == leaving.Member && s.removed
	}) {
		return nil, bsonproto.Failf(bsonproto.ReasonPending, "the change is stored, and takes effect when all other members vote: see 'roqctl gcm list'")
	}
	return bsonproto.Success(), nil
}

// checkMajority refuses a set of members of which no majority answers.
func (g *GCM) checkMajority(ctx context.Context, members []cluster.GCM) error {
	var others []string
	for _, m := range members {
		if m.Member != g.status().Member {
			others = append(others, m.Lookup)
		}
	}
	running := len(members) - len(others) + len(g.probe(ctx, others))
	if len(members) > 0 && running <= len(members)/2 {
		return conflict("only %d of the other %d members answer, which is no majority: start or remove those that are down first", running, len(members))
	}
	return nil
}

// gcmNamed finds a member by its host's name, its lookup address, or a machine that has only one.
func gcmNamed(all []cluster.GCM, wanted string) (cluster.GCM, error) {
	if wanted == "" {
		return cluster.GCM{}, planner.ErrNoHostName
	}
	var names []string
	var onMachine []cluster.GCM
	for _, m := range all {
		if address.OfHost(m.Host) == address.OfHost(wanted) || m.Lookup == wanted {
			return m, nil
		}
		names = append(names, m.Host)
		if address.Machine(m.Host) == strings.Trim(wanted, "[]") {
			onMachine = append(onMachine, m)
		}
	}
	if len(onMachine) != 1 {
		return cluster.GCM{}, invalid("%.270q names no member of the GCM: they are %s", wanted, strings.Join(names, ", "))
	}
	return onMachine[0], nil
}

func (g *GCM) clusterStatus(ctx context.Context, _ bsonproto.Header) (any, error) {
	levels, v := g.memberLevels(ctx), g.view()
	return bsonproto.ClusterStatusReply{Reply: bsonproto.Success(), Status: bsonproto.ClusterStatus{
		ID: v.State.Cluster, Level: level.Of(v.State.Level), HeldBackBy: v.HoldingBack(levels),
		Majority: !v.NoMajority, GCMs: g.describeGCMs(levels), Hosts: v.Hosts(), Queues: v.Healths(),
	}}, nil
}

func (g *GCM) backUp(ctx context.Context, _ bsonproto.Header) (any, error) {
	if err := g.barrier(ctx); err != nil { // Without a majority, this member's State is the best backup that is left.
		g.config.Log.Warn("making a backup that may lack the latest changes", "cause", err)
	}
	s := g.current()
	return bsonproto.BackupReply{Reply: bsonproto.Success(), Backup: datadir.Checked(level.Of(s.Level), bsonproto.Marshal(s))}, nil
}

// joinRequest is how a GCM without state asks a member to let it join.
type joinRequest struct {
	Cmd bsonproto.Command `bson:"CMD"`
	// Cluster is the ID of the cluster that the data directory has joined before, or "".
	Cluster string
	Entry   cluster.GCM
	// Level is the level of the joining GCM's version.
	Level int
	// Invitation is the member ID that 'roqctl gcm add' has put in the State for this host, or 0.
	Invitation int64
	// Former is the member ID that the GCM had until its state was damaged, or 0.
	Former int64
}

type joinReply struct {
	bsonproto.Reply `bson:",inline"`
	Cluster         string
	Membership      membership `bson:"seat"`
}

// admitMember answers a GCM that asks to join. It commits the new entry, and [GCM.reconfigure] then adds it to Raft.
func (g *GCM) admitMember(ctx context.Context, r joinRequest) (any, error) {
	lookups, err := address.ParseGCMs(r.Entry.Lookup, address.LookupPort)
	if err != nil || lookups[0] != r.Entry.Lookup || r.Entry.Member <= 0 || checkHostName(r.Entry.Host) != nil {
		return nil, invalid("a GCM that joins needs a member's ID, a host's name and a lookup address")
	}
	if err := cmp.Or(state.CheckCluster(g.current(), r.Cluster), level.Admit(g.current().Level, r.Level)); err != nil {
		return nil, err
	}
	change := state.SetGCMs{Remove: r.Invitation, Put: &r.Entry}
	if former := g.current().GCM(r.Former); former != nil {
		if g.memberLevels(ctx)[r.Former] != 0 {
			return nil, invalid("its data directory is a copy of the one that %s is running on", former.Host)
		}
		change.Remove = r.Former // The former member's entry may have another address.
	}
	if g.current().GCM(r.Entry.Member) != nil { // The request is repeated.
		change.Remove = 0
	}
	stored, err := g.commit(ctx, state.Change{
		SetGCMs: &change, Event: g.view().Event(bsonproto.EventHost, "", "the GCM on %s joins as a new member", r.Entry.Host),
	})
	if err != nil {
		return nil, err
	}
	s := membership{RaftGroup: g.status().RaftGroup, Member: r.Entry.Member, Since: stored.after.Revision}
	s.Peers = slices.DeleteFunc(stored.after.Lookups(), func(addr string) bool { return addr == r.Entry.Lookup })
	return joinReply{Reply: bsonproto.Success(), Cluster: stored.after.Cluster, Membership: s}, nil
}
