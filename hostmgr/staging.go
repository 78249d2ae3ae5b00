package hostmgr

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/units"
)

const (
	stagedPrefix = "import-"
	// A claimed log is deleted once claimedSweeps sweeps in a row have found no queue for it.
	sweepInterval = time.Minute
	claimedSweeps = 10
	// maxUploads bounds the open files and buffers of imports. One queue may have half as many Exchanges.
	maxUploads = 512
)

// staging holds the logs that imports have uploaded, until their queues exist. A log is queues/QUEUE/import-EPOCH.tmp for
// as long as its connection lasts. A GCM claims it just before it creates the queue, which takes the suffix away. From then on
// the log outlasts its connection and a restart, and the queue's first replica renames it.
type staging struct {
	disk *disk

	mu      sync.Mutex
	uploads map[string]*upload // by path
	// unused counts, for each claimed log, the sweeps that have found no queue for it.
	unused map[string]int
}

// upload is a log whose connection is open. The staging's lock guards its fields.
type upload struct {
	queue string // the name that the uploader has the right to
	// awaited is how many more bytes the disk must have room for.
	awaited  int64
	manifest []byte
	// finished is set once the log is whole and durable.
	finished, claimed bool
}

// path returns where a log lies once it is claimed.
func (s *staging) path(queueID string, epoch int64) string {
	return filepath.Join(s.disk.queuePath(queueID), fmt.Sprint(stagedPrefix, epoch))
}

// begin registers an upload, if the disk has room for it beside the others. The caller must call end.
func (s *staging) begin(path string, u *upload) (dir string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	needed := u.awaited
	for _, other := range s.uploads {
		needed += other.awaited
	}
	switch room := s.disk.free.Load() - s.disk.reserve; {
	case s.uploads[path] != nil || vfs.Exists(s.disk.dir.FS(), path):
		return "", errors.New("it has this upload already")
	case len(s.uploads) >= maxUploads:
		return "", fmt.Errorf("it takes %d uploads at a time: wait for the other imports", maxUploads)
	case needed > room:
		return "", fmt.Errorf("it needs about %s on its disk, and has %s above --disk-reserve: make room, or drain the host",
			units.FormatSize(units.CeilMiB(needed)), units.FormatSize(max(room, 0)>>20<<20))
	}
	s.uploads[path] = u
	return path + vfs.TemporarySuffix, nil
}

// update calls change with the lock that guards the uploads.
func (s *staging) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// end deletes an upload's log, unless it is claimed.
func (s *staging) end(path string) error {
	s.update(func() { s.uploads[path].finished = false }) // No claim may come in the middle of the deletion.
	err := vfs.RemoveAll(s.disk.dir.FS(), path+vfs.TemporarySuffix)
	s.update(func() { delete(s.uploads, path) })
	s.removeIfEmpty(filepath.Dir(path))
	return err
}

// removeIfEmpty removes a queue's directory, unless it holds something, or an upload is about to use it.
func (s *staging) removeIfEmpty(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path := range s.uploads {
		if filepath.Dir(path) == dir {
			return
		}
	}
	_ = s.disk.dir.FS().Remove(dir) // This is meant to fail on one that holds something.
}

// claim keeps a finished upload for the queue that is about to be created, and returns its manifest, if it has one.
func (s *staging) claim(path, queue string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u, fsys := s.uploads[path], s.disk.dir.FS()
	if u == nil || !u.finished || u.queue != queue {
		return nil, errors.New("it has no such finished upload")
	}
	if !u.claimed {
		if err := fsys.Rename(path+vfs.TemporarySuffix, path); err != nil {
			return nil, err
		}
		u.claimed = true
	}
	return u.manifest, fsys.SyncDir(filepath.Dir(path))
}

// sweep deletes the uploads that an earlier process left, and the claimed logs whose queues were never created. It
// leaves the latter alone unless state is current.
func (s *staging) sweep(state *cluster.State, current bool) error {
	found, err := s.list(state)
	var abandoned []string
	s.update(func() {
		unused := map[string]int{}
		for _, dir := range found {
			path, unclaimed := strings.CutSuffix(dir, vfs.TemporarySuffix)
			if !unclaimed && current {
				unused[path] = s.unused[path] + 1
			}
			if s.uploads[path] == nil && (unclaimed || unused[path] > claimedSweeps) {
				abandoned = append(abandoned, dir)
			}
		}
		s.unused = unused
	})
	for _, dir := range abandoned {
		err = errors.Join(err, vfs.RemoveAll(s.disk.dir.FS(), dir))
		s.removeIfEmpty(filepath.Dir(dir))
	}
	return err
}

// list returns the directories of the staged logs whose queues state does not have.
func (s *staging) list(state *cluster.State) (dirs []string, _ error) {
	fsys := s.disk.dir.FS()
	queues, err := fsys.List(s.disk.queuePath(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for q := range state.Queues.All() {
		delete(queues, q.ID)
	}
	for id, size := range queues {
		if size != vfs.IsDir {
			continue
		}
		names, listErr := fsys.List(s.disk.queuePath(id))
		if !errors.Is(listErr, fs.ErrNotExist) {
			err = errors.Join(err, listErr)
		}
		for name := range names {
			if strings.HasPrefix(name, stagedPrefix) {
				dirs = append(dirs, filepath.Join(s.disk.queuePath(id), name))
			}
		}
	}
	return dirs, err
}
