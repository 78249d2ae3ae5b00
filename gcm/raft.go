package gcm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// memberState is this GCM's state as a member of the Raft group.
type memberState struct {
	membership
	// raft is nil while the log is not open, and fault may then say why.
	raft  *replica.Replica
	fault error
	// lastStored is the index that the log's last entry had when the log was opened.
	lastStored uint64
	// leadership is not 0 while this member leads with a current State.
	leadership replica.Leadership
	// caughtUp is set once the State has been current at some time since the member was opened.
	caughtUp bool
	// removed is set once the Raft group has removed this member, and stopping once the GCM shuts down.
	removed, stopping bool
	foreignHost       foreignHost // the latest, while the GCM has no state
}

// status is a copy of the member's state, together with what Raft reports.
type status struct {
	memberState
	replica.Status
}

func (g *GCM) status() status {
	g.mu.Lock()
	s := status{memberState: g.member}
	g.mu.Unlock()
	if s.raft != nil {
		s.Status = s.raft.Status()
	}
	return s
}

func (s status) leadsAlone() bool { return s.leadership != 0 && len(s.Members) == 1 }

// includes reports whether the Raft group has a member, as a voter or a learner.
func (s status) includes(member int64) bool {
	return slices.ContainsFunc(s.Members, func(m replica.Member) bool { return m.ID == uint64(member) })
}

func (s status) votes(member int64) bool {
	return slices.ContainsFunc(s.Members, func(m replica.Member) bool { return m.ID == uint64(member) && m.Voter })
}

// Ready says why this GCM is not fit to serve, or returns nil.
func (g *GCM) Ready() error {
	switch s := g.status(); {
	case s.fault != nil:
		return fmt.Errorf("the GCM cannot store its state: %w", s.fault)
	case s.raft == nil:
		return errors.New("the GCM is waiting for the other GCMs")
	case s.Leader == 0:
		return errors.New("no majority of the GCMs can be reached")
	case !s.caughtUp || !s.votes(s.Member):
		return errors.New("the GCM is catching up with the others")
	case slices.ContainsFunc(s.Members, func(m replica.Member) bool { return m.Address == g.config.Mesh.Name() && m.ID != uint64(s.Member) }):
		return errors.New("the GCM is still replacing its former self")
	case g.config.Server.Gate().AwaitsUsers():
		return errors.New("the GCM does not know the cluster's users yet")
	}
	return nil
}

// openMember opens the member that the data directory holds. If that is damaged, the GCM is left without one.
func (g *GCM) openMember() error {
	s, err := g.loadMembership()
	if err == nil && s.Member != 0 {
		g.update(func() { g.member.membership = s })
		err = g.openRaft(g.raftConfig(s))
	}
	if isDamage(err) {
		return g.discardDamagedMember(err)
	}
	return err
}

func isDamage(err error) bool {
	_, inFile := errors.AsType[*datadir.DamageError](err)
	return inFile || replica.IsDamage(err)
}

func (g *GCM) openRaft(config replica.Config) error {
	group, err := replica.Open(config)
	if err != nil {
		return err
	}
	last := group.Log().Last().Index
	g.update(func() { g.member.raft, g.member.lastStored = group, last })
	return nil
}

// createMember makes the directory of a new member, and opens its log. After a failure, it may be called again.
func (g *GCM) createMember(m *newMember) error {
	if g.status().raft == nil {
		if err := vfs.MkdirAll(g.config.Dir.FS(), g.path(directory)); err != nil {
			return err
		}
		config := g.raftConfig(m.membership)
		config.Create = true
		if m.first != nil {
			config.Founders = []replica.Member{{ID: config.Member, Address: g.config.Mesh.Name(), Voter: true}}
			config.Initial = (&machine{state: m.first}).Checkpoint()
		}
		if err := g.openRaft(config); err != nil {
			return errors.Join(err, vfs.RemoveAll(g.config.Dir.FS(), g.path(directory)))
		}
	}
	if err := g.saveMembership(m.membership); err != nil {
		return err
	}
	return g.config.Dir.JoinCluster(m.cluster)
}

func (g *GCM) raftConfig(s membership) replica.Config {
	return replica.Config{
		RaftGroup: s.RaftGroup, Member: uint64(s.Member), Dir: g.path(directory, logDirectory),
		Storage:      commitlog.Options{FS: g.config.Dir.FS(), SegmentBytes: trimEvery / 4, TailBytes: 128 << 10, Spare: g.config.Dir.Spare(), AlwaysUseSpare: true, Repairable: g.canRepair},
		OnRepair:     g.recordRepair,
		StateMachine: &machine{gcm: g, state: new(cluster.State)}, Transport: g.config.Transport, Locate: g.locate, Forward: true,
		OnChange: func() { g.update(func() {}) },
		Logger:   g.config.Log.With("group", "gcm"),
	}
}

// closeRaft closes a log that was opened and will not be run.
func (g *GCM) closeRaft() error {
	if g.status().raft == nil {
		return nil
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return g.runRaft(ended)
}

// runMember keeps this GCM a running member: it joins, reopens a log that has failed, and replaces a damaged
// member. It returns when ctx ends, the member is removed, or retrying cannot help.
func (g *GCM) runMember(ctx context.Context) error {
	retry := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	var unstored *newMember
	for {
		var err error
		if g.status().Member == 0 && unstored == nil {
			unstored, err = g.joinOrFound(ctx)
			if unstored == nil {
				return err
			}
		}
		if unstored != nil {
			err = g.createMember(unstored)
		} else if g.status().raft == nil {
			err = g.openRaft(g.raftConfig(g.status().membership))
		}
		if err == nil {
			unstored = nil
			g.update(func() { g.member.fault = nil })
			err = g.runRaft(ctx)
		}
		switch {
		case errors.Is(err, errRemoved):
			if err := g.deleteMember(); err != nil {
				return fmt.Errorf("cannot delete the state of a removed GCM: %w", err)
			}
			return err
		case ctx.Err() != nil:
			return errors.Join(err, g.closeRaft())
		case isDamage(err):
			if err := g.discardDamagedMember(err); err != nil {
				return err
			}
		default:
			g.config.Log.Error("the GCM cannot store its state; it goes on answering lookups, and keeps trying", "cause", err)
			g.update(func() { g.member.fault = err })
			if !retry.Wait(ctx) {
				return g.closeRaft()
			}
		}
	}
}

// runRaft runs Raft on the open log, together with the work that needs it, and then closes the log.
func (g *GCM) runRaft(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	group := g.status().raft
	var background sync.WaitGroup
	var membershipErr error
	background.Go(func() {
		defer stop()
		membershipErr = g.maintainMembership(ctx)
	})
	if !g.status().caughtUp {
		background.Go(func() { _ = g.awaitMajority(ctx) }) // This fails only when ctx ends.
	}
	background.Go(func() { g.scrub(ctx, group) })
	err := group.Run(ctx)
	stop()
	background.Wait()
	g.update(func() { g.member.raft, g.member.leadership = nil, 0 })
	return errors.Join(membershipErr, err)
}

// scrubEvery is how often the log is verified. The reads need no pacing, since the log holds about 2 MiB.
const scrubEvery = time.Minute

// canRepair reports whether every member runs a version that can send another the entries that it has lost.
func (g *GCM) canRepair() bool { return g.config.Dir.Level() > level.First }

// scrub verifies the member's log now and then, so that damage is repaired before a restart needs those entries.
func (g *GCM) scrub(ctx context.Context, group *replica.Replica) {
	clock.Every(ctx, scrubEvery, func() {
		if !g.canRepair() {
			return
		}
		found, err := group.Verify(ctx, func(int64) error { return ctx.Err() })
		if found.Damage != "" {
			g.config.Log.Warn("this GCM's log is damaged, and awaits repair or its next trim", "cause", found.Damage)
		} else if err != nil && ctx.Err() == nil && !errors.Is(err, fs.ErrClosed) {
			g.config.Log.Error("cannot read this GCM's log to verify it", "cause", err)
		}
	})
}

func (g *GCM) recordRepair(what string) {
	text := fmt.Sprintf("repaired the GCM on %s, which %s", g.config.Mesh.Name(), what)
	g.recordEvents(bsonproto.Event{Time: g.config.Clock.Now(), Kind: bsonproto.EventHost, Text: text})
}
