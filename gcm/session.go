package gcm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// sessionTimeout ends a silent session even if its host is not in the State, and so cannot be lost.
const sessionTimeout = 10 * time.Second

// session is one host's connection. GCM.mu guards what its heartbeats change.
type session struct {
	host       string // the host's ID
	end        context.CancelCauseFunc
	heartbeats int
	report     planner.HostReport
	stats      map[monitorRun]bsonproto.QueueStats
	statsFor   cluster.Queues // the queues that stats was last matched with
}

var (
	errReplaced   = errors.New("the host has registered again")
	errNoFailover = errors.New("the host is shutting down, and without a majority of the GCMs its parts cannot move")
)

// serveHost answers a Register, and then owns the connection until the session ends.
func (g *GCM) serveHost(ctx context.Context, c *zmtp.Conn, request zmtp.Request, r cluster.Register) error {
	serving := ctx
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	s := &session{host: r.ID, end: end, report: planner.HostReport{Register: r}, stats: map[monitorRun]bsonproto.QueueStats{}}
	postponed, err := g.register(ctx, s, r)
	if err != nil {
		if request.Reply(refusal(err)) == nil {
			c.Linger()
		}
		return fmt.Errorf("refused the host %.270q: %w", r.Name, err)
	}
	defer g.endSession(serving, s)
	if err := request.Reply(bsonproto.Marshal(bsonproto.Success())); err != nil {
		return err
	}
	g.config.Log.Info("a host has connected", "host", r.Name, "version", r.Version)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return g.sendUpdates(ctx, c, r.Level) })
	tasks.Go(func() error { return c.RunOrClose(ctx, func() error { return g.receiveHeartbeats(c, s) }) })
	if postponed != nil {
		tasks.Go(func() error { return g.registerLater(ctx, postponed) })
	}
	err = tasks.Wait()
	g.config.Log.Info("a host's session has ended", "host", r.Name, "cause", err)
	return nil
}

// sendUpdates sends the host each new State, and pulses in between. It lets the outbox drain before it looks at
// the State again, so a slow host gets fewer updates and no backlog.
func (g *GCM) sendUpdates(ctx context.Context, c *zmtp.Conn, hostLevel int) error {
	surePulse, unsurePulse := bsonproto.Marshal(cluster.Update{Pulse: true}), bsonproto.Marshal(cluster.Update{Pulse: true, Unsure: true})
	pulse := func() error {
		if g.isCurrent() {
			return c.Send(surePulse)
		}
		return c.Send(unsurePulse)
	}
	for sent := new(cluster.State); ; {
		current := g.isCurrent()
		next, newer := g.watch()
		if err := level.Admit(next.Level, hostLevel); err != nil {
			return err // The host registered just as the level rose.
		}
		update := cluster.Diff(sent, next)
		update.Unsure = !current
		// A large State can take longer to encode than a host waits for a pulse. These pulses are unsure, since the host
		// still lacks this update.
		stop := c.StartPulse(cluster.PulseInterval, func() error { return c.Send(unsurePulse) })
		encoded := bsonproto.Marshal(update)
		stop()
		if err := c.Send(encoded); err != nil {
			return err
		}
		sent = next
		if err := c.AwaitPending(ctx, 0); err != nil {
			return err
		}
		if err := zmtp.Pulse(ctx, newer, cluster.PulseInterval, pulse); err != nil {
			return err
		}
	}
}

func (g *GCM) receiveHeartbeats(c *zmtp.Conn, s *session) error {
	var beat cluster.Heartbeat
	var encoded []byte
	for {
		c.SetReadDeadline(time.Now().Add(sessionTimeout))
		frame, err := wire.ReceiveOne(c, cluster.MaxDocument)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("silent for %v", sessionTimeout)
		case err != nil:
			return err
		}
		repeated := encoded != nil && bytes.Equal(frame, encoded) // An idle host repeats itself.
		if !repeated {
			beat, encoded = cluster.Heartbeat{}, append(encoded[:0], frame...)
			if err := bsonproto.Unmarshal(frame, &beat); err != nil {
				return err
			}
		}
		g.recordHeartbeat(s, beat, repeated)
		g.recordEvents(beat.Events...)
		if g.status().Leader != 0 {
			g.leaderSeenAt.Store(int64(time.Since(g.started)))
		} else if beat.Leaving && time.Since(g.started)-time.Duration(g.leaderSeenAt.Load()) > electionTimeout {
			return errNoFailover // A host without sessions stops waiting for others to take over.
		}
	}
}

// recordHeartbeat wakes the controller only if it may have work.
func (g *GCM) recordHeartbeat(s *session, beat cluster.Heartbeat, repeated bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	s.keepStats(g.state, beat)
	changed := s.heartbeats == 0 || g.silences[s.host] >= planner.LostAfter
	if !repeated {
		before := s.report
		s.report = before.WithHeartbeat(beat)
		changed = changed || s.report.NeedsDecision(before)
	}
	s.heartbeats++
	g.silences[s.host] = 0
	g.heartbeat.Broadcast()
	if changed {
		g.changed.Broadcast()
		g.needsDecision.Notify()
	}
}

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
		delete(g.endedSessions, s.host)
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
