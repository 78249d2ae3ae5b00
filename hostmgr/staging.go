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
	importsDir = "imports"
	// A claimed log is deleted once claimedSweeps sweeps in a row have found no queue for it.
	sweepInterval = time.Minute
	claimedSweeps = 10
	// maxUploads bounds the open files and buffers of imports. One queue may have half as many Exchanges.
	maxUploads = 512
)

// staging holds the logs that imports have uploaded, until their queues exist. A log is imports/QUEUE-EPOCH.tmp for as
// long as its connection lasts. A GCM claims it just before it creates the queue, which takes the suffix away. From then on
// the log outlasts its connection and a restart, and the queue's first replica moves it to its own place.
type staging struct {
	disk *disk

	mu      sync.Mutex
	uploads map[string]*upload // by stagedName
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

func stagedName(queueID string, epoch int64) string { return fmt.Sprintf("%s-%d", queueID, epoch) }

func (s *staging) path(name string) string { return filepath.Join(s.disk.dir.Path(), importsDir, name) }

// begin registers an upload, if the disk has room for it beside the others. The caller must call end.
func (s *staging) begin(name string, u *upload) (dir string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	needed := u.awaited
	for _, other := range s.uploads {
		needed += other.awaited
	}
	switch room := s.disk.free.Load() - s.disk.reserve; {
	case s.uploads[name] != nil || vfs.Exists(s.disk.dir.FS(), s.path(name)):
		return "", errors.New("it has this upload already")
	case len(s.uploads) >= maxUploads:
		return "", fmt.Errorf("it takes %d uploads at a time: wait for the other imports", maxUploads)
	case needed > room:
		return "", fmt.Errorf("it needs about %s on its disk, and has %s above --disk-reserve: make room, or drain the host",
			units.FormatSize(units.CeilMiB(needed)), units.FormatSize(max(room, 0)>>20<<20))
	}
	s.uploads[name] = u
	return s.path(name + vfs.TemporarySuffix), nil
}

// update calls change with the lock that guards the uploads.
func (s *staging) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// end deletes an upload's log, unless it is claimed.
func (s *staging) end(name string) error {
	s.update(func() { s.uploads[name].finished = false }) // No claim may come in the middle of the deletion.
	err := vfs.RemoveAll(s.disk.dir.FS(), s.path(name+vfs.TemporarySuffix))
	s.update(func() { delete(s.uploads, name) })
	return err
}

// claim keeps a finished upload for the queue that is about to be created, and returns its manifest, if it has one.
func (s *staging) claim(name, queue string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u, fsys := s.uploads[name], s.disk.dir.FS()
	if u == nil || !u.finished || u.queue != queue {
		return nil, errors.New("it has no such finished upload")
	}
	if !u.claimed {
		if err := fsys.Rename(s.path(name+vfs.TemporarySuffix), s.path(name)); err != nil {
			return nil, err
		}
		u.claimed = true
	}
	return u.manifest, fsys.SyncDir(s.path(""))
}

// moveTo makes a claimed log the directory of a replica. It can be repeated after a crash.
func (s *staging) moveTo(name, replicaDir string) error {
	fsys, parent := s.disk.dir.FS(), filepath.Dir(replicaDir)
	return s.disk.dir.Spare().RetryIfFull(func() error {
		if err := vfs.MkdirAll(fsys, parent); err != nil {
			return err
		}
		if err := fsys.Rename(s.path(name), replicaDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := fsys.SyncDir(parent); err != nil || !vfs.Exists(fsys, s.path("")) {
			return err
		}
		return fsys.SyncDir(s.path(""))
	})
}

// sweep deletes the uploads that an earlier process left, and the claimed logs whose queues were never created. It
// leaves the latter alone unless state is current.
func (s *staging) sweep(state *cluster.State, current bool) error {
	names, err := s.disk.dir.FS().List(s.path(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var abandoned []string
	s.update(func() {
		unused := map[string]int{}
		for file := range names {
			name, unclaimed := strings.CutSuffix(file, vfs.TemporarySuffix)
			queueID, _, _ := strings.Cut(name, "-")
			if !unclaimed && current && state.QueueWithID(queueID) == nil {
				unused[name] = s.unused[name] + 1
			}
			if s.uploads[name] == nil && (unclaimed || unused[name] > claimedSweeps) {
				abandoned = append(abandoned, file)
			}
		}
		s.unused = unused
	})
	for _, file := range abandoned {
		err = errors.Join(err, vfs.RemoveAll(s.disk.dir.FS(), s.path(file)))
	}
	return err
}
