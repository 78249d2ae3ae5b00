package gcm

import (
	"cmp"
	"context"
	"regexp"
	"strconv"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/transport/address"
)

// register gives a host its session. A known host gets one even without a majority, and then the change that
// records its restart is returned, for [GCM.registerLater].
func (g *GCM) register(ctx context.Context, s *session, r cluster.Register) (postponed *state.RegisterHost, err error) {
	if err := checkRegister(r); err != nil {
		return nil, err
	}
	g.recordForeignHost(r)
	if err := g.awaitReadable(ctx); err != nil {
		return nil, err
	}
	if err := cmp.Or(state.CheckCluster(g.current(), r.Cluster), level.Admit(g.current().Level, r.Level)); err != nil {
		return nil, err
	}
	if err := g.checkNoCopy(ctx, r); err != nil {
		return nil, err
	}
	var noMajority error
	if !isRegistered(g.current(), r) {
		noMajority = g.barrier(ctx)
	}
	g.registering.Lock()
	defer g.registering.Unlock()
	v := g.view()
	if h := state.HostNamed(v.State, r.Name); h != nil && h.ID != r.ID && v.CheckConnected(h.ID) == nil {
		return nil, conflict("another host is connected under the name %s: give each roqd its own --listen or --advertise", r.Name)
	}
	change := &state.RegisterHost{Cluster: r.Cluster, ID: r.ID, Name: r.Name, Boot: r.Boot, LookupPort: r.LookupPort, Replaces: new("")}
	known := v.State.Hosts[r.ID]
	if known != nil {
		*change.Replaces = known.Boot
	}
	switch {
	case isRegistered(v.State, r):
	case noMajority == nil:
		if _, err := g.commit(ctx, state.Change{RegisterHost: change}); err != nil {
			return nil, err
		}
	case known == nil:
		return nil, noMajority
	default:
		postponed = change
	}
	g.update(func() {
		if older := g.sessions[s.host]; older != nil {
			older.end(errReplaced)
		}
		g.sessions[s.host] = s
		g.silences.reconnected(s.host)
	})
	return postponed, nil
}

// checkNoCopy refuses a host whose ID still sends heartbeats under another name, since its data directory is a copy.
func (g *GCM) checkNoCopy(ctx context.Context, r cluster.Register) error {
	heartbeats := func() int {
		g.mu.Lock()
		defer g.mu.Unlock()
		if s := g.sessions[r.ID]; s != nil && s.report.Register.Boot != r.Boot {
			return s.heartbeats
		}
		return 0
	}
	original, before := g.current().HostName(r.ID), heartbeats()
	if original == r.Name || before == 0 {
		return nil
	}
	g.await(ctx, planner.LostAfter, func() bool { return heartbeats() == 0 || heartbeats() > before+1 })
	if heartbeats() <= before+1 { // One heartbeat may have been on its way.
		return nil
	}
	return bsonproto.Failf(bsonproto.ReasonExists, "the host's data directory is a copy of the one that %s is running on", original)
}

func isRegistered(s *cluster.State, r cluster.Register) bool {
	h := s.Hosts[r.ID]
	return h != nil && h.Boot == r.Boot && h.Name == r.Name
}

// registerLater commits a postponed registration. A failure ends the session, and a live host registers again.
func (g *GCM) registerLater(ctx context.Context, change *state.RegisterHost) error {
	if err := g.awaitMajority(ctx); err != nil {
		return err
	}
	_, err := g.commit(ctx, state.Change{RegisterHost: change})
	return err
}

var identifier = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// checkRegister keeps out of the State what could not be stored, listed or dialled.
func checkRegister(r cluster.Register) error {
	const maxVersion = 128
	if !identifier.MatchString(r.ID) || !identifier.MatchString(r.Boot) || len(r.Version) > maxVersion {
		return invalid("a host needs an ID and a Boot of 1 to 64 letters and digits, and a Version of at most %d bytes", maxVersion)
	}
	if int(uint16(r.LookupPort)) != r.LookupPort {
		return invalid("a host's LookupPort cannot be %d", r.LookupPort)
	}
	return checkHostName(r.Name)
}

func checkHostName(name string) error {
	machine, full := address.Machine(name), address.OfHost(name)
	port, err := strconv.ParseUint(full[strings.LastIndexByte(full, ':')+1:], 10, 16)
	if err != nil || port == 0 || address.CheckMachine(machine) != nil || address.HostName(machine, int(port)) != name {
		return invalid("invalid host name %.270q: want its address, with :PORT unless that is %d", name, address.HostPort)
	}
	return nil
}
