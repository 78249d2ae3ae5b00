package gcm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// GCMs send these commands to each other's lookup ports. They are no part of the public protocol.
const (
	cmdProbe bsonproto.Command = 2901
	cmdJoin  bsonproto.Command = 2902
)

const probeTimeout = 500 * time.Millisecond

// identity introduces a member. Both sides of a probe give theirs. That is how a Raft group finds the members
// whose addresses have changed, even if it needs them for its majority.
type identity struct {
	RaftGroup string `bson:"group"`
	Member    int64
	Host      string
}

// probeRequest asks another GCM who it is and what state it has.
type probeRequest struct {
	Cmd  bsonproto.Command `bson:"CMD"`
	From identity
	// HostID, if set, asks for the name of the host with this ID.
	HostID string `bson:",omitempty"`
}

type probeReply struct {
	bsonproto.Reply `bson:",inline"`
	From            identity
	Level           int // of the replying GCM's version
	// HostName is the name of the host with the request's HostID, if that is known.
	HostName string `bson:",omitempty"`
	// Empty says that the data directory has never been in a cluster.
	Empty bool
	// Revision is the revision of the GCM's State, or 0 if it has none.
	Revision int64
	// Members are the IDs that the GCM's State or its Raft group names.
	Members []int64
	// UsersRevision is the revision of the State whose users the GCM lets in, or 0.
	UsersRevision int64

	addr string // where the reply came from
}

// ownEntry returns the entry of State.GCMs that this GCM should have as the given member.
func (g *GCM) ownEntry(member int64) cluster.GCM {
	name := g.config.Mesh.Name()
	return cluster.GCM{Member: member, Host: name, Lookup: address.Join(address.Machine(name), g.config.LookupPort)}
}

func (g *GCM) identity() identity {
	s := g.status()
	return identity{RaftGroup: s.RaftGroup, Member: s.Member, Host: g.config.Mesh.Name()}
}

// peers returns the lookup addresses at which other GCMs may be, together with more.
func (g *GCM) peers(more ...string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.config.Peers, g.status().Peers, more))))
}

func (g *GCM) answerProbe(_ context.Context, r probeRequest) (any, error) {
	g.recordHost(r.From)
	s, current := g.status(), g.current()
	reply := probeReply{Reply: bsonproto.Success(), From: g.identity(), Level: level.Current, Empty: g.config.Dir.Cluster() == "" && current.Cluster == ""}
	reply.HostName = current.HostName(r.HostID)
	reply.UsersRevision = g.config.Server.Gate().Revision()
	if s.raft != nil && len(s.Members) > 0 {
		reply.Revision = current.Revision
	}
	for _, m := range current.GCMs {
		reply.Members = append(reply.Members, m.Member)
	}
	for _, m := range s.Members {
		reply.Members = append(reply.Members, int64(m.ID))
	}
	return reply, nil
}

// probe asks the GCMs at addrs, and returns the replies of those that answer.
func (g *GCM) probe(ctx context.Context, addrs []string) []probeReply {
	return g.probeWith(ctx, addrs, probeRequest{Cmd: cmdProbe, From: g.identity()})
}

// probeMembers returns the replies of the other members of this GCM's Raft group that answer.
func (g *GCM) probeMembers(ctx context.Context) []probeReply {
	s := g.status()
	return slices.DeleteFunc(g.probe(ctx, s.Peers), func(r probeReply) bool { return r.From.RaftGroup != s.RaftGroup })
}

func (g *GCM) probeWith(ctx context.Context, addrs []string, request probeRequest) []probeReply {
	replies := make([]probeReply, len(addrs))
	var asking sync.WaitGroup
	for i, addr := range addrs {
		asking.Go(func() {
			if err := g.callPeer(ctx, addr, probeTimeout, request, &replies[i]); err != nil {
				g.config.Log.Debug("another GCM does not answer", "gcm", addr, "cause", err)
			} else if replies[i].Err() == nil {
				replies[i].addr = addr
				g.recordHost(replies[i].From)
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(replies, func(r probeReply) bool { return r.addr == "" })
}

func (g *GCM) callPeer(ctx context.Context, addr string, timeout time.Duration, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c, err := g.config.Server.Dialer().Dial(ctx, addr, zmtp.Dealer)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.RunOrClose(ctx, func() error { return errors.Join(wire.Send(c, request), wire.Receive(c, wire.MaxDocument, reply)) })
}

// recordHost records on which host a member of this Raft group is.
func (g *GCM) recordHost(peer identity) {
	s := g.status()
	if peer.RaftGroup != s.RaftGroup || !s.includes(peer.Member) || checkHostName(peer.Host) != nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.memberHosts, func(member int64, _ string) bool { return !s.includes(member) })
	g.memberHosts[peer.Member] = peer.Host
}

// locate tells Raft on which host a member is.
func (g *GCM) locate(member uint64) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	host := g.memberHosts[int64(member)]
	if entry := g.state.GCM(int64(member)); host == "" && entry != nil {
		return entry.Host
	}
	return host
}

// OtherNames returns the names under which this member's log, and the other GCMs, know its host, apart from the
// present one. It may be called before [GCM.Run], and does not tell the others the present name.
func (g *GCM) OtherNames(ctx context.Context) []string {
	s := g.status()
	var names []string
	for _, m := range s.Members {
		if m.ID == uint64(s.Member) {
			names = append(names, m.Address)
		}
	}
	if s.Member != 0 {
		for _, r := range g.probeWith(ctx, g.peers(), probeRequest{Cmd: cmdProbe, HostID: g.config.Dir.HostID()}) {
			names = append(names, r.HostName)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" || name == g.config.Mesh.Name() })
}
