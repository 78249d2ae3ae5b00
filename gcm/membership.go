package gcm

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/storage/datadir"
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
	if err := g.config.Dir.Spare().Write(write); err != nil {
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
	return g.config.Dir.FS().Rename(g.path(directory), g.path(name))
}
