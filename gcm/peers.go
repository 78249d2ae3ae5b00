package gcm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// The commands between GCMs, on the lookup port. They are no part of the public protocol.
const (
	cmdProbe bsonproto.Command = 2901
	cmdJoin  bsonproto.Command = 2902
)

const (
	probeTimeout = 500 * time.Millisecond
	// tendInterval is how often a member in doubt asks the others.
	tendInterval = 250 * time.Millisecond
)

// card introduces a member. Both sides of a probe give theirs, which is how a group finds the
// members whose addresses have changed, even if it needs them for its majority.
type card struct {
	Group  string
	Member int64
	Host   string
}

type probeRequest struct {
	Cmd  bsonproto.Command `bson:"CMD"`
	From card
	// HostID asks for the name of a host.
	HostID string `bson:",omitempty"`
}

type probeReply struct {
	bsonproto.Reply `bson:",inline"`
	From            card
	// Level is that of its version.
	Level int
	// HostName is that of the request's HostID, if it is known.
	HostName string `bson:",omitempty"`
	// Empty says that the data directory has never been in a cluster.
	Empty bool
	// Revision is that of its State, or 0 if it has none.
	Revision int64
	// Members are those that its State or its group names.
	Members []int64
	// UsersRevision is that of the State by which it lets users in, or 0.
	UsersRevision int64

	addr string
}

func (g *GCM) entry(member int64) cluster.GCM {
	name := g.config.Mesh.Name()
	return cluster.GCM{Member: member, Host: name, Lookup: address.Join(address.Machine(name), g.config.LookupPort)}
}

func (g *GCM) card() card {
	s := g.standing()
	return card{Group: s.Group, Member: s.Member, Host: g.config.Mesh.Name()}
}

// peers returns the lookup ports at which other GCMs may be.
func (g *GCM) peers() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.config.Peers, g.standing().Peers))))
}

func (g *GCM) answerProbe(_ context.Context, r probeRequest) (any, error) {
	g.meet(r.From)
	s, current := g.standing(), g.current()
	reply := probeReply{Reply: bsonproto.Success(), From: g.card(), Level: level.Current, Empty: g.config.Dir.Cluster() == "" && current.Cluster == ""}
	reply.HostName = current.HostName(r.HostID)
	reply.UsersRevision = g.config.Server.Gate().Revision()
	if s.group != nil && len(s.Members) > 0 {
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

// probe returns the answers of those that give one.
func (g *GCM) probe(ctx context.Context, addrs []string) []probeReply {
	return g.probeWith(ctx, addrs, probeRequest{Cmd: cmdProbe, From: g.card()})
}

func (g *GCM) probeWith(ctx context.Context, addrs []string, request probeRequest) []probeReply {
	replies := make([]probeReply, len(addrs))
	var asking sync.WaitGroup
	for i, addr := range addrs {
		asking.Go(func() {
			if err := g.ask(ctx, addr, probeTimeout, request, &replies[i]); err != nil {
				g.config.Log.Debug("another GCM does not answer", "gcm", addr, "cause", err)
			} else if replies[i].Err() == nil {
				replies[i].addr = addr
				g.meet(replies[i].From)
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(replies, func(r probeReply) bool { return r.addr == "" })
}

func (g *GCM) ask(ctx context.Context, addr string, timeout time.Duration, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c, err := g.config.Server.Dialer().Dial(ctx, addr, zmtp.Dealer)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.Within(ctx, func() error { return errors.Join(wire.Send(c, request), wire.Receive(c, wire.MaxDocument, reply)) })
}

// meet notes where a member of our group is.
func (g *GCM) meet(c card) {
	s := g.standing()
	if c.Group != s.Group || !s.includes(c.Member) || checkHostName(c.Host) != nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.met, func(member int64, _ string) bool { return !s.includes(member) })
	g.met[c.Member] = c.Host
}

func (g *GCM) locate(member uint64) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if host := g.met[int64(member)]; host != "" {
		return host
	}
	entry, _ := state.GCMMember(g.state.GCMs, int64(member))
	return entry.Host
}

// OtherNames returns the names under which this member's log, and the other GCMs, know its host,
// apart from its present one. It may be called before [GCM.Run], and tells the others nothing.
func (g *GCM) OtherNames(ctx context.Context) []string {
	s := g.standing()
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
