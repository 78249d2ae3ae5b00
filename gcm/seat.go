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

// The GCM's part of the data directory.
const (
	directory        = datadir.GCM
	seatFile         = "member.roq"
	logDirectory     = "log"
	damagedDirectory = "gcm.damaged"
	removedDirectory = "gcm.removed"
)

// seat is a member's place in its group. Its file is written last when the directory is made.
type seat struct {
	Group  string
	Member int64
	// Since is the first revision of the State that names the member.
	Since int64
	// Peers are the other members' lookup ports. They outlive a damaged log.
	Peers []string
}

func (g *GCM) path(elements ...string) string {
	return filepath.Join(g.config.Dir.Path(), filepath.Join(elements...))
}

// loadSeat returns the zero seat if the directory was never finished.
func (g *GCM) loadSeat() (s seat, err error) {
	path := g.path(directory, seatFile)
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
		return seat{}, &datadir.DamageError{Path: path, Why: "it names no member"}
	}
	return s, nil
}

func (g *GCM) saveSeat(s seat) error {
	write := func() error {
		return datadir.WriteChecked(g.config.Dir.FS(), g.path(directory, seatFile), bsonproto.Marshal(s))
	}
	if err := g.config.Dir.Spare().Write(write); err != nil {
		return err
	}
	g.update(func() { g.seat = s })
	return nil
}

// setAside gives up a damaged member, which must never vote again, so that a new one can join.
func (g *GCM) setAside(damage error) error {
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
	g.former = g.standing().Member
	g.update(func() { g.seat, g.caughtUp = seat{Peers: peers}, false })
	return g.moveDirectory(damagedDirectory)
}

// vacate deletes the directory of a removed member. A crash leaves it whole or gone.
func (g *GCM) vacate() error {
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
