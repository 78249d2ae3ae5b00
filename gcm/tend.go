package gcm

import (
	"context"
	"slices"
	"time"

	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/replica"
)

// tend keeps the group, the seat and this member's entry in line with State.GCMs. It returns
// [errRemoved] once the group has done without this member.
func (g *GCM) tend(ctx context.Context) error {
	ticker := time.NewTicker(tendInterval)
	defer ticker.Stop()
	var followed []cluster.GCM
	for ctx.Err() == nil {
		if current := g.current(); !slices.Equal(current.GCMs, followed) {
			if err := g.follow(current); err != nil {
				return err
			}
			followed = current.GCMs
		}
		select {
		case <-g.regrouped:
		case <-ticker.C:
			if g.isRemoved(ctx) {
				g.update(func() { g.removed = true })
				return errRemoved
			}
			g.correctEntry(ctx)
		case <-ctx.Done():
		}
	}
	return nil
}

func (g *GCM) follow(current *cluster.State) error {
	s := g.standing()
	var want []replica.Member
	var peers []string
	for _, m := range current.GCMs {
		want = append(want, replica.Member{ID: uint64(m.Member), Address: m.Host, Voter: true})
		if m.Member != s.Member && m.Host != g.config.Mesh.Name() {
			peers = append(peers, m.Lookup)
		}
	}
	s.group.SetMembers(current.Revision, want)
	if slices.Equal(peers, s.Peers) || len(peers) == 0 && !s.isNamedBy(current) {
		return nil
	}
	s.Peers = peers
	return g.saveSeat(s.seat)
}

func (s seat) isNamedBy(current *cluster.State) bool {
	_, named := state.GCMMember(current.GCMs, s.Member)
	return named
}

// isRemoved asks the others when there is cause for doubt, since Raft tells a removed member nothing.
// Until the group has let it go, its vote may be needed for just that.
func (g *GCM) isRemoved(ctx context.Context) bool {
	s := g.standing()
	if s.Leader != 0 && s.votes(s.Member) && s.isNamedBy(g.current()) {
		return false
	}
	return slices.ContainsFunc(g.probe(ctx, g.peers()), func(r probeReply) bool {
		return r.From.Group == s.Group && r.Revision >= s.Since && !slices.Contains(r.Members, s.Member)
	})
}

// correctEntry records this member's address, if that has changed.
func (g *GCM) correctEntry(ctx context.Context) {
	own := g.entry(g.standing().Member)
	if entry, named := state.GCMMember(g.current().GCMs, own.Member); !named || entry == own || !g.isCaughtUp() {
		return
	}
	if _, err := g.commit(ctx, state.Change{SetGCMs: &state.SetGCMs{Move: &own}}); err != nil && ctx.Err() == nil {
		g.config.Log.Warn("cannot record this GCM's new address; will keep trying", "cause", err)
	}
}
