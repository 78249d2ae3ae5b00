package hostmgr_test

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit"
)

// diskOf returns the file system of a node, simulated or real.
func diskOf(n *testkit.Node) vfs.FS {
	if n.Options().DataDir != testkit.DataDir {
		return vfs.OS()
	}
	return n.Machine().Disk()
}

// pathsIn returns what a directory holds. A running replica may have deleted it.
func pathsIn(t *testing.T, n *testkit.Node, dir string) (paths []string) {
	t.Helper()
	sizes, err := diskOf(n).List(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		must(t, err)
	}
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

// replicaDirs returns the directories of a node's replicas.
func replicaDirs(t *testing.T, n *testkit.Node) (dirs []string) {
	t.Helper()
	for _, queue := range pathsIn(t, n, filepath.Join(n.Options().DataDir, "queues")) {
		for _, dir := range pathsIn(t, n, queue) {
			if filepath.Ext(dir) == "" && vfs.Exists(diskOf(n), filepath.Join(dir, "manifest")) {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// segmentWith returns the path and the bytes of the node's segment that holds text, or "" if none does.
func segmentWith(t *testing.T, n *testkit.Node, text string) (path string, whole []byte) {
	t.Helper()
	for _, dir := range replicaDirs(t, n) {
		for _, path := range pathsIn(t, n, dir) {
			if filepath.Ext(path) != ".seg" {
				continue
			}
			whole, err := vfs.ReadFile(diskOf(n), path)
			if !errors.Is(err, fs.ErrNotExist) { // A running replica replaces its segment at a snapshot.
				must(t, err)
			}
			if bytes.Contains(whole, []byte(text)) {
				return path, whole
			}
		}
	}
	return "", nil
}

// flip damages a message in place, whether its simulated node runs or not, and returns the file.
func flip(t *testing.T, n *testkit.Node, message int) string {
	t.Helper()
	path, whole := segmentWith(t, n, string(padded(message)))
	must(t, n.Machine().Disk().FlipBit(path, 8*int64(bytes.Index(whole, padded(message))+100)))
	return path
}

func truncate(t *testing.T, n *testkit.Node, path string, size int64) {
	t.Helper()
	file, err := diskOf(n).Open(path, os.O_WRONLY)
	must(t, err)
	must(t, errors.Join(file.Truncate(size), file.Close()))
}

// restoreFrom gives a simulated node a backup for its next start.
func restoreFrom(t *testing.T, n *testkit.Node, backup []byte) {
	t.Helper()
	const path = "/backup"
	must(t, vfs.Replace(n.Machine().Disk(), path, backup))
	n.Configure(func(o *settings.Options) { o.Restore = path })
}
