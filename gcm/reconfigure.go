package gcm

import (
	"context"
	"slices"
	"time"

	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/replica"
)

// maintainMembership keeps the Raft group, the membership file and this member's entry in line with
// State.GCMs. It returns [errRemoved] once the Raft group has removed this member.
func (g *GCM) maintainMembership(ctx context.Context) error {
	ticker := time.NewTicker(retryInterval)
	defer ticker.Stop()
	var configured []cluster.GCM
	for ctx.Err() == nil {
		changed := g.nextChange()
		if current := g.current(); !slices.Equal(current.GCMs, configured) {
			if err := g.reconfigure(current); err != nil {
				return err
			}
			configured = current.GCMs
		}
		var ticks <-chan time.Time // This stays nil while there is nothing to check.
		if g.mayBeRemoved() || g.hasMoved() {
			ticks = ticker.C
		}
		select {
		case <-ticks:
			if g.mayBeRemoved() && g.isRemoved(ctx) {
				g.update(func() { g.member.removed = true })
				return errRemoved
			}
			if g.hasMoved() {
				g.updateOwnEntry(ctx)
			}
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}

// reconfigure tells Raft which members it should have, and stores their addresses.
func (g *GCM) reconfigure(current *cluster.State) error {
	s := g.status()
	var want []replica.Member
	var peers []string
	for _, m := range current.GCMs {
		want = append(want, replica.Member{ID: uint64(m.Member), Address: m.Host, Voter: true})
		if m.Member != s.Member && m.Host != g.config.Mesh.Name() {
			peers = append(peers, m.Lookup)
		}
	}
	s.raft.SetMembers(current.Revision, want)
	if slices.Equal(peers, s.Peers) || len(peers) == 0 && !s.isNamedBy(current) {
		return nil
	}
	s.Peers = peers
	return g.saveMembership(s.membership)
}

func (s membership) isNamedBy(current *cluster.State) bool {
	_, named := state.GCMMember(current.GCMs, s.Member)
	return named
}

// mayBeRemoved reports whether this member has reason to ask if it has been removed.
func (g *GCM) mayBeRemoved() bool {
	s := g.status()
	return s.Leader == 0 || !s.votes(s.Member) || !s.isNamedBy(g.current())
}

// isRemoved asks the other members, since Raft tells a removed member nothing. The State alone is not
// enough: until the Raft group has committed the removal, it may need this member's vote to do so.
func (g *GCM) isRemoved(ctx context.Context) bool {
	s := g.status()
	return slices.ContainsFunc(g.probe(ctx, g.peers()), func(r probeReply) bool {
		return r.From.RaftGroup == s.RaftGroup && r.Revision >= s.Since && !slices.Contains(r.Members, s.Member)
	})
}

// hasMoved reports whether the State has another address for this member than its present one.
func (g *GCM) hasMoved() bool {
	s := g.status()
	entry, named := state.GCMMember(g.current().GCMs, s.Member)
	return named && s.caughtUp && entry != g.ownEntry(s.Member)
}

func (g *GCM) updateOwnEntry(ctx context.Context) {
	own := g.ownEntry(g.status().Member)
	if _, err := g.commit(ctx, state.Change{SetGCMs: &state.SetGCMs{Move: &own}}); err != nil && ctx.Err() == nil {
		g.config.Log.Warn("cannot record this GCM's new address; will keep trying", "cause", err)
	}
}
