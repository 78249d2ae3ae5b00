package gcm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// standing is this member's place in its group at one moment.
type standing struct {
	replica.Status
	seat
	// group is nil while the log is not open, and fault may then say why.
	group *replica.Group
	fault error
	// stored is the index of the log's last entry when it was opened.
	stored uint64
	// leading is not 0 while this member leads with a current state.
	leading replica.Lease
}

func (g *GCM) standing() standing {
	g.mu.Lock()
	s := standing{seat: g.seat, group: g.group, fault: g.fault, stored: g.stored, leading: g.lease}
	g.mu.Unlock()
	if s.group != nil {
		s.Status = s.group.Status()
	}
	return s
}

func (s standing) leadsAlone() bool { return s.leading != 0 && len(s.Members) == 1 }

// includes reports whether the group has a member, as a voter or a learner.
func (s standing) includes(member int64) bool {
	return slices.ContainsFunc(s.Members, func(m replica.Member) bool { return m.ID == uint64(member) })
}

func (s standing) votes(member int64) bool {
	return slices.ContainsFunc(s.Members, func(m replica.Member) bool { return m.ID == uint64(member) && m.Voter })
}

// Ready says why this GCM should not be counted on, or returns nil.
func (g *GCM) Ready() error {
	switch s := g.standing(); {
	case s.fault != nil:
		return fmt.Errorf("the GCM cannot store its state: %w", s.fault)
	case s.group == nil:
		return errors.New("the GCM is waiting for the other GCMs")
	case s.Leader == 0:
		return errors.New("no majority of the GCMs can be reached")
	case !g.isCaughtUp() || !s.votes(s.Member):
		return errors.New("the GCM is catching up with the others")
	case slices.ContainsFunc(s.Members, func(m replica.Member) bool { return m.Address == g.config.Mesh.Name() && m.ID != uint64(s.Member) }):
		return errors.New("the GCM is still replacing its former self")
	case g.config.Server.Gate().AwaitsUsers():
		return errors.New("the GCM does not know the cluster's users yet")
	}
	return nil
}

// resume opens the member that the data directory holds. It leaves none if that is damaged.
func (g *GCM) resume() error {
	s, err := g.loadSeat()
	if err == nil && s.Member != 0 {
		g.update(func() { g.seat = s })
		err = g.reopen()
	}
	if isDamage(err) {
		return g.setAside(err)
	}
	return err
}

func isDamage(err error) bool {
	_, small := errors.AsType[*datadir.DamageError](err)
	return small || replica.IsDamage(err)
}

func (g *GCM) reopen() error {
	group, err := replica.Open(g.groupConfig(g.standing().seat))
	if err == nil {
		g.adopt(group)
	}
	return err
}

// create makes the directory of a new member. With a first State, that founds a group of one.
func (g *GCM) create(s seat, clusterID string, first *cluster.State) error {
	if err := vfs.MkdirAll(g.config.Dir.FS(), g.path(directory)); err != nil {
		return err
	}
	config := g.groupConfig(s)
	config.Create = true
	if first != nil {
		config.Founders = []replica.Member{{ID: config.Member, Address: g.config.Mesh.Name(), Voter: true}}
		config.Initial = (&machine{state: first}).Checkpoint()
	}
	group, err := replica.Open(config)
	if err != nil {
		return errors.Join(err, vfs.RemoveAll(g.config.Dir.FS(), g.path(directory)))
	}
	g.adopt(group)
	if err := g.saveSeat(s); err != nil {
		return err
	}
	return g.config.Dir.JoinCluster(clusterID)
}

func (g *GCM) groupConfig(s seat) replica.Config {
	return replica.Config{
		Group: s.Group, Member: uint64(s.Member), Dir: g.path(directory, logDirectory),
		Storage:  commitlog.Options{FS: g.config.Dir.FS(), SegmentBytes: trimEvery / 4, TailBytes: 128 << 10, Spare: g.config.Dir.Spare(), Vital: true, Repairable: g.repairs},
		Repaired: g.recordRepair,
		Machine:  &machine{gcm: g, state: new(cluster.State)}, Transport: g.config.Transport, Locate: g.locate, Forward: true,
		Changed: func() {
			g.update(func() {})
			g.regrouped.Notify()
		},
		Log: g.config.Log.With("group", "gcm"),
	}
}

func (g *GCM) adopt(group *replica.Group) {
	stored := group.Log().Last().Index
	g.update(func() { g.group, g.stored, g.fault = group, stored, nil })
}

// closeGroup releases a log that was opened, and will not run.
func (g *GCM) closeGroup() error {
	if g.standing().group == nil {
		return nil
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return g.runGroup(ended)
}

// keepGroup keeps this GCM a running member until ctx ends, it is removed, or nothing can help.
func (g *GCM) keepGroup(ctx context.Context) error {
	retry := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for {
		var err error
		if g.standing().Member == 0 {
			if err := g.enter(ctx); err != nil || ctx.Err() != nil {
				return errors.Join(err, g.closeGroup())
			}
		} else if g.standing().group == nil {
			err = g.reopen()
		}
		if err == nil {
			err = g.runGroup(ctx)
		}
		switch {
		case errors.Is(err, errRemoved):
			if failure := g.vacate(); failure != nil {
				return fmt.Errorf("cannot delete the state of a removed GCM: %w", failure)
			}
			return err
		case ctx.Err() != nil:
			return err
		case isDamage(err):
			if err := g.setAside(err); err != nil {
				return err
			}
		default:
			g.config.Log.Error("the GCM cannot store its state; it goes on answering lookups, and keeps trying", "cause", err)
			g.update(func() { g.fault = err })
			if !retry.Wait(ctx) {
				return nil
			}
		}
	}
}

// runGroup runs the open log, and closes it.
func (g *GCM) runGroup(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	group := g.standing().group
	var tending sync.WaitGroup
	var verdict error
	tending.Go(func() {
		defer stop()
		verdict = g.tend(ctx)
	})
	tending.Go(func() { g.catchUp(ctx) })
	tending.Go(func() { g.scrub(ctx, group) })
	err := group.Run(ctx)
	stop()
	tending.Wait()
	g.update(func() { g.group, g.lease = nil, 0 })
	return errors.Join(verdict, err)
}

func (g *GCM) catchUp(ctx context.Context) {
	for retry := backoff.Reconnect(); !g.isCaughtUp() && g.barrier(ctx) != nil; {
		if !retry.Wait(ctx) {
			return
		}
	}
}
