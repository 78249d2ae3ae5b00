package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/transport/address"
)

// These checks refuse to start a roqd on a data directory where that would do harm: on a copy of another
// host's, without the security that it has run with, or on a new one while the old one lies beside it.
//
// A copy has its original's IDs and knows its cluster's addresses, so the cluster would take it for the original.
// The checks therefore come before the node sends anything to its cluster.

const (
	// securedFile marks a data directory that has run with security.
	securedFile = "secured"
	// originalTimeout is how long a start waits for an answer from the host's former address.
	originalTimeout = time.Second
	drillAdvice     = `to try a backup, see "A restore drill" in docs/operations.md`
)

// checkDir must be called before the host's own port is bound, because it dials the host's former address,
// which may be the same.
func (n *Node) checkDir() error {
	if err := n.checkSecurity(); err != nil {
		return err
	}
	last, now, err := n.dir.Places(n.plan.Options.HostName())
	switch {
	case err != nil:
		return err
	case n.dir.Cluster() == "" && n.plan.Options.MovedFrom != "":
		return settings.Refuse("moved-from", ": the data directory %s holds no host: check --data-dir, or leave the setting out", n.dir.Path())
	case n.dir.Cluster() == "":
		return nil
	}
	if err := n.checkOriginal(cmp.Or(last.Host, now.Host)); err != nil {
		return err
	}
	if last.Host != "" && last.Host != now.Host && last.Inode != now.Inode && !n.isMovedFrom(last.Host) {
		return fmt.Errorf("the data directory %s is a copy of the one that %s used, and would take that host's place in its cluster: "+
			"if the original is gone for good, add --moved-from %[2]s; %s", n.dir.Path(), last.Host, drillAdvice)
	}
	return nil
}

// claimDir is the last step of a start. It checks that the directory's host runs under none of the other names that
// its GCM has had, and then records where the directory is used, and whether with security.
func (n *Node) claimDir() error {
	// A directory of format 1 records no place, and an original does not know that a copy has replaced it.
	if g := n.gcm.running.Load(); g != nil {
		for _, name := range g.OtherNames(context.Background()) {
			if err := n.checkOriginal(name); err != nil {
				return err
			}
		}
	}
	last, now, err := n.dir.Places(n.plan.Options.HostName())
	if err == nil && last != now {
		err = n.dir.SavePlace(now)
	}
	if err != nil || n.plan.Options.Security == "" {
		return err
	}
	if _, err := n.dir.ReadFile(securedFile); err == nil {
		return nil
	}
	return n.dir.WriteFile(securedFile, []byte("true"))
}

// checkSecurity keeps a forgotten --security from opening the queues that it has protected.
func (n *Node) checkSecurity() error {
	_, err := n.dir.ReadFile(securedFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil || n.plan.Options.Security != "" || n.plan.Options.Insecure:
		return err
	}
	return fmt.Errorf("%w: the data directory %s has run with it\n"+
		"Add --security DIR as before, or --insecure to open its queues to everyone", settings.ErrUnprotected, n.dir.Path())
}

func (n *Node) isMovedFrom(host string) bool {
	return n.plan.Options.MovedFrom != "" && address.OfHost(n.plan.Options.MovedFrom) == address.OfHost(host)
}

// checkOriginal fails if this data directory's host runs at an address. That also finds the clone of a
// whole disk, which looks like its original in every way.
func (n *Node) checkOriginal(host string) error {
	ctx, cancel := context.WithTimeout(context.Background(), originalTimeout)
	defer cancel()
	conn, welcome, err := wire.Open(ctx, n.server.Dialer(), host, wire.Hello{Service: wire.Mesh, Cluster: n.dir.Cluster()})
	if err != nil {
		return nil //nolint:nilerr // No host of this cluster answers there.
	}
	conn.Close()
	// A host of the first level does not say which it is.
	if welcome.Host != n.dir.HostID() && (welcome.Host != "" || n.isMovedFrom(host)) {
		return nil
	}
	return fmt.Errorf("the data directory %s is a copy of the one that %s is running on, and would disturb its cluster: %s",
		n.dir.Path(), host, drillAdvice)
}

// checkDefaultDir checks the default data directory, before it is opened. It keeps a roqd whose address has changed
// from starting empty beside its queues. The directory's name follows the address, so only the user can tell that
// case from a second roqd on the machine.
func checkDefaultDir(fsys vfs.FS, path string) error {
	if datadir.IsJoined(fsys, path) {
		return nil
	}
	entries, _ := fsys.List(filepath.Dir(path)) // On a first start there is nothing to read.
	var idle []string
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		other := filepath.Join(filepath.Dir(path), name)
		if datadir.IsJoined(fsys, other) && !datadir.IsInUse(fsys, other) {
			idle = append(idle, other)
		}
	}
	if len(idle) == 0 {
		return nil
	}
	return fmt.Errorf("%w: this address has no data directory yet, and a roqd with another address has left %s: "+
		"to go on with its queues, add --data-dir %s; to start empty beside it, add --data-dir %s",
		settings.ErrInvalid, strings.Join(idle, " and "), idle[0], path)
}
