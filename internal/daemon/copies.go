package daemon

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/transport/address"
)

// A copy of a data directory has its original's IDs and knows its cluster's addresses. Were it to say
// a word there, it would be taken for the original. So these checks come before any part runs.

// originalTimeout is how long a start waits for an answer from the host's former address.
const originalTimeout = time.Second

const drillAdvice = `to try a backup, see "A restore drill" in docs/operations.md`

// checkPlace refuses a data directory that is a copy, and returns where it was last used and where it
// is now. It comes before the host's own port is bound.
func (n *Node) checkPlace() (last, now datadir.Place, err error) {
	last, now, err = n.dir.Places(n.options.HostName())
	if err == nil && n.dir.Cluster() == "" && n.options.MovedFrom != "" {
		err = refuse("moved-from", ": the data directory %s holds no host: check --data-dir, or leave the setting out", n.dir.Path())
	}
	if err != nil || n.dir.Cluster() == "" {
		return last, now, err
	}
	if err := n.checkOriginal(cmp.Or(last.Host, now.Host)); err != nil {
		return last, now, err
	}
	if last.Host != "" && last.Host != now.Host && last.Inode != now.Inode && !n.options.movedFrom(last.Host) {
		err = fmt.Errorf("the data directory %s is a copy of the one that %s used, and would take that host's place in its cluster: "+
			"if the original is gone for good, add --moved-from %[2]s; %s", n.dir.Path(), last.Host, drillAdvice)
	}
	return last, now, err
}

func (o Options) movedFrom(host string) bool {
	return o.MovedFrom != "" && address.OfHost(o.MovedFrom) == address.OfHost(host)
}

// checkOriginal fails if this data directory's host runs at an address. That also finds the clone of a
// whole disk, which looks like its original in every way.
func (n *Node) checkOriginal(host string) error {
	ctx, cancel := context.WithTimeout(context.Background(), originalTimeout)
	defer cancel()
	c, welcome, err := wire.Open(ctx, n.server.Dialer(), host, wire.Hello{Service: wire.Mesh, Cluster: n.dir.Cluster()})
	if err != nil {
		return nil //nolint:nilerr // No host of this cluster answers there.
	}
	c.Close()
	// A host of the first level does not say which it is.
	if welcome.Host != n.dir.HostID() && (welcome.Host != "" || n.options.movedFrom(host)) {
		return nil
	}
	return fmt.Errorf("the data directory %s is a copy of the one that %s is running on, and would disturb its cluster: %s",
		n.dir.Path(), host, drillAdvice)
}

// checkDefaultDataDir keeps a roqd whose address has changed from starting empty beside its queues. The
// directory's name follows the address, so only the user can tell that from a second roqd.
func (o Options) checkDefaultDataDir(fsys vfs.FS, path string) error {
	if o.DataDir != "" || datadir.IsJoined(fsys, path) {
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
		ErrBadSettings, strings.Join(idle, " and "), idle[0], path)
}
