package gcm

import (
	"cmp"
	"context"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/transport/address"
)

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
	if former, listed := state.GCMMember(g.current().GCMs, r.Former); listed {
		if g.memberLevels(ctx)[r.Former] != 0 {
			return nil, invalid("its data directory is a copy of the one that %s is running on", former.Host)
		}
		change.Remove = r.Former // The former member's entry may have another address.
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
	s := membership{RaftGroup: g.status().RaftGroup, Member: r.Entry.Member, Since: stored.after.Revision}
	for _, m := range stored.after.GCMs {
		if m.Member != s.Member {
			s.Peers = append(s.Peers, m.Lookup)
		}
	}
	return joinReply{Reply: bsonproto.Success(), Cluster: stored.after.Cluster, Membership: s}, nil
}
