package gcm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// These are the names of the GCM's files in the data directory.
const (
	directory        = datadir.GCM
	membershipFile   = "member.roq"
	logDirectory     = "log"
	damagedDirectory = "gcm.damaged"
	removedDirectory = "gcm.removed"
)

// membership says which member of which Raft group this GCM is. Its file is the last that a new member writes.
type membership struct {
	RaftGroup string `bson:"group"`
	Member    int64
	// Since is the first revision of the State that names the member.
	Since int64
	// Peers are the other members' lookup addresses. They are kept here so that they outlive a damaged log.
	Peers []string
}

func (g *GCM) path(elements ...string) string {
	return filepath.Join(g.config.Dir.Path(), filepath.Join(elements...))
}

// loadMembership returns the zero membership if the member's creation was never finished.
func (g *GCM) loadMembership() (s membership, err error) {
	path := g.path(directory, membershipFile)
	content, err := datadir.ReadChecked(g.config.Dir.FS(), path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && g.config.Dir.Cluster() == "":
		return s, vfs.RemoveAll(g.config.Dir.FS(), g.path(directory))
	case errors.Is(err, fs.ErrNotExist):
		return s, &datadir.DamageError{Path: path, Why: "it is missing"}
	case err != nil:
		return s, err
	}
	if err := bsonproto.Unmarshal(content, &s); err != nil || s.Member == 0 {
		return membership{}, &datadir.DamageError{Path: path, Why: "it names no member"}
	}
	return s, nil
}

func (g *GCM) saveMembership(s membership) error {
	write := func() error {
		return datadir.WriteChecked(g.config.Dir.FS(), g.path(directory, membershipFile), bsonproto.Marshal(s))
	}
	if err := g.config.Dir.Spare().RetryIfFull(write); err != nil {
		return err
	}
	g.update(func() { g.member.membership = s })
	return nil
}

// discardDamagedMember moves a damaged member's directory aside. That member must never vote again, so the GCM
// then joins as a new one.
func (g *GCM) discardDamagedMember(damage error) error {
	peers := g.peers()
	if len(peers) == 0 {
		if d, ok := errors.AsType[*datadir.DamageError](damage); ok {
			damage = fmt.Errorf("%s is damaged (%s)", d.Path, d.Why)
		}
		return fmt.Errorf("this GCM has lost its state, and knows no other: %w; if the cluster has other GCMs, name them in --gcm; "+
			"only if all are lost, move %s away, and start with --restore and a file from 'roqctl gcm backup'",
			damage, g.path(directory))
	}
	g.config.Log.Error("this GCM's state is damaged, so it rejoins as a new member", "cause", damage, "kept_in", g.path(damagedDirectory))
	g.formerMember = g.status().Member
	g.update(func() { g.member.membership, g.member.caughtUp = membership{Peers: peers}, false })
	return g.moveDirectory(damagedDirectory)
}

// deleteMember deletes the directory of a removed member. A crash leaves it whole or gone.
func (g *GCM) deleteMember() error {
	if err := g.moveDirectory(removedDirectory); err != nil {
		return err
	}
	return vfs.RemoveAll(g.config.Dir.FS(), g.path(removedDirectory))
}

func (g *GCM) moveDirectory(name string) error {
	if err := vfs.RemoveAll(g.config.Dir.FS(), g.path(name)); err != nil {
		return err
	}
	if err := g.config.Dir.FS().Rename(g.path(directory), g.path(name)); err != nil {
		return err
	}
	return g.config.Dir.FS().SyncDir(g.path())
}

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
	if slices.Equal(peers, s.Peers) || len(peers) == 0 && current.GCM(s.Member) == nil {
		return nil
	}
	s.Peers = peers
	return g.saveMembership(s.membership)
}

// mayBeRemoved reports whether this member has reason to ask if it has been removed.
func (g *GCM) mayBeRemoved() bool {
	s := g.status()
	return s.Leader == 0 || !s.votes(s.Member) || g.current().GCM(s.Member) == nil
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
	entry := g.current().GCM(s.Member)
	return entry != nil && s.caughtUp && *entry != g.ownEntry(s.Member)
}

func (g *GCM) updateOwnEntry(ctx context.Context) {
	own := g.ownEntry(g.status().Member)
	if _, err := g.commit(ctx, state.Change{SetGCMs: &state.SetGCMs{Move: &own}}); err != nil && ctx.Err() == nil {
		g.config.Log.Warn("cannot record this GCM's new address; will keep trying", "cause", err)
	}
}
