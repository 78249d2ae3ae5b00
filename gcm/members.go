package gcm

import (
	"context"
	"slices"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/transport/address"
)

// This file has the commands on the GCMs. Each changes State.GCMs, and the Raft group follows (reconfigure.go).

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
	if r.Host == "" {
		return nil, errNoHostName()
	}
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
	own, running := g.status().Member, 0
	var others []string
	for _, m := range members {
		if m.Member == own {
			running++
		} else {
			others = append(others, m.Lookup)
		}
	}
	running += len(g.probe(ctx, others))
	if len(members) > 0 && running <= len(members)/2 {
		return conflict("only %d of the other %d members answer, which is no majority: start or remove those that are down first", running, len(members))
	}
	return nil
}

// gcmNamed finds a member by its host's name, its lookup address, or a machine that has only one.
func gcmNamed(all []cluster.GCM, wanted string) (cluster.GCM, error) {
	if wanted == "" {
		return cluster.GCM{}, errNoHostName()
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
